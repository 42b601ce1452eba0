"""What the machine offers: its system files, cores, cache folder, optional libraries and child processes.

Standard library only, so that the doctor answers in a broken install.
"""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeVar

from rgbd_edge.core.errors import BackendError, RgbdError

ROOT = Path("/")
FOLDER_VARIABLE = "RGBD_EDGE_CACHE"
_TRAIN_MODULES = ("torch", "timm", "safetensors")
_Result = TypeVar("_Result")


def read_system_file(path: Path) -> str:
    """A system file's text, or "" where it is absent or closed to this user, as in a container."""
    try:
        # A sensor that is powered down answers "try again", which reads as None.
        return (path.read_bytes() or b"").decode("utf-8", "replace").strip("\0\n ")
    except OSError:
        return ""


def usable_cores(root: Path = ROOT) -> int:
    """The cores that this process may use, which in a container are fewer than the machine's."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quota_us, _, period_us = read_system_file(root / "sys/fs/cgroup/cpu.max").partition(" ")
    return min(cores, max(1, int(quota_us) // int(period_us))) if quota_us.isdecimal() else cores


def cache_folder() -> Path:
    general = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    return Path(os.environ.get(FOLDER_VARIABLE) or general / "rgbd-edge").expanduser()


def has_torch() -> bool:
    return all(find_spec(module) for module in _TRAIN_MODULES)


def require_torch(purpose: str) -> None:
    if not has_torch():
        raise BackendError(f'{purpose} needs PyTorch. In the rgbd-edge checkout, run: pip install ".[train]"')


def import_sdk(module: str, purpose: str, remedy: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:  # also when the module is there and its system library is not
        raise BackendError(f"{purpose} needs {module} ({error}). {remedy}") from error


def python_line(code: str) -> list[str]:
    """A command whose Python searches where this one does, and so not in the working folder."""
    return [sys.executable, "-c", f"import sys; sys.path[:] = {list(map(str, sys.path))!r}; {code}"]


def call_in_child(
    function: Callable[..., _Result], *arguments: object, timeout_s: float | None = None
) -> _Result:
    """An `RgbdError` is raised again here. Any other end of the child is a `BackendError`."""
    # multiprocessing would import the user's script again.
    line = python_line(f"from {__name__} import _answer; _answer()")
    question = pickle.dumps((function, arguments))
    try:
        child = subprocess.run(line, input=question, capture_output=True, timeout=timeout_s)
    except subprocess.TimeoutExpired as error:
        raise BackendError(f"A helper process gave no answer in {timeout_s:g} s.") from error
    if child.returncode:
        cause = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise BackendError(f"A helper process ended with status {child.returncode}. {cause}".rstrip())
    result = pickle.loads(child.stdout)
    if isinstance(result, RgbdError):
        raise result
    return result


def _answer() -> None:
    with os.fdopen(os.dup(1), "wb") as reply:
        os.dup2(2, 1)  # libraries print too
        function, arguments = pickle.load(sys.stdin.buffer)
        try:
            pickle.dump(function(*arguments), reply)
        except RgbdError as error:
            pickle.dump(error, reply)
