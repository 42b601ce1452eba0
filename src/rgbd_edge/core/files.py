"""Reading users' files with errors that name them, and writing files without losing any."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import msgspec

from rgbd_edge.core.errors import InputError

MAX_TEXT_BYTES = 2**30  # the labels of COCO train2017 take 450 MB

T = TypeVar("T")
StrPath = str | os.PathLike[str]


def read_text(path: Path, max_bytes: int = MAX_TEXT_BYTES) -> str:
    if not path.is_file():
        raise InputError(f"There is no file {path}. Check the path.")
    if path.stat().st_size > max_bytes:
        raise InputError(
            f"{path} is over the limit of {max_bytes >> 20} MiB. Check that it is the right file."
        )
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def read_json(path: Path, shape: type[T], what: str, max_bytes: int = MAX_TEXT_BYTES) -> T:
    """Decode into `shape`. `what` completes the message "<path> is not ..."."""
    text = read_text(path, max_bytes)
    try:
        return msgspec.json.decode(text, type=shape, strict=False)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{path} is not {what}: {error}. Correct it or write it again.") from error


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a scratch path with the same suffix, which replaces `path` only if the block succeeds."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give the name of a file to write.")
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.stem}.{secrets.token_hex(4)}{path.suffix}")
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_atomic(path: Path, data: bytes) -> None:
    with atomic_path(path) as scratch:
        scratch.write_bytes(data)
