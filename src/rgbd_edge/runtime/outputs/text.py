"""Detections as lines: JSON for programs, plain text for people."""

import json
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

from rgbd_edge.core.atomic import atomic_path
from rgbd_edge.core.detections import Detections
from rgbd_edge.core.frame import Frame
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
    """Write to standard output for "-". A file appears only when the block ends without an error."""
    with ExitStack() as stack:
        stream = sys.stdout
        if target not in ("-", "/dev/stdout"):  # the latter may lead to a file that is being appended to
            path = Path(target).expanduser()
            if not (path.is_fifo() or path.is_char_device()):  # these are written to, never replaced
                path = stack.enter_context(atomic_path(path.resolve()))
            stream = stack.enter_context(path.open("w", encoding="utf-8"))

        def write(index: int, frame: Frame, found: Detections) -> None:
            stream.write(json_line(index, frame, found) + "\n")
            stream.flush()

        yield write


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
