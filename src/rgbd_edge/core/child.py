"""Calling a function in a new Python process, whose memory and crashes are its own."""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from typing import TypeVar

from rgbd_edge.core.errors import BackendError, RgbdError

_Result = TypeVar("_Result")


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
