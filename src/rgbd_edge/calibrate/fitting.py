"""Choosing views of a board, and fitting one camera or a stereo pair to them."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import cv2
import numpy as np

from rgbd_edge.calibrate.boards import Chessboard, Corners
from rgbd_edge.calibrate.rectification import Rectification
from rgbd_edge.calibrate.rig import Rig
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.frame import Intrinsics

MAX_VIEWS = 100  # the fit's time grows faster than the count
_STILL, _DIFFERENT, _SAME = 0.002, 0.04, 0.002  # mean motion of the corners, in picture diagonals
_LOOK_EVERY_S = 0.15
_REMIND_EVERY_S = 5.0
_MISSES_KEPT = 5
MIN_VIEWS = 6
MIN_TILT_DEG = 15.0
_MAX_ERROR_PX = 1.0  # for a picture 1280 pixels wide or less, and in proportion above that
_OUTLIER_MEDIANS, _OUTLIER_FLOOR_PX = 3.0, 0.3
_MAX_FOCAL_DOUBT = 0.02
_STOP = (cv2.TERM_CRITERIA_EPS | cv2.TERM_CRITERIA_COUNT, 60, 1e-9)

_log = logging.getLogger(__name__)

Shot = tuple[float, str, Sequence[np.ndarray]]  # time in seconds, name, and an RGB picture for each camera


@dataclass(frozen=True, eq=False)
class View:
    """The same corners as each camera saw them."""

    name: str
    corners: tuple[Corners, ...]


@dataclass
class Views:
    """`sample` holds the pictures of the first view, for the preview."""

    size_px: tuple[int, int] = (0, 0)
    taken: list[View] = field(default_factory=list)
    dropped: dict[str, str] = field(default_factory=dict)
    sample: Sequence[np.ndarray] = ()


def collect_views(board: Chessboard, shots: Iterable[Shot], moving: bool, limit: int = MAX_VIEWS) -> Views:
    """Find the board in each shot, until there are `limit` views or the user presses Ctrl-C.

    From `moving` pictures a view is taken only when the board is still, which avoids blur, rolling shutter
    and lag between two cameras, and when it differs from those taken.
    """
    views = Views()
    misses: list[np.ndarray] = []
    previous: View | None = None
    looked_s = told_s = -np.inf
    try:
        for time_s, name, pictures in shots:
            if moving and 0 <= time_s - looked_s < _LOOK_EVERY_S:
                continue
            looked_s = time_s
            _check_size(views, name, pictures)
            grays = [cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY) for picture in pictures]
            view = _find_view(board, name, grays)
            if isinstance(view, str):
                fault, previous = view, None
                misses = [*misses, grays[0]][-_MISSES_KEPT:]
            else:
                fault, previous = _fault(board, view, previous, views, moving), view
            if isinstance(view, View) and not fault:
                views.taken.append(view)
                views.sample = views.sample or pictures
                if moving:
                    told_s = time_s
                    _log.info("View %d of %d taken. Move and tilt the board.", len(views.taken), limit)
            elif not moving:
                views.dropped[name] = fault
            elif time_s - told_s >= _REMIND_EVERY_S:
                told_s = time_s
                _log.info("Waiting: %s.", fault)
            if len(views.taken) == limit:
                _log.info("Stopping at %d views.", limit)
                break
    except KeyboardInterrupt:
        if not moving:
            raise
    if len(misses) > len(views.taken):
        causes = Counter(filter(None, map(board.why_unseen, misses)))
        if causes:
            raise InputError(causes.most_common(1)[0][0])
    return views


def _check_size(views: Views, name: str, pictures: Sequence[np.ndarray]) -> None:
    for picture in pictures:
        height, width = picture.shape[:2]
        if views.size_px not in ((0, 0), (width, height)):
            raise InputError(
                f"{name} is {width}x{height} but the pictures before it are {views.size_px[0]}x"
                f"{views.size_px[1]}. Take them all in one camera mode."
            )
        views.size_px = width, height


def _find_view(board: Chessboard, name: str, grays: list[np.ndarray]) -> View | str:
    """The view, or why there is none."""
    found = []
    for gray, side in zip(grays, ("left ", "right ") if len(grays) == 2 else ("",), strict=True):
        if (corners := board.find(gray)) is None:
            return f"no board found in the {side}picture"
        found.append(corners)
    if len(found) == 1:
        return View(name, (found[0],))
    shared = found[0].shared_with(board.numbered_like(found[1], found[0]))
    return View(name, shared) if board.fixes_a_pose(shared[0].ids) else "the cameras share too few corners"


def _fault(board: Chessboard, view: View, previous: View | None, views: Views, moving: bool) -> str:
    def motion(other: View) -> float:
        own, others = board.numbered_like(view.corners[0], other.corners[0]).shared_with(other.corners[0])
        moved_px = np.linalg.norm(own.points_px - others.points_px, axis=1)
        return float(moved_px.mean() / np.hypot(*views.size_px)) if len(moved_px) else np.inf

    if moving and (previous is None or motion(previous) > _STILL):
        return "the board is moving, so hold it still"
    alike = (other for other in views.taken if motion(other) < (_DIFFERENT if moving else _SAME))
    return next((f"the board is where it was in {other.name}" for other in alike), "")


@dataclass(frozen=True, eq=False)
class Calibration:
    """A fitted camera or pair, and how well it explains its views. Print it for a summary.

    Attributes:
        error_px: The root mean square distance from each corner to its reprojection.
        view_errors_px: The same for each of `views`, in the worse camera.
        tilt_deg: The widest angle between the board's planes in two views.
        focal_doubt: The standard deviation of the least certain focal length, as a share of it.
        dropped: Why each view was left out, by name.
    """

    rig: Rig
    views: list[View]
    error_px: float
    view_errors_px: np.ndarray
    tilt_deg: float
    focal_doubt: float
    dropped: dict[str, str]

    @property
    def coverage(self) -> list[float]:
        """For each camera, the share of its picture in which corners were seen."""
        cameras = enumerate(filter(None, (self.rig.first, self.rig.second)))
        return [covered_cells(self.views, side, one.size_px or (1, 1)).mean() for side, one in cameras]

    @property
    def row_errors_px(self) -> np.ndarray | None:
        """For a pair, how far apart the rows of each corner are after rectification."""
        if not (self.rig.second and self.rig.second.size_px):
            return None
        view, rows = Rectification(self.rig, self.rig.second.size_px), []
        for side, turn in enumerate((view.rotation, view.rotation @ self.rig.rotation.T)):
            seen_px = np.concatenate([one.corners[side].points_px for one in self.views])
            rays = np.insert(self.rig.pair()[side].rays(seen_px), 2, 1, axis=1) @ turn.T
            rows.append(view.intrinsics.fy * rays[:, 1] / rays[:, 2])
        return np.abs(rows[0] - rows[1])

    def __str__(self) -> str:
        lines = [
            f"Views: {len(self.views)} used, {len(self.dropped)} dropped",
            f"Reprojection error: {self.error_px:.3f} px RMS, worst view {self.view_errors_px.max():.3f} px",
        ]
        if (rows_px := self.row_errors_px) is not None:
            lines += [
                f"Row error after rectification: {rows_px.mean():.3f} px mean, worst {rows_px.max():.3f} px",
                f"Baseline: {1000 * np.linalg.norm(self.rig.translation_m):.1f} mm",
            ]
        names = ("Left", "Right") if self.rig.second else ("Camera",)
        cameras = filter(None, (self.rig.first, self.rig.second))
        lines += [
            f"{name}: fx {one.fx:.1f}, fy {one.fy:.1f}, cx {one.cx:.1f}, cy {one.cy:.1f}, "
            f"coverage {share:.0%}"
            for name, one, share in zip(names, cameras, self.coverage, strict=True)
        ]
        return "\n".join(lines)


def fit_rig(board: Chessboard, views: Views) -> Calibration:
    """Fit, leaving out views that disagree with the rest. A fit that cannot be trusted is refused."""
    kept, dropped = list(views.taken), dict(views.dropped)
    while True:
        _check_count(kept, dropped)
        try:
            fit = _fit_once(board, kept, views.size_px)
        except (cv2.error, InputError) as error:
            raise InputError(
                "No camera fits these views. Take more, with the board at many tilts."
            ) from error
        worst = int(fit.view_errors_px.argmax())
        error_px, usual_px = fit.view_errors_px[worst], float(np.median(fit.view_errors_px))
        if error_px <= max(_OUTLIER_MEDIANS * usual_px, _OUTLIER_FLOOR_PX):
            break
        dropped[kept.pop(worst).name] = f"{error_px:.2f} px of error, where {usual_px:.2f} px is usual"
    _check_fit(fit, views.size_px)
    return replace(fit, dropped=dropped)


def covered_cells(views: Sequence[View], side: int, size_px: tuple[int, int]) -> np.ndarray:
    """Which cells of an 8x6 grid over one camera's picture held a corner."""
    x, y = np.concatenate([view.corners[side].points_px for view in views]).T
    return np.histogram2d(y, x, (6, 8), [(0, size_px[1]), (0, size_px[0])])[0] > 0


def _fit_once(board: Chessboard, views: list[View], size_px: tuple[int, int]) -> Calibration:
    points_m = [board.points_m(view.corners[0].ids) for view in views]
    seen = [[view.corners[side].points_px for view in views] for side in range(len(views[0].corners))]
    flags = 0
    fits = [_fit_camera(points_m, points_px, size_px, flags) for points_px in seen]
    if any(_folds(fit[1], fit[2], size_px) for fit in fits):
        flags = cv2.CALIB_FIX_K3
        fits = [_fit_camera(points_m, points_px, size_px, flags) for points_px in seen]
    error_px, matrix, distortion, turns, _, _, _, errors_px = fits[0]
    normals = np.array([cv2.Rodrigues(turn)[0][:, 2] for turn in turns])
    tilt_deg = float(np.degrees(np.arccos(min(1.0, np.abs(normals @ normals.T).min()))))
    doubt = float(np.max([fit[5].ravel()[:2] / np.diag(fit[1])[:2] for fit in fits]))
    rig = Rig(_lens(matrix, distortion, size_px))
    if len(fits) == 2:
        error_px, *lenses, rotation, translation_m, _, _, _, _, errors_px = cv2.stereoCalibrateExtended(
            points_m, seen[0], seen[1], matrix, distortion, fits[1][1], fits[1][2], size_px,
            np.eye(3), np.zeros((3, 1)), flags=flags | cv2.CALIB_USE_INTRINSIC_GUESS, criteria=_STOP,
        )  # fmt: skip
        left, right = _lens(lenses[0], lenses[1], size_px), _lens(lenses[2], lenses[3], size_px)
        rig = Rig(left, right, rotation, translation_m.ravel())
    return Calibration(
        rig, list(views), error_px, errors_px.reshape(len(views), -1).max(axis=1), tilt_deg, doubt, {}
    )


def _fit_camera(points_m: list, points_px: list, size_px: tuple[int, int], flags: int) -> Any:
    return cv2.calibrateCameraExtended(
        points_m, points_px, size_px, np.eye(3), np.zeros(5), flags=flags, criteria=_STOP
    )


def _folds(matrix: np.ndarray, distortion: np.ndarray, size_px: tuple[int, int]) -> bool:
    """Whether the lens's curve turns back inside the picture, as k3 makes it do where no board was seen."""
    k1, k2, _, _, k3 = distortion.ravel()[:5]
    center = matrix[:2, 2]
    farthest = np.linalg.norm(np.maximum(center, size_px - center) / np.diag(matrix)[:2])
    radii = np.linspace(0, 2 * farthest, 200)
    bent = radii * np.polyval([k3, k2, k1, 1], radii**2)
    return bool(np.any((np.diff(bent) < 0) & (np.maximum.accumulate(bent)[1:] < farthest)))


def _lens(matrix: np.ndarray, distortion: np.ndarray, size_px: tuple[int, int]) -> Intrinsics:
    (fx, _, cx), (_, fy, cy), _ = matrix.tolist()
    return Intrinsics(fx, fy, cx, cy, size_px=size_px).distorted(distortion.ravel())


def _check_count(kept: list[View], dropped: dict[str, str]) -> None:
    if len(kept) < MIN_VIEWS:
        raise InputError(
            f"Too few usable views: {len(kept)}, where {MIN_VIEWS} are needed and 15 or more are better. "
            "Show the whole board, sharp and with a white border, at different places and tilts. "
            "In a video, hold it still for a second at each."
            + "".join(f"\n  {name}: {why}" for name, why in list(dropped.items())[:20])
        )


def _check_fit(fit: Calibration, size_px: tuple[int, int]) -> None:
    limit_px = _MAX_ERROR_PX * max(1.0, size_px[0] / 1280)
    if not fit.error_px <= limit_px:
        raise InputError(
            f"The best fit has {fit.error_px:.2f} px of error, over the limit of {limit_px:.1f} px. Check "
            "that the board is flat and sharp, the focus is fixed, the lens is no fisheye, and the two "
            "pictures of a pair were taken together."
        )
    if fit.tilt_deg < MIN_TILT_DEG or not fit.focal_doubt <= _MAX_FOCAL_DOUBT:
        raise InputError(
            "The views are too similar to tell focal length from distance. Add views with the board near the "
            "camera and tilted by about 30 degrees left, right, up and down."
        )
    if fit.rig.second is None:
        return
    if np.linalg.norm(fit.rig.translation_m) < 0.001:
        raise InputError("The two cameras are under 1 mm apart. Check that left and right are not the same.")
    if fit.rig.translation_m[0] > np.abs(fit.rig.translation_m[1:]).max():
        raise InputError("The 'right' camera is on the left. Swap the two cameras, files or folders.")
