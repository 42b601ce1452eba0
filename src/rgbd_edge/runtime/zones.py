"""Zones on the floor, and whether each is clear, occupied or unknown."""

import logging
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike

from rgbd_edge.core.detections import class_list
from rgbd_edge.core.errors import InputError, require_number
from rgbd_edge.core.frame import Intrinsics
from rgbd_edge.runtime.mount import Mount
from rgbd_edge.runtime.result import Result, ZoneState

logger = logging.getLogger(__name__)

DEFAULT_HOLD_S = 1.0
MAX_ZONES, MAX_CORNERS, MAX_REACH_M = 64, 256, 200

_GRID = 20  # columns of samples along each side of a zone
_HEIGHTS_M = np.arange(0.1, 1.8, 0.2)
_LOW_SAMPLES = 3  # of a column. Those above may look into a distance that no sensor reaches.
_MARGIN = 0.08  # of the image on each side, where registered depth is often absent
_MAX_BLIND_SHARE, _MAX_HIDDEN_SHARE = 0.25, 0.9
_HIDING_M = 0.15  # a surface so far in front of a sample hides it
_BODY_M = 0.3  # a person who stands so near to what a camera sees still shows
_LOWEST_M = -0.5  # the floor may lie below the robot's origin
_WIDEST = Intrinsics(35, 35, 49.5, 49.5), (100, 100)  # 110 degrees, for a camera that has not been seen yet


@dataclass(frozen=True, eq=False, init=False)
class Zone:
    """An area of the floor, with everything above it.

    Args:
        name: What the outputs call it.
        polygon: Its corners in order, as x and y in meters in the robot's frame.
        classes: The labels that count. The default is all that the detector reports.
        hold_s: It stays occupied for so long after the last object was seen in it.
    """

    name: str
    polygon: np.ndarray
    classes: tuple[str, ...] | None
    hold_s: float

    def __init__(
        self,
        name: str,
        polygon: ArrayLike,
        classes: str | Iterable[str] | None = None,
        hold_s: float = DEFAULT_HOLD_S,
    ) -> None:
        if not (isinstance(name, str) and name.isprintable() and 0 < len(name) <= 64):
            raise InputError(f"A zone's name must be 1 to 64 printable characters, not {name!r}.")
        hold_s = DEFAULT_HOLD_S if hold_s is None else hold_s
        require_number("hold_s", hold_s, 0, 3600)
        corners = _checked_corners(name, polygon)
        vars(self).update(name=name, polygon=corners, classes=class_list(classes), hold_s=hold_s)

    @classmethod
    def parse(
        cls, text: str, classes: str | Iterable[str] | None = None, hold_s: float = DEFAULT_HOLD_S
    ) -> "Zone":
        """A rectangle from "NAME=X1,Y1,X2,Y2", which gives two opposite corners."""
        name, _, numbers = text.rpartition("=")
        try:
            x1, y1, x2, y2 = map(float, numbers.split(","))
        except ValueError:
            name = ""
        if not name.strip():
            raise InputError(
                f"{text!r} is not a zone. Give NAME=X1,Y1,X2,Y2 in meters with decimal points, "
                "as in ahead=0.5,-0.4,2,0.4."
            )
        return cls(name.strip(), [(x1, y1), (x2, y1), (x2, y2), (x1, y2)], classes, hold_s)

    def touches(self, outline_m: np.ndarray) -> bool:
        """Whether any part of another polygon, (k, 2), lies in the zone."""
        own, other = self.polygon, outline_m.astype(np.float32)
        if (other.min(axis=0) > own.max(axis=0)).any() or (other.max(axis=0) < own.min(axis=0)).any():
            return False
        return _holds(own, other[0]) or _holds(other, own[0]) or _edges_cross(own, other, touching=True)

    @cached_property
    def _spots_m(self) -> np.ndarray:
        """(n, 2) points of the floor that stand for all of the zone."""
        low, high = self.polygon.min(axis=0), self.polygon.max(axis=0)
        grid = low + (np.indices((_GRID, _GRID)).reshape(2, -1).T + 0.5) / _GRID * (high - low)
        inside = [point for point in grid if _holds(self.polygon, point)]
        # The grid may miss a thin arm.
        return np.array(inside if len(inside) == len(grid) else [*inside, *self.polygon])

    @cached_property
    def _neighbors(self) -> np.ndarray:
        """For each spot, a bit for each spot that is near it."""
        return np.packbits(np.linalg.norm(self._spots_m[:, None] - self._spots_m, axis=2) <= _BODY_M, axis=1)

    def _around(self, spots: np.ndarray) -> np.ndarray:
        """The spots at which a person would show to a camera that sees these."""
        return np.unpackbits(np.bitwise_or.reduce(self._neighbors[spots]), count=len(spots)).view(bool)


def as_zones(zones: Zone | str | Iterable[Zone | str] | None) -> tuple[Zone, ...]:
    listed: list[Any] = [zones] if isinstance(zones, Zone | str | dict) else list(zones or ())
    if not all(isinstance(zone, Zone | str) for zone in listed):
        raise InputError("Each of `zones` must be Zone(name, corners), or text such as ahead=0.5,-0.4,2,0.4.")
    return tuple(Zone.parse(zone) if isinstance(zone, str) else zone for zone in listed)


def _checked_corners(name: str, polygon: ArrayLike) -> np.ndarray:
    try:
        corners = np.array(polygon, np.float32)
    except (TypeError, ValueError):
        corners = np.empty(0, np.float32)
    if corners.shape[1:] != (2,) or not 3 <= len(corners) <= MAX_CORNERS:
        raise InputError(f"The zone {name} needs 3 to {MAX_CORNERS} corners, each as [x, y].")
    if not (np.abs(corners) <= MAX_REACH_M).all():
        raise InputError(f"The zone {name} must lie within {MAX_REACH_M} m. Give its corners in meters.")
    if _edges_cross(corners, corners, touching=False):
        raise InputError(f"The sides of the zone {name} cross. Give its corners in order around it.")
    if cv2.contourArea(corners) < 1e-6:
        raise InputError(f"The zone {name} has no area. Check its corners.")
    return corners


def _holds(polygon: np.ndarray, point: np.ndarray) -> bool:
    return cv2.pointPolygonTest(polygon, point.tolist(), False) >= 0


def _edges_cross(first: np.ndarray, second: np.ndarray, touching: bool) -> bool:
    def straddling(edges: np.ndarray, others: np.ndarray) -> np.ndarray:
        along, offsets = (edges[1:] - edges[:-1])[:, None], others - edges[:-1, None]
        sides = np.sign(along[..., 0] * offsets[..., 1] - along[..., 1] * offsets[..., 0])
        return np.abs(sides[:, 1:] - sides[:, :-1]) >= (1 if touching else 2)

    first, second = (np.concatenate([corners, corners[:1]]) for corners in (first, second))
    return bool((straddling(first, second) & straddling(second, first).T).any())


class _Sight:
    """Where a camera sees the space over a zone: columns of samples, by pixel and by depth."""

    def __init__(self, zone: Zone, mount: Mount, camera: Intrinsics, size_px: tuple[int, int]) -> None:
        self._zone, floor = zone, zone._spots_m
        points = np.dstack(np.broadcast_arrays(floor[:, :1], floor[:, 1:], _HEIGHTS_M))
        optical = (points - mount.matrix[:3, 3]) @ mount.matrix[:3, :3]
        pixels = camera.project(optical.reshape(-1, 3)).reshape(len(floor), -1, 2)
        off_center = np.abs((pixels + 0.5) / size_px - 0.5).max(axis=2)
        seen = off_center < 0.5
        # A lens model folds points from far outside its view back into the image.
        slopes = optical[seen][:, :2] / optical[seen][:, 2:]
        seen[seen.copy()] = np.isclose(camera.rays(pixels[seen]), slopes, atol=0.01).all(axis=1)
        inner = seen & (off_center < 0.5 - _MARGIN)
        self.in_view, self.reaches = zone._around(seen.any(axis=1)), bool(inner.any())
        self._spots, self._inner = seen.nonzero()[0], inner[seen]
        self._low = (inner & (inner.cumsum(axis=1) <= _LOW_SAMPLES))[seen]
        self._columns, self._rows = pixels[seen].round().astype(np.intp).T.copy()
        self._hiding_m = (optical[seen][:, 2] - _HIDING_M).astype(np.float32)

    def look(self, depth_m: np.ndarray) -> np.ndarray | None:
        """The zone's spots that this frame vouches for, or None if it is blind to the zone."""
        measured_m = depth_m[self._rows, self._columns]
        known = (measured_m > 0) & (measured_m < np.inf)
        hidden = ~known | (measured_m < self._hiding_m)
        if self.reaches:
            blind_share, hidden_share = 1 - _share(known, self._low), _share(hidden, self._inner)
            if blind_share > _MAX_BLIND_SHARE or hidden_share > _MAX_HIDDEN_SHARE:
                return None
            hidden &= known | self._inner  # color still sees the margin
        return self._zone._around(np.bincount(self._spots[~hidden], minlength=len(self.in_view)) > 0)


def _share(marked: np.ndarray, among: np.ndarray) -> float:
    return np.count_nonzero(marked & among) / np.count_nonzero(among)


class Opinion(NamedTuple):
    """One camera's word on a zone. "clear" holds only for the zone's spots that are `seen`."""

    state: ZoneState
    seen: np.ndarray = np.zeros(0, bool)


class ZoneWatch:
    """What one camera knows of the zones. It has no word on those that lie outside its view."""

    def __init__(self, zones: Sequence[Zone], mount: Mount | None) -> None:
        self._zones = zones
        self._opinions = {
            zone.name: Opinion("unknown")
            for zone in zones
            if not mount or _Sight(zone, mount, *_WIDEST).reaches
        }
        self._lens: tuple | None = None
        self.sights: list[_Sight] = []
        self._occupied_s = dict.fromkeys(zones, -math.inf)
        self._doubted_s = dict.fromkeys(zones, -math.inf)

    def update(self, result: Result, now_s: float) -> None:
        frame, found, mount = result.frame, result.found, result.mount
        if mount is None or frame.intrinsics is None:
            self._opinions = self.opinions(trusted=False)
            return
        if self._lens != (frame.intrinsics, frame.size_px):
            self.sights = [_Sight(zone, mount, frame.intrinsics, frame.size_px) for zone in self._zones]
            self._lens = frame.intrinsics, frame.size_px
        depth_m = frame.depth if "depth" in result.sensors and result.complete else None
        labels, opinions, camera = found.labels, {}, frame.intrinsics
        direction = cache(lambda row: _direction(found.boxes[row], camera, mount))  # zones share these
        for zone, sight in zip(self._zones, self.sights, strict=True):
            rows = [row for row, label in enumerate(labels) if zone.classes is None or label in zone.classes]
            places = {_place(zone, result, row, direction) for row in rows}
            if "occupied" in places:
                self._occupied_s[zone] = self._doubted_s[zone] = now_s
            seen = None if depth_m is None else sight.look(depth_m)
            blind = sight.reaches and seen is None
            # What was there may still be, so the hold starts again for as long as nothing can be seen.
            if (blind and now_s - self._doubted_s[zone] <= zone.hold_s) or "unknown" in places:
                self._doubted_s[zone] = now_s
            if now_s - self._occupied_s[zone] <= zone.hold_s:
                opinions[zone.name] = Opinion("occupied")
            elif blind or now_s - self._doubted_s[zone] <= zone.hold_s:
                opinions[zone.name] = Opinion("unknown")
            elif seen is not None and seen.any():
                opinions[zone.name] = Opinion("clear", seen)
        self._opinions = opinions

    def opinions(self, trusted: bool) -> dict[str, Opinion]:
        """`trusted` is whether the camera still gives frames."""
        return self._opinions if trusted else dict.fromkeys(self._opinions, Opinion("unknown"))


def _place(zone: Zone, result: Result, row: int, direction: Callable[[int], np.ndarray]) -> ZoneState:
    """What one detection means for a zone. Its footprint takes time, so that is read only near the edge."""
    x_m, y_m, _ = result.found.positions[row].tolist()
    if math.isfinite(x_m) and cv2.pointPolygonTest(zone.polygon, (x_m, y_m), False) >= 0:
        return "occupied"
    if not zone.touches(direction(row)):
        return "clear"
    if not math.isfinite(x_m) or (footprint_m := result.shapes[row].footprint_m) is None:
        return "unknown"
    return "occupied" if zone.touches(footprint_m) else "clear"


def _direction(box: np.ndarray, camera: Intrinsics, mount: Mount) -> np.ndarray:
    """The part of the floor over which the object in a box may be, when its distance is not known."""
    slopes = camera.rays(box[[0, 1, 2, 1, 2, 3, 0, 3]].reshape(4, 2) - 0.5)
    if not np.isfinite(slopes).all():
        return 2 * MAX_REACH_M * np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])
    origin, rays = mount.matrix[:3, 3], np.c_[slopes, np.ones(4)] @ mount.matrix[:3, :3].T
    lengths = np.full(4, 4.0 * MAX_REACH_M)
    if origin[2] > _LOWEST_M:
        lengths = np.minimum(lengths, (origin[2] - _LOWEST_M) / np.maximum(-rays[:, 2], 1e-9))
    ends = np.vstack([origin, origin + rays * lengths[:, None]])[:, :2]
    return cv2.convexHull(ends.astype(np.float32)).reshape(-1, 2)


def combined(zones: Sequence[Zone], cameras: Sequence[dict[str, Opinion]]) -> dict[str, ZoneState]:
    """The worst that any camera says of each zone. It is clear only if together they see all of it."""
    return {zone.name: _verdict([one[zone.name] for one in cameras if zone.name in one]) for zone in zones}


def _verdict(opinions: Sequence[Opinion]) -> ZoneState:
    states = {opinion.state for opinion in opinions}
    if "occupied" in states:
        return "occupied"
    return (
        "clear" if states == {"clear"} and np.any([one.seen for one in opinions], axis=0).all() else "unknown"
    )


def warn_of_unseen(zones: Sequence[Zone], watches: Sequence[ZoneWatch]) -> bool:
    """Name the zones that reach out of every view. False until all cameras' views are known."""
    if not all(watch.sights for watch in watches):
        return False
    for row, zone in enumerate(zones):
        in_view = np.any([watch.sights[row].in_view for watch in watches], axis=0)
        if not in_view.all():
            logger.warning(
                "The zone %s can never be clear, since no camera sees %.0f%% of it, as at x %.2f, y %.2f. "
                "Keep it inside the view, or add a camera.",
                zone.name,
                math.ceil(100 * (1 - in_view.mean())),
                *zone._spots_m[in_view.argmin()],
            )
    return True


def check_zones(zones: Sequence[Zone], reported: Sequence[str]) -> None:
    """`reported` is the labels that the detector can give."""
    if len(zones) > MAX_ZONES:
        raise InputError(f"{len(zones)} zones are over the limit of {MAX_ZONES}.")
    names = [zone.name for zone in zones]
    for zone in zones:
        if names.count(zone.name) > 1:
            raise InputError(f"Two zones are called {zone.name}. Give each its own name.")
        if absent := [label for label in zone.classes or () if label not in reported]:
            raise InputError(
                f"The zone {zone.name} watches for {absent[0]!r}, which the detector does not report. "
                f"Choose from: {', '.join(reported)}."
            )
