"""Reading users' files with errors that name them, and writing files without losing any."""

import os
import secrets
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import permutations
from pathlib import Path
from typing import TypeVar

import msgspec

from rgbd_edge.core.errors import InputError

MAX_TEXT_BYTES = 2**30  # the labels of COCO train2017 take 450 MB
_NEVER_READ_FROM_A_FOLDER = (".safetensors", ".onnx", ".html", ".jsonl")  # so these may lie beside frames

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
    except OSError as error:
        if error.errno and error.filename in (None, scratch, str(scratch)):  # a full disk names no file
            error.filename = str(path)
        raise
    finally:
        scratch.unlink(missing_ok=True)


def write_atomic(path: Path, data: bytes) -> None:
    with atomic_path(path) as scratch:
        scratch.write_bytes(data)


Paths = StrPath | Iterable[StrPath] | None


def check_outputs(outputs: Mapping[str, StrPath | None], inputs: Mapping[str, Paths]) -> None:
    """Refuse an output that would replace, hold or join an input or another output, however it is spelled.

    Every job calls this before its work. Both mappings go from the name of an argument to its files or
    folders. Inputs that do not exist, such as a camera's name, are passed over.
    """
    targets = {name: Path(path).expanduser() for name, path in outputs.items() if path is not None}
    # Writing follows a link or replaces the link itself, so both places count.
    places = {
        name: {_real(path), _real(path.parent) / path.name if path.is_symlink() else _real(path)}
        for name, path in targets.items()
    }
    for (name, own), (other, others) in permutations(places.items(), 2):
        if any(place.is_relative_to(taken) for place in own for taken in others):
            raise InputError(f"`{name}` and `{other}` would both write {targets[name]}. Give each its own.")
    lineages = {
        name: {_identity(one): one for place in own for one in (place, *place.parents) if one.exists()}
        for name, own in places.items()
    }
    for other, given in inputs.items() if targets else ():
        for path, is_named in _reach([given] if isinstance(given, str | os.PathLike) else given or ()):
            identity, ancestors = _identity(path), _real(path).parents if is_named else ()
            for name, target in targets.items():
                met = lineages[name].get(identity)
                apart = all(place.suffix.lower() in _NEVER_READ_FROM_A_FOLDER for place in places[name])
                if any(place in ancestors for place in places[name]):
                    fault = f"holds {path}, which is read as `{other}`"
                elif met in places[name] and (is_named or not apart or path.suffix != target.suffix):
                    fault = f"would write over {path}, which is read as `{other}`"
                elif met and met not in places[name] and not apart:
                    fault = f"lies in {path}, and would be read as part of `{other}`"
                else:
                    continue
                raise InputError(f"`{name}` {target} {fault}. Give it a place of its own.")


def _reach(named: Iterable[StrPath]) -> Iterator[tuple[Path, bool]]:
    """What is named, then all below it that has another name too: links, and files with hard links."""
    roots = [path for one in named if (path := Path(one).expanduser()).exists()]
    yield from ((path, True) for path in roots)
    folders, seen = [path for path in roots if path.is_dir()], set()
    while folders:
        if (identity := _identity(folder := folders.pop())) in seen or not os.access(folder, os.R_OK):
            continue
        seen.add(identity)
        for entry in os.scandir(folder):
            if entry.is_dir():
                folders.append(Path(entry))
            linked = entry.is_symlink() and (entry.is_dir() or entry.is_file())
            if linked or (entry.is_file() and entry.stat().st_nlink > 1):
                yield Path(entry), linked


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))  # Path.resolve raises on a loop of links


def _identity(path: Path) -> tuple[int, int]:
    """The same for every name of a file, also where the file system ignores case."""
    status = path.stat()
    return status.st_dev, status.st_ino
