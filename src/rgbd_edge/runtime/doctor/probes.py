"""Questions that load libraries. `ask` runs this module as a child process to answer one."""

import json
import signal
import subprocess
from contextlib import closing
from dataclasses import dataclass
from importlib import import_module
from importlib.metadata import version
from typing import Literal

from rgbd_edge.core.errors import RgbdError
from rgbd_edge.core.model_files import STARTER
from rgbd_edge.core.system import python_line

TIMEOUT_S = 120  # PyTorch starts slowly from an SD card
TENSORRT = "tensorrt"
_MARK = "rgbd-doctor: "  # libraries print too
_MAX_CHARACTERS = 600


@dataclass(frozen=True)
class Answer:
    """`refused` is the product's own error, whose text holds the remedy."""

    outcome: Literal["ok", "absent", "refused", "broken"]
    text: str


def ask(question: str, subject: str = "", timeout_s: float = TIMEOUT_S) -> Answer:
    line = [*python_line(f"from {__name__} import answer; answer(*sys.argv[1:])"), question, subject]
    try:
        done = subprocess.run(
            line, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", timeout=timeout_s
        )
    except subprocess.TimeoutExpired:
        return Answer("broken", f"no answer in {timeout_s:g} s")
    if done.returncode < 0:
        return Answer("broken", f"crashed: {signal.strsignal(-done.returncode)}")
    _, marked, reply = done.stdout.rpartition(_MARK)
    if not marked:
        return Answer("broken", f"ended with status {done.returncode}: {done.stderr[-_MAX_CHARACTERS:]}")
    return Answer(*json.loads(reply.splitlines()[0]))


def answer(question: str, subject: str) -> None:
    try:
        outcome, text = "ok", _QUESTIONS[question](subject)
    except RgbdError as error:
        outcome, text = "refused", str(error)
    except Exception as error:  # a broken library can raise anything
        absent = isinstance(error, ModuleNotFoundError) and f"{subject}.".startswith(f"{error.name}.")
        outcome, text = "absent" if absent else "broken", f"{type(error).__name__}: {error}"[:_MAX_CHARACTERS]
    print(_MARK + json.dumps([outcome, " ".join(text.split())]), flush=True)


def _library(module: str) -> str:
    loaded = import_module(module)
    number = getattr(loaded, "__version__", None) or version(module)
    return f"{number} at {loaded.__file__}"


def _backend_names(_: str) -> str:
    from rgbd_edge.runtime.backends import BACKENDS

    return " ".join(BACKENDS)


def _backend(name: str) -> str:
    if name == TENSORRT:  # opening it would build an engine, which takes minutes
        from rgbd_edge.runtime.backends.tensorrt.device import open_device
        from rgbd_edge.runtime.backends.tensorrt.library import import_tensorrt, version_of

        library, device = version_of(import_tensorrt()), open_device()
        return f"{library} loads, and {device.adapter} opens {device.gpu.name}; no engine was built"
    from rgbd_edge.runtime.backends import open_backend

    with closing(open_backend(STARTER, name)) as backend:
        backend.run()
    return "ran the starter model"


_QUESTIONS = {"library": _library, "backend names": _backend_names, "backend": _backend}
