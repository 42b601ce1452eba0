"""Chooses the objects and puts them apart, side by side, on, in and against one another."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from rgbd_edge.capture.simulation.chance import Rng, log_uniform, pick
from rgbd_edge.capture.simulation.geometry import SAME, Body, turn
from rgbd_edge.capture.simulation.objects import KINDS, OBJECT_KINDS, draw_object

_BOXES = ("box",) * 12 + ("book",)
_ROUND = ("can", "can", "can", "mug", "mug", "mug", "bowl", "bowl", "pot", "pot", "bottle")
_THEMES = (
    _BOXES,
    _BOXES,
    _ROUND,
    _BOXES + _ROUND,
    _BOXES + _ROUND + OBJECT_KINDS,
    (*OBJECT_KINDS, "compound", "box"),
)


@dataclass(frozen=True, eq=False)
class _Placed:
    body: Body
    footprint_m: np.ndarray
    center_m: np.ndarray
    radius_m: float
    top_m: float
    bears: bool  # It has a level top for others to stand on.


def _footprint(body: Body) -> np.ndarray:
    return cv2.convexHull(body.vertices_m[:, :2].astype(np.float32))[:, 0]


def _under(footprint_m: np.ndarray, placed: list[_Placed]) -> list[_Placed]:
    center, radius_m = cv2.minEnclosingCircle(footprint_m)
    return [
        other
        for other in placed
        if math.dist(center, other.center_m.tolist()) < radius_m + other.radius_m
        and _overlap(footprint_m, other.footprint_m)
    ]


def _overlap(first_m: np.ndarray, second_m: np.ndarray) -> bool:
    if cv2.intersectConvexConvex(first_m, second_m)[0] > 1e-5:
        return True
    # OpenCV 4.8 finds no intersection for some outlines of which one lies within the other.
    pairs = (first_m, second_m), (second_m, first_m)
    return any(cv2.pointPolygonTest(outer, inner.mean(0).tolist(), False) > 0 for inner, outer in pairs)


def _heading(rng: Rng, facing: float, tidy: bool) -> float:
    if tidy:
        return facing + rng.normal(0, 0.08) + pick(rng, (0, 0, 0, 0, math.pi / 2))
    return rng.uniform(0, 2 * math.pi)


def _beside(rng: Rng, body: Body, anchor: _Placed, placed: list[_Placed], angle: float) -> Body:
    """Slides out from the anchor until the object stands free."""
    way, footprint = np.array([math.cos(angle), math.sin(angle)], np.float32), _footprint(body)
    spot = anchor.center_m + rng.normal(0, 0.025, 2).astype(np.float32)
    while _under(footprint + spot, placed):
        spot = spot + way * 0.04
    for step_m in (0.02, 0.01, 0.005):
        if not _under(footprint + spot - way * step_m, placed):
            spot = spot - way * step_m
    gapped = spot + way * pick(rng, (0.0, 0.0, 0.02, rng.uniform(0, 0.12)))
    return body.moved(SAME, np.array([*(spot if _under(footprint + gapped, placed) else gapped), 0]))


def _stacked(rng: Rng, body: Body, anchor: _Placed, placed: list[_Placed]) -> Body | None:
    spot = anchor.center_m + (rng.normal(0, 0.13, 2) * anchor.radius_m).astype(np.float32)
    base = max(_under(_footprint(body) + spot, placed), key=lambda other: other.top_m, default=anchor)
    steady = cv2.pointPolygonTest(base.footprint_m, spot.tolist(), False) > 0
    steady &= cv2.contourArea(_footprint(body)) < 3.5 * cv2.contourArea(base.footprint_m)
    if not (base.bears and steady) or base.top_m + body.vertices_m[:, 2].max() > 0.42:
        return None
    return body.moved(SAME, np.array([*spot, base.top_m]))


def _leaning(rng: Rng, body: Body, anchor: _Placed, placed: list[_Placed], angle: float) -> Body | None:
    """Tips the object towards the anchor and pushes it up against the anchor's side."""
    length_m, tilt = body.vertices_m[:, 2].max(), rng.uniform(0.25, 1.25)
    way = np.array([math.cos(angle), math.sin(angle), 0])
    body = body.resting(turn(2, angle + math.pi / 2) @ turn(0, -tilt))
    foot_m = body.vertices_m[body.vertices_m[:, 2].argmin()] @ way
    side_m = (anchor.body.vertices_m @ way).max() - anchor.center_m @ way[:2]
    reach_m = min(anchor.top_m, length_m * math.cos(tilt)) * math.tan(tilt)
    body = body.moved(SAME, np.array([*anchor.center_m, 0]) + way * (side_m + reach_m - foot_m))
    return None if any(other is not anchor for other in _under(_footprint(body), placed)) else body


def _nested(body: Body, anchor: _Placed, placed: list[_Placed]) -> Body | None:
    """Stands the object on the bottom of an open vessel, if it fits."""
    if KINDS[anchor.body.kind or 0] not in ("bowl", "pot") or anchor.body.axes[2, 2] < 0.99:
        return None
    shell_m = anchor.body.parts[0].vertices_m
    middle_m = shell_m[0]  # where its profile starts
    spread_m, height_m = np.hypot(*(shell_m - middle_m)[:, :2].T), np.ptp(shell_m[:, 2])
    foot_m, rim_m = spread_m[shell_m[:, 2] < middle_m[2] + 1e-6].max(), spread_m.max()
    radii_m, heights_m = np.hypot(*body.vertices_m[:, :2].T), body.vertices_m[:, 2]
    room_m = np.interp(heights_m, (0, height_m, height_m + 0.001), (foot_m, rim_m, 1))
    body = body.moved(SAME, middle_m + np.array([0, 0, 0.008]))
    fits = (radii_m < room_m).all() and _under(_footprint(body), placed) == [anchor]
    return body if fits else None


def arrange(rng: Rng, view_m: float) -> list[Body]:
    """Objects around the origin, for a camera that sees `view_m` from side to side there."""
    if rng.random() < 0.04:
        return []
    low, high = pick(rng, ((1, 3), (2, 4), (2, 5), (3, 7), (4, 9), (6, 12), (10, 20)))
    count, theme = int(rng.integers(low, high + 1)), pick(rng, _THEMES)
    scale = log_uniform(rng, 0.9, 1.35) * max(view_m / 1.15, 0.6) ** 0.5 * (0.9 if count > 9 else 1)
    facing, tidiness = rng.normal(0, pick(rng, (0.1, 0.6))), rng.random()
    scatter = pick(rng, (0.0, 0.1, 0.2, 0.4, 0.9))
    # Packed as on a shelf: squared up and touching, which leaves the least to tell objects apart by.
    packed = rng.random() < 0.2
    if packed:
        count, theme = min(count + 1, 8), pick(rng, (_BOXES, _BOXES, theme))
        facing, tidiness, scatter = rng.normal(0, 0.2), 0.9, 0.0
    placed: list[_Placed] = []
    for _ in range(count):
        name, way = pick(rng, theme), rng.random()
        anchor = pick(rng, placed) if placed and rng.random() > scatter else None
        lean = anchor is not None and way < 0.18 and name in ("box", "book")
        loose = draw_object(rng, name, scale, upright=lean)
        # Along the line of sight, one object hides most of another.
        angle = facing + pick(rng, (-1, -1, -1, 1, 0, 2)) * math.pi / 2
        if not packed and rng.random() < (0.7 if count > 6 else 0.25):
            angle = rng.uniform(0, 2 * math.pi)
        body = _leaning(rng, loose, anchor, placed, angle) if anchor and lean else None
        bears = body is None and name not in ("ball", "compound", "bottle")
        loose = loose.moved(turn(2, _heading(rng, facing, rng.random() < tidiness)))
        if anchor and body is None and way < 0.5:
            body = _nested(loose, anchor, placed) or _stacked(rng, loose, anchor, placed)
        if body is None and anchor:
            body = _beside(rng, loose, anchor, placed, angle)
        if body is None:
            spread_m = view_m * (0.33 if placed else 0.12)
            spot = rng.uniform(-spread_m, spread_m, 2).astype(np.float32)
            body = _beside(rng, loose, _Placed(loose, spot, spot, 0, 0, False), placed, angle)
        footprint = _footprint(body)
        center = (footprint.min(0) + footprint.max(0)) / 2
        bears = bears and (name in _BOXES or abs(body.axes[2, 2]) > 0.99)
        radius_m = float(np.hypot(*(footprint - center).T).max())
        placed.append(_Placed(body, footprint, center, radius_m, body.vertices_m[:, 2].max(), bears))
    middle = np.mean([other.center_m for other in placed], 0)
    return [other.body.moved(SAME, np.array([*-0.7 * middle, 0])) for other in placed]
