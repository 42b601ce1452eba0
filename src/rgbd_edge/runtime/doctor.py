"""What keeps rgbd-edge from running on this machine, and how to mend it.

Libraries load only in child processes, since broken ones crash.
"""

import os
import platform
import re
import sys
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.metadata import distributions, requires, version
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from rgbd_edge.capture.attached import USB3_ADVICE, UsbCamera, usb_cameras, video_devices
from rgbd_edge.core.errors import BackendError, RgbdError, brief, printable
from rgbd_edge.core.model_files import STARTER
from rgbd_edge.core.progress import OnProgress, counted
from rgbd_edge.core.system import ROOT, call_in_child
from rgbd_edge.runtime.board import Board, read_board, read_gpu_clock

_OLDEST_L4T = (36, 4)  # JetPack 6.1, the first with TensorRT 10.3
_GPU_NODES = ("dev/nvidiactl", "dev/nvidia[0-9]")
_JETSON_GPU_NODES = (*_GPU_NODES, "dev/nvmap", "dev/nvgpu/igpu0/ctrl", "dev/dri/renderD*")
_ONNX_RUNTIMES = r"onnxruntime(-(gpu|openvino|directml|training|rocm|qnn))?"
_OPENCV_WHEELS = r"opencv(-contrib)?-python(-headless)?"
TIMEOUT_S = 120  # PyTorch starts slowly from an SD card
TENSORRT = "tensorrt"
_GUIDE = "See docs/jetson.md."


@dataclass(frozen=True)
class Finding:
    """It is a problem exactly when it has a `fix`."""

    subject: str
    state: str
    fix: str | None = None


@dataclass(frozen=True)
class Diagnosis:
    """Findings by heading. Print it for the report."""

    sections: dict[str, list[Finding]]

    @property
    def problems(self) -> list[Finding]:
        """A cause comes before its symptoms, so the first fix is the one to try."""
        return [finding for findings in self.sections.values() for finding in findings if finding.fix]

    def __str__(self) -> str:
        lines = []
        for heading, findings in self.sections.items():
            lines.append(heading)
            for finding in findings:
                lines.append(f"{'!' if finding.fix else ' '} {finding.subject:<17} {finding.state}".rstrip())
                if finding.fix:
                    lines.append(f"    Fix: {finding.fix}")
        count = len(self.problems)
        lines.append(f"Problems: {count}, marked with !. Start with the first." if count else "No problems.")
        return "\n".join(map(printable, lines))


def diagnose(on_progress: OnProgress | None = None) -> Diagnosis:
    """Check the board, the libraries, each back end and the cameras. It changes nothing, and needs no root.

    Args:
        on_progress: Told of each library and back end that is tried.
    """
    board = read_board()
    return Diagnosis(
        {
            "Machine": [*check_machine(board), *check_gpu(board, ROOT)],
            "Clashing installs": check_clashes(),
            "Libraries": check_libraries(board, on_progress),
            "Back ends": check_backends(board, on_progress),
            "Cameras": check_cameras(ROOT),
        }
    )


def check_machine(board: Board) -> list[Finding]:
    findings = [
        Finding("Board", board.model or ("a Jetson" if board.is_jetson else "not a Jetson")),
        Finding("CPU", board.cpu),
        Finding("Python", f"{platform.python_version()} at {sys.executable}"),
    ]
    if board.is_jetson:
        too_old = board.l4t is not None and board.l4t < _OLDEST_L4T
        fix = "Flash JetPack 6.1 or later (Orin and Thor boards). Engines need its TensorRT 10.3."
        findings.append(Finding("Release", board.release or "not stated", fix if too_old else None))
        if board.cores:
            findings.append(Finding("Cores", f"{board.cores_on} of {board.cores} are on"))
        findings.append(Finding("Power mode", _power(board)))
    return findings


def check_gpu(board: Board, root: Path) -> list[Finding]:
    findings = []
    if clock := read_gpu_clock(root):
        # A network of a few milliseconds leaves the GPU idle for most of each frame, so its clock stays low.
        hint = f", now {clock.now_mhz}. For the lowest latency, hold it at its highest: sudo jetson_clocks"
        findings.append(
            Finding("GPU clock", f"{clock}{hint if clock.lowest_mhz < clock.highest_mhz else ''}")
        )
    patterns = _JETSON_GPU_NODES if board.is_jetson else _GPU_NODES
    nodes = [node for pattern in patterns for node in sorted(root.glob(pattern))]
    # The memory allocator needs only to be read.
    if closed := [node for node in nodes if not _may_open(node, writing=node.name != "nvmap")]:
        names = ", ".join(f"/{node.relative_to(root)}" for node in closed)
        groups = ",".join(sorted({"render" if "render" in node.name else "video" for node in closed}))
        fix = f"sudo usermod -aG {groups} $USER, then log in again. Give a service these groups too."
        findings.append(Finding("GPU access", f"this user may not open {names}", fix))
    elif nodes:
        findings.append(Finding("GPU access", "this user may open the GPU's device files"))
    return findings


def _power(board: Board) -> str:
    """A low mode is no problem: a robot on a battery may want it."""
    state = board.power_mode or "not stated"
    uncapped = {name: number for number, name in board.power_modes.items() if name.startswith("MAXN")}
    if not uncapped or board.power_mode == (fastest := max(uncapped)):  # MAXN_SUPER sorts after MAXN
        return state
    return f"{state}. For the highest clocks ({fastest}): sudo nvpmodel -m {uncapped[fastest]}"


def check_cameras(root: Path) -> list[Finding]:
    findings = [found for camera in usb_cameras(root) for found in _usb(camera, root)]
    for node, name in video_devices(root).items():
        if _may_open(node):
            findings.append(Finding(f"/dev/{node.name}", name))
        else:
            fix = "sudo usermod -aG video $USER, then log in again."
            findings.append(Finding(f"/dev/{node.name}", f"{name}: this user may not open it", fix))
    return findings or [Finding("none found", "")]


def _may_open(node: Path, writing: bool = True) -> bool:
    return os.access(node, os.R_OK | os.W_OK if writing else os.R_OK)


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


@dataclass(frozen=True)
class Answer:
    """`refused` is the product's own error, whose text holds the remedy."""

    outcome: Literal["ok", "absent", "refused", "broken", "crashed"]
    text: str


def ask(probe: Callable[[str], str], subject: str = "", timeout_s: float = TIMEOUT_S) -> Answer:
    try:
        return call_in_child(answer, probe, subject, timeout_s=timeout_s)
    except BackendError as error:
        return Answer("crashed", f"it crashed or hung. {error}")


def answer(probe: Callable[[str], str], subject: str) -> Answer:
    try:
        return Answer("ok", probe(subject))
    except RgbdError as error:
        return Answer("refused", " ".join(str(error).split()))
    except Exception as error:  # a broken library can raise anything
        absent = isinstance(error, ModuleNotFoundError) and f"{subject}.".startswith(f"{error.name}.")
        return Answer("absent" if absent else "broken", brief(f"{type(error).__name__}: {error}"))


def library_version(module: str) -> str:
    loaded = import_module(module)
    number = getattr(loaded, "__version__", None) or version(module)
    return f"{number} at {loaded.__file__}"


def backend_names(_: str) -> str:
    from rgbd_edge.runtime.backends import BACKENDS

    return " ".join(BACKENDS)


def try_backend(name: str) -> str:
    if name == TENSORRT:  # the starter's engine would take minutes to build
        from rgbd_edge.runtime.backends.tensorrt.check import try_tiny_engine

        return try_tiny_engine()
    from rgbd_edge.runtime.backends import open_backend

    with closing(open_backend(STARTER, name)) as backend:
        backend.run()
    return "ran the starter model"


@dataclass(frozen=True)
class _Library:
    module: str
    package: str
    required: bool = False
    jetson_fix: str | None = None  # where pip's usual wheel is the wrong one


_LIBRARIES = (
    _Library("numpy", "numpy", True, 'pip install --force-reinstall "numpy>=1.26,<2"'),
    _Library(
        "cv2",
        "opencv-python-headless",
        True,
        "Use JetPack's OpenCV (sudo apt install libopencv-python) with NumPy 1, in an environment made with "
        f"--system-site-packages. {_GUIDE}",
    ),
    _Library("onnx", "onnx", True),
    _Library("onnxruntime", "onnxruntime", True),
    _Library(
        "tensorrt",
        "tensorrt",
        jetson_fix="Use JetPack's TensorRT (sudo apt install nvidia-jetpack), in an environment made from "
        f"/usr/bin/python3 with --system-site-packages. {_GUIDE}",
    ),
    _Library("cuda.bindings", "cuda-bindings"),
    _Library("pycuda", "pycuda"),
    _Library("torch", "torch"),
)


def check_libraries(board: Board, on_progress: OnProgress | None = None) -> list[Finding]:
    libraries = counted(_LIBRARIES, "loading libraries", on_progress)
    return [_judge(library, ask(library_version, library.module), board) for library in libraries]


def _judge(library: _Library, answer: Answer, board: Board) -> Finding:
    fix = _fix(library, answer, board)
    if answer.outcome == "absent":
        needed = library.required or (board.is_jetson and library.module == TENSORRT)
        return Finding(library.module, "not installed", fix if needed else None)
    if answer.outcome != "ok":
        return Finding(library.module, f"does not load: {answer.text}", fix)
    oldest = _oldest(library.package)
    if oldest and _numbers(answer.text) < _numbers(oldest):
        return Finding(library.module, f"{answer.text} is older than {oldest}", fix)
    return Finding(library.module, answer.text)


def _fix(library: _Library, answer: Answer, board: Board) -> str:
    if library.module != "numpy" and re.search(r"multiarray|_ARRAY_API|dtype size changed", answer.text):
        return 'It was built for another NumPy. JetPack\'s libraries need: pip install "numpy>=1.26,<2"'
    if library.module == "onnxruntime" and answer.outcome == "crashed" and board.has_cores_off:
        # Python 3.10 gets no release that is new enough.
        good = "onnxruntime==1.18.1" if sys.version_info < (3, 11) else "--upgrade onnxruntime"
        return f"Releases 1.19 to 1.23 abort on an Arm CPU that has cores off. Run: pip install {good}"
    if board.is_jetson and library.jetson_fix:
        return library.jetson_fix
    # Without the constraints, pip would bring NumPy 2 and break JetPack's OpenCV.
    limits = f"-c constraints/jetpack{6 if board.l4t < (38,) else 7}.txt " if board.l4t else ""
    again = "" if answer.outcome == "absent" else "--force-reinstall "
    variant = (
        " (or the variant of it that you use)" if again and library.module in ("cv2", "onnxruntime") else ""
    )
    return f"pip install {again}{limits}{library.package}{variant}"


def _oldest(package: str) -> str | None:
    """The least version that rgbd-edge declares."""
    found = re.search(rf"^{package}>=([\d.]+)$", "\n".join(requires("rgbd-edge") or []), re.MULTILINE)
    return found[1] if found else None


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:3]]


def check_backends(board: Board, on_progress: OnProgress | None = None) -> list[Finding]:
    names = ask(backend_names)
    if names.outcome != "ok":
        return [Finding("all", f"cannot be tried: {names.text}", "Repair the libraries above.")]
    # A TensorRT that someone installed beside a GPU is meant to work.
    meant = any(map(find_spec, (TENSORRT, "tensorrt_rtx"))) and (ROOT / _GPU_NODES[0]).exists()
    expected = ("onnxruntime", TENSORRT) if board.is_jetson or meant else ("onnxruntime",)
    findings = []
    for name in counted(names.text.split(), "trying back ends", on_progress):
        answer = ask(try_backend, name)
        if answer.outcome == "ok":
            findings.append(Finding(name, f"usable: {answer.text}"))
        elif answer.outcome != "refused":
            findings.append(Finding(name, f"fails: {answer.text}", "Repair or reinstall its library."))
        elif name in expected:
            findings.append(Finding(name, "not usable", answer.text))
        else:
            findings.append(Finding(name, f"not available. {answer.text}"))
    return findings
