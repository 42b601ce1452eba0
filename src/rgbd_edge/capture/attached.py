"""Depth cameras on USB and video devices, from sysfs, and what to say when one is not there."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from rgbd_edge.core.errors import CameraError, InputError, printable
from rgbd_edge.core.system import ROOT, read_system_file

USB3_ADVICE = "It needs USB 3 for its full size and rate. Use a USB 3 port and cable, with no hub between."

_USB3_MBPS = 5000
# A pattern for "vendor:product name", the family, its source, and whether it needs USB 3.
_FAMILIES = (
    (r".*RealSense", "RealSense", "realsense", True),
    (r"045e:097c", "Azure Kinect", "kinect-azure", True),
    (r"045e:097d", "Azure Kinect", None, True),  # the same camera's color half
    (r"045e:02(c4|d8)", "Kinect v2", "kinect-v2", True),
    (r"045e:02(ae|bf)", "Kinect v1", "kinect-v1", False),
    (r"2bc5:.*Femto", "Orbbec Femto", None, True),
    (r"2bc5:", "Orbbec", None, False),
)


@dataclass(frozen=True)
class UsbCamera:
    """`node` is its device file, from the root. `slow` says that it needs USB 3 and has less."""

    family: str
    source: str | None
    vendor: str
    product: str
    state: str
    slow: bool
    node: str


def usb_cameras(root: Path = ROOT) -> list[UsbCamera]:
    cameras = []
    for device in sorted(root.glob("sys/bus/usb/devices/*")):
        vendor, product, name, speed_mbps, bus, number = (
            printable(read_system_file(device / field))
            for field in ("idVendor", "idProduct", "product", "speed", "busnum", "devnum")
        )
        identity = f"{vendor}:{product} {name}".strip()
        if known := next((row for row in _FAMILIES if re.match(row[0], identity)), None):
            _, family, source, needs_usb3 = known
            slow = needs_usb3 and speed_mbps.isdigit() and int(speed_mbps) < _USB3_MBPS
            state, node = f"{identity}, {speed_mbps} Mbit/s", f"dev/bus/usb/{bus:0>3}/{number:0>3}"
            cameras.append(UsbCamera(family, source, vendor, product, state, slow, node))
    return cameras


def video_devices(root: Path = ROOT) -> dict[Path, str]:
    """Each /dev/videoN with its name."""
    nodes = sorted(root.glob("dev/video[0-9]*"), key=lambda node: (len(node.name), node.name))
    return {
        node: printable(read_system_file(root / "sys/class/video4linux" / node.name / "name"))
        for node in nodes
    }


def absent(wanted: str, found: list[str]) -> CameraError:
    """`found` is what the SDK sees. USB may see more, which points to permissions."""
    if found:
        return CameraError(f"There is no {wanted}. Found: {'; '.join(found)}. Give one of these as `source`.")
    if on_usb := [f"{camera.family} ({camera.state})" for camera in usb_cameras()]:
        return CameraError(
            f"The SDK finds no {wanted}. On USB: {'; '.join(on_usb)}. Check the permissions of its "
            "USB device, and close other programs that use the camera."
        )
    return CameraError(
        f"There is no {wanted}, and no depth camera on USB. Check the cable and power; "
        "in a container, pass /dev/bus/usb."
    )


def camera_index(text: str, count: Callable[[], int]) -> int:
    """The N of "kind:N", or 0. `count` asks the SDK how many there are."""
    kind, colon, number = text.partition(":")
    if colon and not (number.isdecimal() and len(number) < 4):
        raise InputError(f"{text!r} does not name a camera. Give {kind} or its number, as in {kind}:0.")
    index, attached = int(number or 0), count()
    if index >= attached:
        raise absent(f"camera {text}", [f"{kind}:{other}" for other in range(attached)])
    return index
