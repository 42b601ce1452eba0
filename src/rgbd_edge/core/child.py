"""Calling a function in a new Python process, whose memory and crashes are its own."""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from typing import TypeVar

from rgbd_edge.core.errors import BackendError, RgbdError

_Result = TypeVar("_Result")


def call_in_child(function: Callable[..., _Result], *arguments: object) -> _Result:
    """An `RgbdError` is raised again here. Any other end of the child is a `BackendError`."""
    # multiprocessing would import the user's script again, and -m would search the working folder.
    start = f"import sys; sys.path[:] = {sys.path!r}; from {__name__} import _answer; _answer()"
    child = subprocess.run(
        [sys.executable, "-c", start], input=pickle.dumps((function, arguments)), capture_output=True
    )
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
