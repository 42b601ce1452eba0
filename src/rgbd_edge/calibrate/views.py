"""Choosing the views of a board that are worth fitting to."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import cv2
import numpy as np

from rgbd_edge.calibrate.boards import Chessboard, Corners
from rgbd_edge.core.errors import InputError

MAX_VIEWS = 100  # the fit's time grows faster than the count
_STILL, _DIFFERENT, _SAME = 0.002, 0.04, 0.002  # mean motion of the corners, in picture diagonals
_LOOK_EVERY_S = 0.15
_REMIND_EVERY_S = 5.0
_MISSES_KEPT = 5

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
