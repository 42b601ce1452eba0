"""Fitting one camera or a stereo pair to views of a board."""

from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np

from rgbd_edge.calibrate.boards import Chessboard
from rgbd_edge.calibrate.rectification import Rectification
from rgbd_edge.calibrate.rig import Lens, Rig
from rgbd_edge.calibrate.views import View, Views
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.frame import Intrinsics

MIN_VIEWS = 6
MIN_TILT_DEG = 15.0
_MAX_ERROR_PX = 1.0  # for a picture 1280 pixels wide or less, and in proportion above that
_OUTLIER_MEDIANS, _OUTLIER_FLOOR_PX = 3.0, 0.3
_MAX_FOCAL_DOUBT = 0.02
_STOP = (cv2.TERM_CRITERIA_EPS | cv2.TERM_CRITERIA_COUNT, 60, 1e-9)


@dataclass(frozen=True, eq=False)
class Fit:
    """A rig, and how well it explains its views.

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


def fit_rig(board: Chessboard, views: Views) -> Fit:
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


def row_errors_px(fit: Fit, rectification: Rectification) -> np.ndarray:
    """For each corner of a stereo fit, how far apart its rows are in the two rectified pictures."""
    rig, matrix = fit.rig, rectification.intrinsics.matrix
    assert rig.second is not None
    cameras = (rig.first, rectification.rotation), (rig.second, rectification.rotation @ rig.rotation.T)
    rows = []
    for side, (lens, turn) in enumerate(cameras):
        seen_px = np.concatenate([view.corners[side].points_px for view in fit.views])[:, None]
        moved_px = cv2.undistortPoints(
            seen_px, lens.matrix, np.array(lens.intrinsics.distortion), R=turn, P=matrix
        )
        rows.append(moved_px.reshape(-1, 2)[:, 1])
    return np.abs(rows[0] - rows[1])


def _fit_once(board: Chessboard, views: list[View], size_px: tuple[int, int]) -> Fit:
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
    return Fit(rig, list(views), error_px, errors_px.reshape(len(views), -1).max(axis=1), tilt_deg, doubt, {})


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


def _lens(matrix: np.ndarray, distortion: np.ndarray, size_px: tuple[int, int]) -> Lens:
    (fx, _, cx), (_, fy, cy), _ = matrix.tolist()
    return Lens(Intrinsics(fx, fy, cx, cy).distorted(distortion.ravel()), size_px)


def _check_count(kept: list[View], dropped: dict[str, str]) -> None:
    if len(kept) < MIN_VIEWS:
        raise InputError(
            f"Too few usable views: {len(kept)}, where {MIN_VIEWS} are needed and 15 or more are better. "
            "Show the whole board, sharp and with a white border, at different places and tilts. "
            "In a video, hold it still for a second at each."
            + "".join(f"\n  {name}: {why}" for name, why in list(dropped.items())[:20])
        )


def _check_fit(fit: Fit, size_px: tuple[int, int]) -> None:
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
