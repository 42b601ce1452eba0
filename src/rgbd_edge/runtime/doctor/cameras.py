"""Depth cameras on USB and video devices, from sysfs. No camera is opened."""

import os
import re
from pathlib import Path

from rgbd_edge.runtime.board import stated
from rgbd_edge.runtime.doctor.findings import Finding

_USB3_MBPS = 5000
# A pattern for "vendor:product name", the family, and whether it needs USB 3.
_FAMILIES = (
    (r".*RealSense", "RealSense", True),
    (r"045e:097[cd]", "Azure Kinect", True),
    (r"045e:02(c4|d8)", "Kinect v2", True),
    (r"045e:02(ae|bf)", "Kinect v1", False),
    (r"2bc5:.*Femto", "Orbbec Femto", True),
    (r"2bc5:", "Orbbec", False),
)


def check_cameras(root: Path) -> list[Finding]:
    findings = [
        found for device in sorted(root.glob("sys/bus/usb/devices/*")) for found in _usb(device, root)
    ]
    for node in sorted(root.glob("dev/video[0-9]*"), key=lambda node: (len(node.name), node.name)):
        name = stated(root / "sys/class/video4linux" / node.name / "name")
        if _may_open(node):
            findings.append(Finding(f"/dev/{node.name}", name))
        else:
            fix = "sudo usermod -aG video $USER, then log in again."
            findings.append(Finding(f"/dev/{node.name}", f"{name}: this user may not open it", fix))
    return findings or [Finding("none found", "")]


def _may_open(node: Path) -> bool:
    return os.access(node, os.R_OK | os.W_OK)


def _usb(device: Path, root: Path) -> list[Finding]:
    vendor, product, name, speed_mbps, bus, number = (
        stated(device / field) for field in ("idVendor", "idProduct", "product", "speed", "busnum", "devnum")
    )
    identity = f"{vendor}:{product} {name}".strip()
    known = next((row for row in _FAMILIES if re.match(row[0], identity)), None)
    if known is None:
        return []
    _, family, needs_usb3 = known
    slow = needs_usb3 and speed_mbps.isdigit() and int(speed_mbps) < _USB3_MBPS
    fix = "It needs USB 3 for its full size and rate. Use a USB 3 port and cable, with no hub between."
    findings = [Finding(family, f"{identity}, {speed_mbps} Mbit/s", fix if slow else None)]
    path = f"dev/bus/usb/{bus:0>3}/{number:0>3}"
    if not (root / path).exists():
        findings.append(Finding(family, f"/{path} is missing", "Give the container /dev/bus/usb."))
    elif not _may_open(root / path):
        match = f'ATTR{{idVendor}}=="{vendor}", ATTR{{idProduct}}=="{product}"'
        fix = (
            f"""echo 'SUBSYSTEM=="usb", {match}, MODE="0660", GROUP="video"' """
            "| sudo tee -a /etc/udev/rules.d/99-rgbd-edge.rules; sudo usermod -aG video $USER; "
            "then plug the camera in again and log in again."
        )
        findings.append(Finding(family, f"this user may not open /{path}", fix))
    return findings
