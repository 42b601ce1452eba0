"""Calibrating a camera from views of a board."""

import logging
import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rgbd_edge.calibrate import previews
from rgbd_edge.calibrate.boards import Chessboard
from rgbd_edge.calibrate.fitting import MAX_VIEWS, MIN_VIEWS, Shot, collect_views, fit_rig, row_errors_px
from rgbd_edge.calibrate.rectification import Rectification
from rgbd_edge.calibrate.rig import Rig
from rgbd_edge.calibrate.rig_files import CAMERA_FILE, write_rig
from rgbd_edge.capture.frame_files import images_by_stem
from rgbd_edge.capture.frame_names import natural_key
from rgbd_edge.capture.options import SourceOptions
from rgbd_edge.capture.stereo import PREFIX, is_stereo
from rgbd_edge.capture.stereo.pairs import open_pairs, stereo_inputs
from rgbd_edge.capture.video import VideoReader, is_camera
from rgbd_edge.core.errors import InputError, require_number
from rgbd_edge.core.files import StrPath
from rgbd_edge.core.images import read_color

logger = logging.getLogger(__name__)

_STREAM_VIEWS = 25
_ENOUGH_COVERAGE = 0.6


@dataclass(frozen=True)
class Calibration:
    """A fitted camera or pair, and how far to trust it. Print it for a summary.

    Attributes:
        views: How many views were used.
        dropped: Why each other view was left out, by its name.
        error_px: The root mean square distance from each corner to its reprojection.
        worst_view_px: The same for the worst view.
        coverage: For each camera, the share of its picture in which corners were seen.
        row_errors_px: For a pair, how far apart the rows of each corner are after rectification.
    """

    rig: Rig
    views: int
    dropped: dict[str, str]
    error_px: float
    worst_view_px: float
    coverage: tuple[float, ...]
    row_errors_px: np.ndarray | None

    def __str__(self) -> str:
        lines = [
            f"Views: {self.views} used, {len(self.dropped)} dropped",
            f"Reprojection error: {self.error_px:.3f} px RMS, worst view {self.worst_view_px:.3f} px",
        ]
        if (rows_px := self.row_errors_px) is not None:
            lines += [
                f"Row error after rectification: {rows_px.mean():.3f} px mean, worst {rows_px.max():.3f} px",
                f"Baseline: {1000 * math.hypot(*self.rig.translation_m):.1f} mm",
            ]
        names = ("Left", "Right") if self.rig.second else ("Camera",)
        cameras = filter(None, (self.rig.first, self.rig.second))
        lines += [
            f"{name}: fx {one.fx:.1f}, fy {one.fy:.1f}, cx {one.cx:.1f}, cy {one.cy:.1f}, "
            f"coverage {share:.0%}"
            for name, one, share in zip(names, cameras, self.coverage, strict=True)
        ]
        return "\n".join(lines)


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
    folder.mkdir(parents=True, exist_ok=True)  # fail now, not after minutes of holding a board
    with _open_shots(str(source), SourceOptions(mode=mode, max_skew_ms=max_skew_ms)) as (shots, moving):
        if moving:
            logger.info("Looking for a still board. Ctrl-C fits the views taken so far.")
        found = collect_views(board, shots, moving, views or (_STREAM_VIEWS if moving else MAX_VIEWS))
    fit, rows_px = fit_rig(board, found), None
    write_rig(fit.rig, folder / CAMERA_FILE)

    if fit.rig.first and not fit.rig.second:
        preview = previews.undistorted_picture(fit.rig.first, *found.sample)
    else:
        rectification = Rectification(fit.rig, found.size_px)
        preview = previews.rectified_picture(rectification, *found.sample)
        rows_px = row_errors_px(fit, rectification)
    previews.write_picture(folder / "rectified.png", preview)
    previews.write_picture(folder / "coverage.png", previews.coverage_picture(fit.views, found.sample))
    for name, why in fit.dropped.items():
        logger.warning("Dropped %s: %s.", name, why)
    sides = range(len(found.sample))
    coverage = tuple(float(previews.covered_cells(fit.views, side, found.size_px).mean()) for side in sides)
    if min(coverage) < _ENOUGH_COVERAGE:
        logger.warning("Distortion is a guess in the red parts of coverage.png. Add views there.")
    worst_px = float(fit.view_errors_px.max())
    return Calibration(fit.rig, len(fit.views), fit.dropped, fit.error_px, worst_px, coverage, rows_px)


@contextmanager
def _open_shots(source: str, options: SourceOptions) -> Iterator[tuple[Iterable[Shot], bool]]:
    """Yield the shots, and whether they are a stream from a camera or video and not chosen pictures."""
    path = Path(source).expanduser()
    if is_stereo(source):
        folders = Path(stereo_inputs(source)[0]).expanduser().is_dir()
        with open_pairs(source, options) as pairs:
            named = ((time_s, name or f"{time_s:.2f} s", both) for time_s, name, *both in pairs)
            yield named, pairs.live or not folders
    elif is_camera(source) or path.is_file():
        with VideoReader(source, options.get("mode")) as video:
            yield ((time_s, f"{time_s:.2f} s", [picture]) for time_s, picture in video), True
    elif files := images_by_stem(path):
        yield ((0.0, stem, [read_color(files[stem])]) for stem in sorted(files, key=natural_key)), False
    else:
        raise InputError(
            f"There are no pictures at '{source}'. Give a folder of pictures, a video, a camera's number or "
            f"device, or a pair, as in {PREFIX}0,1."
        )
