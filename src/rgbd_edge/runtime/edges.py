"""A picture that shows whether a source's depth lines up with its color."""

from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np

from rgbd_edge.calibrate.previews import write_picture
from rgbd_edge.capture.options import SourceOptions
from rgbd_edge.core.errors import InputError, require_number
from rgbd_edge.core.files import StrPath, check_outputs
from rgbd_edge.sources import open_source, source_paths

if TYPE_CHECKING:
    from typing_extensions import Unpack

_RED = (255, 40, 60)
_STEP = 0.04  # of the distance; a slanted surface changes by less from one pixel to the next
_SETTLING_FRAMES = 30


def draw_depth_edges(
    source: StrPath,
    output: StrPath = "edges.png",
    *,
    frame: int | None = None,
    **source_options: "Unpack[SourceOptions]",
) -> Path:
    """Draw the edges of depth in red over color. Where the two are aligned, they follow the outlines.

    Args:
        source: A camera, a recording or a folder, as for `open_source`.
        output: The .png or .jpg file to write, whose path is returned.
        frame: How many frames to skip. The default is none, or 30 while a live camera settles.
        **source_options: As for `open_source`.
    """
    require_number("frame", frame, 0, whole=True)
    path = Path(output).expanduser()
    if path.suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise InputError(f"Cannot save a picture as {path}. Give a .png or .jpg file.")
    check_outputs({"output": path}, {"source": source_paths(source, **source_options)})
    with open_source(source, **source_options) as frames:
        first = _SETTLING_FRAMES * frames.live if frame is None else frame
        for one in islice(frames, first, first + 100):
            if one.color is not None and one.depth is not None:
                write_picture(path, depth_edges_picture(one.color, one.depth))
                return path
    raise InputError(
        f"{source} gave no frame with both color and depth from frame {first} on. Lower `frame`, or raise "
        "`max_skew_ms`."
    )


def depth_edges_picture(color: np.ndarray, depth_m: np.ndarray) -> np.ndarray:
    """Color with the near side of each step in depth drawn red, and missing depth darkened."""
    known = np.isfinite(depth_m) & (depth_m > 0)
    depth_m = np.where(known, depth_m, np.float32(0))
    # Most steps have a shadow of missing depth beside them, so look across it for the far side.
    reach = np.ones((2 * max(2, color.shape[1] // 64) + 1,) * 2, np.uint8)
    behind_m = np.where(known, depth_m, cv2.dilate(depth_m, reach))
    edges = known & (cv2.dilate(behind_m, np.ones((3, 3), np.uint8)) > depth_m * (1 + _STEP))
    picture = np.where(known[..., None], color, color // 2)
    picture[edges] = _RED
    return picture
