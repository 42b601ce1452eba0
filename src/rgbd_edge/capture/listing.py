"""The attached cameras, and the --source that opens each."""

from collections import Counter
from contextlib import suppress
from pathlib import Path

from rgbd_edge.capture.attached import USB3_ADVICE, usb_cameras, video_devices
from rgbd_edge.capture.realsense import sdk
from rgbd_edge.core.errors import RgbdError
from rgbd_edge.core.system import ROOT


def list_cameras(root: Path = ROOT) -> list[str]:
    """Printable lines. No stream is started."""
    rows = []
    with suppress(RgbdError, RuntimeError):  # without its SDK, a RealSense is listed from USB below
        # Only the SDK knows the serial number that it goes by; USB reports another.
        rows = [
            (
                f"realsense:{serial}",
                sdk.describe(device) + (f". {USB3_ADVICE}" if sdk.on_usb2(device) else ""),
            )
            for serial, device in sdk.devices(sdk.context()).items()
        ]
    named_by_sdk = bool(rows)
    seen: Counter[str] = Counter()
    for camera in usb_cameras(root):
        source = camera.source or "-"
        if source == "realsense" and named_by_sdk:
            continue
        if source.startswith("kinect"):
            seen[source] += 1
            source = f"{source}:{seen[source] - 1}"
        rows.append(
            (source, f"{camera.family}, {camera.state}" + (f". {USB3_ADVICE}" if camera.slow else ""))
        )
    rows += [(f"/dev/{node.name}", name) for node, name in video_devices(root).items()]
    lines = [f"{source:<24} {state}".rstrip() for source, state in rows]
    return lines or ["No camera found. Check the cable; in a container, pass /dev/bus/usb and /dev/video*."]
