"""Packages that install the same module, and so overwrite or hide each other."""

import re
import sys
from importlib.machinery import PathFinder
from importlib.metadata import distributions

from rgbd_edge.runtime.doctor.findings import Finding

_ONNX_RUNTIMES = r"onnxruntime(-(gpu|openvino|directml|training|rocm|qnn))?"
_OPENCV_WHEELS = r"opencv(-contrib)?-python(-headless)?"


def check_clashes(folders: list[str] | None = None) -> list[Finding]:
    """`folders` is the module search path, by default this Python's."""
    folders = list(dict.fromkeys(sys.path if folders is None else folders))
    packages = {folder: _packages(folder) for folder in folders}
    findings = []
    runtimes = _matching(_ONNX_RUNTIMES, *packages.values())
    if len(runtimes) > 1:
        findings.append(_keep_one("ONNX Runtime", runtimes, keep=runtimes[-1]))  # the plain one sorts first
    wheels = _matching(_OPENCV_WHEELS, *packages.values())
    if len(wheels) > 1:
        findings.append(_keep_one("OpenCV", wheels, keep=wheels[0]))  # the fullest sorts first
    # JetPack's OpenCV comes from apt, with no metadata, so only its module shows it.
    copies = [folder for folder in folders if _has_opencv(folder)]
    from_system = [folder for folder in copies if not _matching(_OPENCV_WHEELS, packages[folder])]
    if from_system and from_system[0] != copies[0]:
        state = f"pip's copy in {copies[0]} hides the system's in {from_system[0]}"
        findings.append(Finding("OpenCV", state, f"pip uninstall -y {' '.join(wheels)}"))
    return findings or [Finding("none found", "")]


def _packages(folder: str) -> set[str]:
    names = (package.metadata["Name"] or "" for package in distributions(path=[folder]))
    return {name.lower().replace("_", "-") for name in names}


def _matching(pattern: str, *groups: set[str]) -> list[str]:
    return sorted(name for name in set().union(*groups) if re.fullmatch(pattern, name))


def _has_opencv(folder: str) -> bool:
    spec = PathFinder.find_spec("cv2", [folder])
    return spec is not None and spec.origin is not None  # pip can leave an empty folder behind


def _keep_one(subject: str, names: list[str], keep: str) -> Finding:
    # They share files, so removing only one would break the other.
    fix = f"pip uninstall -y {' '.join(names)}, then install only one, such as {keep}."
    return Finding(subject, f"{' and '.join(names)} are installed together", fix)
