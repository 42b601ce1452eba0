"""Detections as lines: JSON for programs, plain text for people."""

import json
import math
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from io import FileIO
from pathlib import Path

import numpy as np

from rgbd_edge.core.detections import Detections
from rgbd_edge.core.errors import InputError, printable
from rgbd_edge.core.files import StrPath
from rgbd_edge.runtime.outputs import FileOutput, Sink, local_path
from rgbd_edge.runtime.result import Result

_LOG_SUFFIXES = (".jsonl", ".ndjson", ".log")
_LINE_START = b'{"frame":'


def json_rows(found: Detections) -> list[dict]:
    count = len(found)
    columns = {
        "label": found.labels,
        "score": _rounded(found.scores, count),
        "box": _rounded(found.boxes, count, 2),
        "position": _rounded(found.positions, count),
        "track_id": [None] * count if found.track_ids is None else [int(n) or None for n in found.track_ids],
        "size": _rounded(found.sizes_m, count),
        "depth_share": _rounded(found.depth_shares, count, 3),
        "velocity": _rounded(found.velocities_m_s, count),
    }
    if found.contributions is not None:
        shares = found.contributions.astype(float).round(3).tolist()
        columns["contributions"] = [{"color": color, "depth": depth} for color, depth in shares]
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    if found.shapes is None:
        return rows
    return [row | shape.to_dict() for row, shape in zip(rows, found.shapes, strict=True)]


def json_line(result: Result) -> str:
    found = result.found
    line = {
        "frame": result.index,
        "name": result.frame.name,
        "timestamp": None if result.frame.timestamp_s is None else float(result.frame.timestamp_s),
        "detections": json_rows(found),
        "coordinate_frame": found.coordinate_frame,
        "sensors": result.sensors,
        "dropped": result.dropped,
        "gap": round(result.gap_s, 3),
        "source": result.source,
        "zones": result.zones,
    }
    if found.truncated:
        line["truncated"] = True
    if result.silent:
        line["silent"] = True
    return json.dumps(line)


def json_lines(target: StrPath) -> AbstractContextManager[Sink]:
    """An output that adds whole lines to a file, or prints them for "-".

    Earlier lines stay. A file that another run is writing, or that holds something else, is refused.
    """
    if str(target) in ("-", "/dev/stdout"):  # the latter may lead to a file that is being appended to
        return nullcontext(lambda result: print(json_line(result) + "\n", end="", flush=True))
    path = local_path("jsonl", target)
    if path.suffix.lower() in (".onnx", ".safetensors"):  # taken for a switch, it swallows the next word
        raise InputError(f"`jsonl` would write over the model {path}. Give it a file of its own.")
    return FileOutput(path, _appending(path))


@contextmanager
def _appending(path: Path) -> Iterator[Sink]:
    from filelock import lock_descriptor

    stream: FileIO | None = None
    lead, made = b"", False

    def write(result: Result) -> None:
        nonlocal stream, lead
        with _naming(path):
            stream = stream or FileIO(path, "w")  # opening a pipe waits for its reader
            _write_whole(stream, lead + (json_line(result) + "\n").encode())
        lead = b""

    try:
        with _naming(path):
            if (is_new := not path.exists()) or path.is_file() or path.is_dir():
                path.parent.mkdir(parents=True, exist_ok=True)
                stream = FileIO(path, "a+")
                if not lock_descriptor(stream.fileno(), blocking=False):
                    raise InputError(f"Another run is writing {path}. Stop it, or give `jsonl` another file.")
                made, lead = is_new, _lead(stream, path)
        yield write
    finally:
        if stream:
            unused = made and not os.fstat(stream.fileno()).st_size
            stream.close()
            if unused:
                path.resolve().unlink(missing_ok=True)


def _lead(stream: FileIO, path: Path) -> bytes:
    """What the first new line needs before it: a power cut may have left the last one unfinished."""
    stream.seek(0)
    if not (start := stream.read(len(_LINE_START))):
        return b""
    if start != _LINE_START and path.suffix.lower() not in _LOG_SUFFIXES:
        raise InputError(f"{path} holds something other than results. Give `jsonl` a file of its own.")
    stream.seek(-1, os.SEEK_END)
    return b"" if stream.read(1) == b"\n" else b"\n"


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Give another file.") from error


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


def print_detections(result: Result) -> None:
    frame, found = result.frame, result.found
    name = f" ({printable(frame.name)})" if frame.name else ""
    name += f" of {printable(result.source)}" if result.source else ""
    sensors = "".join(f", no {one}" for one in ("color", "depth") if one not in result.sensors)
    gap = f", after a gap of {result.gap_s:.1f} s" if result.gap_s else ""
    lines = [f"frame {result.index}{name}: {len(found)} found{sensors}{gap}"]
    if result.silent:
        lines = [f"frame {result.index}{name}: the camera is silent"]
    lines += [f"  zone {zone}: {state}" for zone, state in result.zones.items()]
    positions = _rounded(found.positions, len(found))
    for row, (label, position) in enumerate(zip(found.labels, positions, strict=True)):
        corners = " ".join(f"{corner:4.0f}" for corner in found.boxes[row])
        place = "x {:+.3f}  y {:+.3f}  z {:.3f} m".format(*position) if position else "no position"
        track = f"  id {found.track_ids[row]}" if found.track_ids is not None and found.track_ids[row] else ""
        lines.append(f"  {printable(label)}  {found.scores[row]:.2f}  box {corners}  {place}{track}")
    print("\n".join(lines), flush=True)


def _rounded(values: np.ndarray | None, count: int, digits: int = 4) -> list:
    """A number or a list for each row, or None where any of it is unknown."""
    if values is None:
        return [None] * count
    rows = values.astype(np.float64).round(digits).tolist()
    return [row if math.isfinite(row if values.ndim == 1 else sum(row)) else None for row in rows]
