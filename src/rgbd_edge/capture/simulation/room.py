"""Everything that gets no label: the supporting surface, floor, walls, furniture and far clutter."""

import math
from dataclasses import replace

import numpy as np

from rgbd_edge.capture.simulation.chance import Rng, pick
from rgbd_edge.capture.simulation.geometry import Body, Part, cuboid, turn
from rgbd_edge.capture.simulation.materials import covering, pale_color, plain, printed


def _dark(rng: Rng) -> tuple[float, float, float]:
    level = rng.uniform(10, 70)
    return level, level, level * rng.uniform(0.9, 1.3)


def _chair(rng: Rng) -> list[Part]:
    cloth, frame = plain(rng, pick(rng, (_dark(rng), _dark(rng), None))), plain(rng, _dark(rng))
    parts = [
        cuboid(cloth, (0.46, 0.46, 0.07), (0, 0, 0.46)),
        cuboid(cloth, (0.44, 0.05, 0.36), (0, 0.23, 0.75)),
    ]
    if rng.random() < 0.4:
        return parts + [
            cuboid(frame, (0.03, 0.03, 0.44), (x, y, 0.22)) for x in (-0.2, 0.2) for y in (-0.2, 0.2)
        ]
    spoke = cuboid(frame, (0.62, 0.04, 0.035), (0, 0, 0.07))
    spokes = [replace(spoke, axes=turn(2, angle)) for angle in (0, 1.05, 2.1)]
    return [*parts, *spokes, cuboid(frame, (0.05, 0.05, 0.4), (0, 0, 0.25))]


def _cabinet(rng: Rng) -> list[Part]:
    width, depth, height = rng.uniform((0.45, 0.4, 0.45), (1.4, 0.7, 1.9))
    parts = [
        cuboid(
            covering(rng) if rng.random() < 0.5 else plain(rng), (width, depth, height), (0, 0, height / 2)
        )
    ]
    for level in np.arange(0.2, height - 0.1, 0.36)[: rng.integers(0, 4)]:
        front = pick(rng, (printed, plain))(rng, pick(rng, (_dark(rng), pale_color(rng))))
        size = (width * 0.9, 0.02, pick(rng, (0.03, 0.28)))
        parts.append(cuboid(front, size, (0, -depth / 2, level)))
    return parts


def _desk(rng: Rng) -> list[Part]:
    top, width = covering(rng), rng.uniform(0.8, 1.4)
    legs = [cuboid(top, (0.04, 0.55, 0.7), (side * width * 0.45, 0, 0.35)) for side in (-1, 1)]
    return [cuboid(top, (width, 0.65, 0.04), (0, 0, 0.72)), *legs]


def _clutter(rng: Rng) -> list[Part]:
    parts = []
    for _ in range(rng.integers(2, 5)):
        size = rng.uniform(0.05, 0.55, 3)
        skin = pick(rng, (printed, plain, plain))(rng, pick(rng, (_dark(rng), pale_color(rng))))
        part = cuboid(skin, tuple(size), (*rng.uniform(-0.3, 0.3, 2), size[2] / 2))
        parts.append(replace(part, axes=turn(2, rng.normal(0, 0.4))))
    return parts


def _wall(rng: Rng, floor_m: float) -> list[Part]:
    """In the plane y = 0, facing negative y."""
    paint = covering(rng) if rng.random() < 0.2 else plain(rng, pale_color(rng))
    parts = [cuboid(paint, (16, 0.02, 4), (0, 0.01, floor_m + 2))]
    for level in (floor_m + 0.04, rng.uniform(0, 0.3), rng.uniform(0.1, 0.7)):
        if rng.random() < 0.5:
            trim = plain(rng, pick(rng, (paint.color, pale_color(rng), None)))
            parts.append(cuboid(trim, (16, rng.uniform(0.02, 0.12), rng.uniform(0.02, 0.12)), (0, 0, level)))
    for _ in range(rng.integers(0, 4)):
        size = (rng.uniform(0.1, 0.9), 0.01, rng.uniform(0.1, 0.8))
        center = (rng.uniform(-2, 2), 0, size[2] / 2 + rng.uniform(0.1, 0.6))
        parts.append(cuboid(pick(rng, (printed, plain))(rng), size, center))
    return parts


def furnish(rng: Rng, objects: list[Body], camera_m: np.ndarray) -> list[Body]:
    """The room around the objects. The first body is the surface they stand on."""
    yaw = turn(2, rng.normal(0, pick(rng, (0.08, 0.3, 0.7))))
    points = np.concatenate([np.array([[-0.2, -0.2, 0], [0.2, 0.2, 0]]), *(b.hull_m @ yaw for b in objects)])
    low = points.min(0)[:2] - rng.uniform(0.02, (0.6, 0.7))
    high = points.max(0)[:2] + rng.uniform(0.02, (0.6, 1.3))
    on_floor = rng.random() < 0.15
    floor_m = 0 if on_floor else -rng.uniform(0.4, 0.85)
    groups = [[cuboid(covering(rng, floor=True), (18, 18, 0.02), (0, 0, floor_m - 0.01))]]
    if not on_floor:
        top, thickness = covering(rng), rng.uniform(0.02, 0.06)
        groups.insert(0, [cuboid(top, (*(high - low), thickness), (*(high + low) / 2, -thickness / 2))])
        corners = [(x, low[1] + 0.06, floor_m / 2 - 0.01) for x in (low[0] + 0.06, high[0] - 0.06)]
        groups.append([cuboid(top, (0.05, 0.05, -floor_m - 0.02), corner) for corner in corners])
    room = [Body.of(parts).moved(yaw, np.zeros(3)) for parts in groups]
    eye = camera_m @ yaw
    for angle, edge_m, eye_m in ((0, high[1], eye[1]), (1, -low[0], -eye[0]), (-1, high[0], eye[0])):
        if angle == 0 or rng.random() < 0.4:
            away_m = max(edge_m, eye_m + 0.2) + pick(rng, (0.06, rng.uniform(0.1, 1), rng.uniform(1, 3)))
            facing = yaw @ turn(2, angle * math.pi / 2)
            room.append(Body.of(_wall(rng, floor_m)).moved(facing, facing[:, 1] * away_m))
    for _ in range(rng.integers(0, 7)):
        build = pick(rng, (_chair, _chair, _cabinet, _desk) + (() if on_floor else (_clutter, _clutter)))
        piece = Body.of(build(rng)).resting(turn(2, rng.normal(0, 2 if build is _chair else 0.2)))
        reach = piece.hull_m.max(0)[:2] + rng.uniform(0, 0.7)
        y = rng.uniform(0.3, high[1] + 1)
        behind = (rng.uniform(low[0] - 0.5, high[0] + 0.5), high[1] + reach[1])
        spot = pick(rng, ((low[0] - reach[0], y), (high[0] + reach[0], y), behind))
        room.append(piece.moved(yaw, yaw @ np.array([*spot, floor_m])))
    return room
