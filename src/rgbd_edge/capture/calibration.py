"""Calibrating a camera from views of a board."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from rgbd_edge.calibrate import previews
from rgbd_edge.calibrate.boards import Chessboard
from rgbd_edge.calibrate.fitting import MAX_VIEWS, MIN_VIEWS, Calibration, Shot, collect_views, fit_rig
from rgbd_edge.calibrate.rig_files import CAMERA_FILE, read_rig, write_rig
from rgbd_edge.capture.frame_files import images_by_stem
from rgbd_edge.capture.frame_names import natural_key
from rgbd_edge.capture.options import SourceOptions
from rgbd_edge.capture.stereo import PREFIX, is_stereo
from rgbd_edge.capture.stereo.pairs import Pairs, stereo_inputs, stereo_paths
from rgbd_edge.capture.video import VideoReader, is_camera
from rgbd_edge.core.errors import InputError, require_number
from rgbd_edge.core.files import StrPath, check_outputs
from rgbd_edge.core.images import read_color

logger = logging.getLogger(__name__)

_STREAM_VIEWS = 25
_ENOUGH_COVERAGE = 0.6


def calibrate_camera(
    source: StrPath,
    board: Chessboard,
    output: StrPath = "calibration",
    *,
    views: int | None = None,
    mode: str | None = None,
    max_skew_ms: float = 20.0,
    overwrite: bool = False,
) -> Calibration:
    """Fit a camera or a stereo pair to views of a board. A fit that cannot be trusted is refused.

    Args:
        source: A folder of pictures or pairs, a video, a camera's number, or "stereo:LEFT,RIGHT".
        board: The `Chessboard` or `Charuco` that the pictures show.
        output: The folder for camera.json, coverage.png and rectified.png.
        views: Stop at this many. The default is 25 from a camera or video, and 100 from a folder.
        mode: The size and rate of a live camera, as in "1280x720@30".
        max_skew_ms: The most time between the two pictures of a pair.
        overwrite: Replace an earlier calibration in `output`.
    """
    require_number("views", views, MIN_VIEWS, MAX_VIEWS, whole=True)
    if not isinstance(board, Chessboard):
        raise InputError(f"`board` must be a Chessboard or a Charuco, not {board!r}.")
    folder = Path(output).expanduser()
    if folder.is_file() or folder.suffix == ".json":
        raise InputError(
            f"{folder} is a file's name. Give `output` a folder, for {CAMERA_FILE} and pictures."
        )
    if (folder / CAMERA_FILE).exists() and not overwrite:
        raise InputError(f"{folder / CAMERA_FILE} exists. Give another `output`, or use `overwrite`.")
    inputs = stereo_paths(str(source)) if is_stereo(str(source)) else [source]
    for name in CAMERA_FILE, "coverage.png", "rectified.png":
        check_outputs({"output": folder / name}, {"source": inputs})
    folder.mkdir(parents=True, exist_ok=True)  # fail now, not after minutes of holding a board
    with _open_shots(str(source), SourceOptions(mode=mode, max_skew_ms=max_skew_ms)) as (shots, moving):
        if moving:
            logger.info("Looking for a still board. Ctrl-C fits the views taken so far.")
        found = collect_views(board, shots, moving, views or (_STREAM_VIEWS if moving else MAX_VIEWS))
    fit = fit_rig(board, found)
    write_rig(replace(fit.rig, depth_units_per_meter=_earlier_units(folder)), folder / CAMERA_FILE)
    previews.write_picture(folder / "rectified.png", previews.rectified_picture(fit.rig, found.sample))
    previews.write_picture(folder / "coverage.png", previews.coverage_picture(fit.views, found.sample))
    for name, why in fit.dropped.items():
        logger.warning("Dropped %s: %s.", name, why)
    if min(fit.coverage) < _ENOUGH_COVERAGE:
        logger.warning("Distortion is a guess in the red parts of coverage.png. Add views there.")
    return fit


def _earlier_units(folder: Path) -> float | None:
    """A recording's camera.json also holds the unit of its depth files, which no fit can bring back."""
    with suppress(InputError):
        return read_rig(folder / CAMERA_FILE, partial=True).depth_units_per_meter
    return None


def _shots(pictures: Iterable[tuple[float | None, str | None, list[np.ndarray]]]) -> Iterator[Shot]:
    """Time only paces the search for a still board, so a video without times may borrow a usual rate."""
    for count, (time_s, name, both) in enumerate(pictures):
        yield count / 30 if time_s is None else time_s, name or f"frame {count}", both


@contextmanager
def _open_shots(source: str, options: SourceOptions) -> Iterator[tuple[Iterable[Shot], bool]]:
    """Yield the shots, and whether they are a stream from a camera or video and not chosen pictures."""
    path = Path(source).expanduser()
    if is_stereo(source):
        folders = Path(stereo_inputs(source)[0]).expanduser().is_dir()
        with Pairs(source, options) as pairs:
            yield _shots((time_s, name, both) for time_s, name, *both in pairs), pairs.live or not folders
    elif is_camera(source) or path.is_file():
        with VideoReader(source, options.get("mode")) as video:
            yield _shots((time_s, None, [picture]) for time_s, picture in video), True
    elif files := images_by_stem(path):
        yield ((0.0, stem, [read_color(files[stem])]) for stem in sorted(files, key=natural_key)), False
    else:
        raise InputError(
            f"There are no pictures at '{source}'. Give a folder of pictures, a video, a camera's number or "
            f"device, or a pair, as in {PREFIX}0,1."
        )
