"""Which libraries load, and which back ends work."""

import re
from dataclasses import dataclass
from importlib.metadata import requires

from rgbd_edge.runtime.board import Board
from rgbd_edge.runtime.doctor.findings import Finding
from rgbd_edge.runtime.doctor.probes import TENSORRT, Answer, ask

_GUIDE = "See docs/jetson.md."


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


def check_libraries(board: Board) -> list[Finding]:
    return [_judge(library, ask("library", library.module), board) for library in _LIBRARIES]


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


def check_backends(board: Board) -> list[Finding]:
    names = ask("backend names")
    if names.outcome != "ok":
        return [Finding("all", f"cannot be tried: {names.text}", "Repair the libraries above.")]
    expected = ("onnxruntime", TENSORRT) if board.is_jetson else ("onnxruntime",)
    findings = []
    for name in names.text.split():
        answer = ask("backend", name)
        if answer.outcome == "ok":
            findings.append(Finding(name, f"usable: {answer.text}"))
        elif answer.outcome != "refused":
            findings.append(Finding(name, f"fails: {answer.text}", "Repair or reinstall its library."))
        elif name in expected:
            findings.append(Finding(name, "not usable", answer.text))
        else:
            findings.append(Finding(name, f"not available. {answer.text}"))
    return findings
