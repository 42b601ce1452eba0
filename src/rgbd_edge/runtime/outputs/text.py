"""Detections as lines: JSON for programs, plain text for people."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from io import FileIO

import numpy as np

from rgbd_edge.core.detections import Detections
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.frame import Frame
from rgbd_edge.core.model_files import results_path
from rgbd_edge.runtime.outputs import Sink


def json_line(index: int, frame: Frame, found: Detections) -> str:
    detections = [
        {
            "label": label,
            "score": round(score, 4),
            "box": [round(corner, 2) for corner in box],
            "position": position and [round(meters, 4) for meters in position],
            "track_id": None,
        }
        for label, score, box, position in _rows(found)
    ]
    return json.dumps(
        {"frame": index, "name": frame.name, "timestamp": float(frame.timestamp_s), "detections": detections}
    )


@contextmanager
def json_lines(target: str) -> Iterator[Sink]:
    """Stream whole lines to a file, or to standard output for "-".

    The file is opened at the first result, so a run that cannot start leaves an earlier log alone.
    """
    if target in ("-", "/dev/stdout"):  # the latter may lead to a file that is being appended to
        yield lambda index, frame, found: print(json_line(index, frame, found) + "\n", end="", flush=True)
        return
    path = results_path(target, "--jsonl")
    with ExitStack() as stack:
        stream: FileIO | None = None

        def write(index: int, frame: Frame, found: Detections) -> None:
            nonlocal stream
            line = (json_line(index, frame, found) + "\n").encode()
            try:
                if stream is None:
                    path.parent.mkdir(parents=True, exist_ok=True)
                    stream = stack.enter_context(FileIO(path, "w"))
                _write_whole(stream, line)
            except BrokenPipeError:
                raise
            except OSError as error:
                raise InputError(f"Cannot write {path}: {error.strerror}. Give another file.") from error

        yield write


def _write_whole(stream: FileIO, line: bytes) -> None:
    """A full disk takes part of a line before it fails. That part is cut off again."""
    written = 0
    try:
        while written < len(line):
            written += stream.write(line[written:])
    except BaseException:
        if written and stream.seekable():
            stream.truncate(stream.tell() - written)
        raise


def print_detections(index: int, frame: Frame, found: Detections) -> None:
    name = f" ({printable(frame.name)})" if frame.name else ""
    lines = [f"frame {index}{name}: {len(found)} found"]
    for label, score, box, position in _rows(found):
        corners = " ".join(f"{corner:4.0f}" for corner in box)
        place = "x {:+.3f}  y {:+.3f}  z {:.3f} m".format(*position) if position else "no position"
        lines.append(f"  {printable(label)}  {score:.2f}  box {corners}  {place}")
    print("\n".join(lines), flush=True)


def printable(text: str) -> str:
    """Escape what a terminal would act on."""
    return text if text.isprintable() else repr(text)


def _rows(found: Detections) -> Iterator[tuple[str, float, list[float], list[float] | None]]:
    positions = (position.tolist() if np.isfinite(position).all() else None for position in found.positions)
    return zip(found.labels, found.scores.tolist(), found.boxes.tolist(), positions, strict=True)
