"""Whether the attached cameras have the link and the permissions that they need. None is opened."""

import os
from pathlib import Path

from rgbd_edge.capture.attached import USB3_ADVICE, UsbCamera, usb_cameras, video_devices
from rgbd_edge.runtime.doctor.findings import Finding


def check_cameras(root: Path) -> list[Finding]:
    findings = [found for camera in usb_cameras(root) for found in _usb(camera, root)]
    for node, name in video_devices(root).items():
        if _may_open(node):
            findings.append(Finding(f"/dev/{node.name}", name))
        else:
            fix = "sudo usermod -aG video $USER, then log in again."
            findings.append(Finding(f"/dev/{node.name}", f"{name}: this user may not open it", fix))
    return findings or [Finding("none found", "")]


def _may_open(node: Path) -> bool:
    return os.access(node, os.R_OK | os.W_OK)


def _usb(camera: UsbCamera, root: Path) -> list[Finding]:
    family, path = camera.family, camera.node
    findings = [Finding(family, camera.state, USB3_ADVICE if camera.slow else None)]
    if not (root / path).exists():
        findings.append(Finding(family, f"/{path} is missing", "Give the container /dev/bus/usb."))
    elif not _may_open(root / path):
        match = f'ATTR{{idVendor}}=="{camera.vendor}", ATTR{{idProduct}}=="{camera.product}"'
        fix = (
            f"""echo 'SUBSYSTEM=="usb", {match}, MODE="0660", GROUP="video"' """
            "| sudo tee -a /etc/udev/rules.d/99-rgbd-edge.rules; sudo usermod -aG video $USER; "
            "then plug the camera in again and log in again."
        )
        findings.append(Finding(family, f"this user may not open /{path}", fix))
    return findings
