"""Reading users' text files, with errors that name the file."""

from pathlib import Path
from typing import TypeVar

import msgspec

from rgbd_edge.core.errors import InputError

MAX_TEXT_BYTES = 2**30  # the labels of COCO train2017 take 450 MB

T = TypeVar("T")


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
