"""ROS camera_info: the calibrator's files, and ROS 1 and ROS 2 topic dumps."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from rgbd_edge.calibrate.formats.fields import (
    Fields,
    checked_lens,
    checked_pair,
    checked_rotation,
    first_of,
    numbers,
    stated_size,
)
from rgbd_edge.calibrate.rig import Lens, Rig
from rgbd_edge.core.errors import InputError


def matches(fields: Fields) -> bool:
    return {"camera_matrix", "projection_matrix"} <= fields.keys() or {"k", "p"} <= fields.keys()


def read(path: Path, fields: Fields) -> Rig:
    """The camera of the raw, unrectified images."""
    matrix, distortion = (
        first_of(fields, "camera_matrix", "k"),
        first_of(fields, "distortion_coefficients", "d"),
    )
    model = fields.get("distortion_model", "plumb_bob")
    return Rig(
        _cropped(path, fields, checked_lens(path, matrix, stated_size(path, fields), distortion, model))
    )


def read_pair(left: tuple[Path, Fields], right: tuple[Path, Fields]) -> Rig:
    """Each file gives its camera's turn into the rectified frame, and its shift within that."""
    lenses = [read(*side).first for side in (left, right)]
    (left_turn, left_shift_m), (right_turn, right_shift_m) = _pose(*left), _pose(*right)
    shift_m = right_shift_m - left_shift_m
    if not shift_m.any():
        raise InputError(
            f"{left[0]} and {right[0].name} state no baseline in their projection matrices. Calibrate them "
            "as a stereo pair or, to use one camera alone, move its file to another folder."
        )
    return checked_pair(right[0], lenses[0], lenses[1], right_turn.T @ left_turn, right_turn.T @ shift_m)


def _pose(path: Path, fields: Fields) -> tuple[np.ndarray, np.ndarray]:
    projection = numbers(path, "the projection matrix", first_of(fields, "projection_matrix", "p"), 12)
    focal_px = projection[[0, 5]]
    if focal_px.min() <= 0:
        raise InputError(f"{path} has an empty projection matrix. Calibrate the cameras as a stereo pair.")
    turn = checked_rotation(path, first_of(fields, "rectification_matrix", "r"))
    return turn, np.append(projection[[3, 7]] / focal_px, 0)


def _cropped(path: Path, fields: Fields, lens: Lens) -> Lens:
    """The lens of the region of interest, after binning."""
    roi = fields["roi"] if isinstance(fields.get("roi"), dict) else {}
    values = [roi.get(key, 0) for key in ("x_offset", "y_offset", "width", "height")]
    values += [fields.get(key, 0) for key in ("binning_x", "binning_y")]
    left, top, width, height, *binning = map(int, numbers(path, "roi and binning", values, 6))
    size_px = (width, height) if min(width, height) > 0 else lens.size_px
    across, down = (max(1, step) for step in binning)
    camera = replace(lens.intrinsics, cx=lens.intrinsics.cx - left, cy=lens.intrinsics.cy - top)
    if (across, down) != (1, 1):
        camera = camera.scaled(1 / across, 1 / down)
        size_px = size_px and (max(1, size_px[0] // across), max(1, size_px[1] // down))
    return replace(lens, intrinsics=camera, size_px=size_px)
