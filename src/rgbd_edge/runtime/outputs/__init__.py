"""Where results go. An output is a context manager that yields a `Sink`."""

import os
import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Generic, TypeVar

from rgbd_edge.core.errors import InputError
from rgbd_edge.core.files import StrPath
from rgbd_edge.runtime.result import Result

T = TypeVar("T")
Sink = Callable[[Result], None]


class FileOutput(AbstractContextManager[Callable[[T], None]], Generic[T]):
    """An output that tells where it writes, so that a pipeline can keep it off its inputs."""

    def __init__(self, path: Path, writing: AbstractContextManager[Callable[[T], None]]) -> None:
        self.path, self._writing = path, writing

    def __enter__(self) -> Callable[[T], None]:
        return self._writing.__enter__()

    def __exit__(self, *exception: Any) -> bool | None:
        return self._writing.__exit__(*exception)


def local_path(argument: str, target: StrPath) -> Path:
    """An address would otherwise become a folder called "tcp:"."""
    if not isinstance(target, str | os.PathLike) or target in ("", "-"):
        raise InputError(f"`{argument}` takes a path, not {target!r}.")
    if re.match(r"[A-Za-z][A-Za-z0-9+.-]+:/|(localhost|[\d.]*\.\d+):\d+$", text := os.fspath(target)):
        raise InputError(
            f"`{argument}` takes a path, and {text} is a network address. "
            "Other programs can read the results from /stream of the live view: see `view`."
        )
    return Path(text).expanduser()


def file_name(name: str) -> str:
    """A camera's name as it can stand in the name of a file or a ROS topic."""
    return re.sub(r"\W+", "_", name).strip("_")[-100:] or "camera"
