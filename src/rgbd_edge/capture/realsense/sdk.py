"""pyrealsense2, and the devices that it sees."""

from typing import Any

from rgbd_edge.core.errors import printable
from rgbd_edge.core.system import import_sdk


def library() -> Any:
    remedy = 'In the rgbd-edge checkout, run: pip install ".[realsense]"; sudo apt install libusb-1.0-0'
    return import_sdk("pyrealsense2", "RealSense", remedy)


def context() -> Any:
    # Stated here, because a realsense-config.json in the home folder can switch network discovery on.
    return library().context({"dds": {"enabled": False}})


def devices(within: Any) -> dict[str, Any]:
    """By serial number. On some systems the SDK also lists webcams, which have no depth."""
    found = [device for device in within.query_devices() if _info(device, "name") != "Platform Camera"]
    return {_info(device, "serial_number"): device for device in found}


def describe(device: Any) -> str:
    link = _info(device, "usb_type_descriptor")
    return (_info(device, "name") or "RealSense") + (f" on USB {link}" if link else "")


def on_usb2(device: Any) -> bool:
    return _info(device, "usb_type_descriptor").startswith("2")


def _info(device: Any, name: str) -> str:
    field = getattr(library().camera_info, name)
    return printable(device.get_info(field)) if device.supports(field) else ""
