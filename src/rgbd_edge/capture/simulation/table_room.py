"""What surrounds objects that are seen from close by: their table, the floor, walls, furniture and people."""

import math

import numpy as np

from rgbd_edge.capture.simulation import decor, furniture
from rgbd_edge.capture.simulation.chance import Rng, pick
from rgbd_edge.capture.simulation.geometry import SAME, Body, Part, cuboid, turn
from rgbd_edge.capture.simulation.materials import covering, pale_color, plain, printed
from rgbd_edge.capture.simulation.people.person import draw_person

_NEIGHBORS = (furniture.chair, furniture.office_chair, furniture.cabinet, furniture.table)


def _wall(rng: Rng, floor_m: float) -> list[Part]:
    """In the plane y = 0, facing negative y."""
    paint = covering(rng) if rng.random() < 0.2 else plain(rng, pale_color(rng))
    parts = [cuboid(paint, (16, 0.02, 4), (0, 0.01, floor_m + 2))]
    for level in (floor_m + 0.04, rng.uniform(0, 0.3), rng.uniform(0.1, 0.7)):
        if rng.random() < 0.5:
            trim = plain(rng, pick(rng, (paint.color, pale_color(rng), None)))
            parts.append(cuboid(trim, (16, rng.uniform(0.02, 0.12), rng.uniform(0.02, 0.12)), (0, 0, level)))
    for _ in range(rng.integers(0, 4)):
        size = (rng.uniform(0.1, 0.9), rng.uniform(0.005, 0.015), rng.uniform(0.1, 0.8))
        center = (rng.uniform(-2, 2), 0, size[2] / 2 + rng.uniform(0.1, 0.6))
        parts.append(cuboid(pick(rng, (printed, plain))(rng), size, center))
    return parts


def surround(
    rng: Rng, objects: list[Body], camera_m: np.ndarray, visited: bool = False
) -> tuple[list[Body], float]:
    """The room around objects at z = 0, and its floor's z. The first body is what they stand on.

    Now and then a person is behind them, and always if the room is `visited`.
    """
    yaw = turn(2, rng.normal(0, pick(rng, (0.08, 0.3, 0.7))))
    least_m = np.array([[-0.2, -0.2, 0], [0.2, 0.2, 0]])
    points = np.concatenate([least_m, *(body.vertices_m @ yaw for body in objects)])
    low = points.min(0)[:2] - rng.uniform(0.02, (0.6, 0.7))
    high = points.max(0)[:2] + rng.uniform(0.02, (0.6, 1.3))
    on_floor = rng.random() < 0.15
    floor_m = 0 if on_floor else -rng.uniform(0.4, 0.85)
    room = [Body((cuboid(covering(rng, floor=True), (18, 18, 0.02), (0, 0, floor_m - 0.01)),), shell=True)]
    if not on_floor:
        wood, thickness = covering(rng), rng.uniform(0.02, 0.06)
        corners = [(x, low[1] + 0.06, floor_m / 2 - 0.01) for x in (low[0] + 0.06, high[0] - 0.06)]
        legs = [cuboid(wood, (0.05, 0.05, -floor_m - 0.02), corner) for corner in corners]
        top = cuboid(wood, (*(high - low), thickness), (*(high + low) / 2, -thickness / 2))
        room.insert(0, Body.of([top, *legs]))
    eye, visited = camera_m @ yaw, rng.random() < 0.1 or visited
    for angle, edge_m, eye_m in ((0, high[1], eye[1]), (1, -low[0], -eye[0]), (-1, high[0], eye[0])):
        if angle == 0 or rng.random() < 0.4:
            gap_m = pick(rng, (0.06, rng.uniform(0.1, 1), rng.uniform(1, 3))) + 0.6 * visited
            facing = turn(2, angle * math.pi / 2)
            wall = Body(tuple(_wall(rng, floor_m)), shell=True)
            room.append(wall.moved(facing, facing[:, 1] * (max(edge_m, eye_m + 0.2) + gap_m)))
    for _ in range(rng.integers(0, 7)):
        build = pick(rng, _NEIGHBORS + (() if on_floor else (decor.heap, decor.apparatus)))
        piece = Body.of(build(rng).parts).resting(
            turn(2, rng.normal(0, 2 if build in _NEIGHBORS[:2] else 0.2))
        )
        reach = piece.vertices_m.max(0)[:2] + rng.uniform(0, 0.7)
        y = rng.uniform(0.3, high[1] + 1)
        behind = (rng.uniform(low[0] - 0.5, high[0] + 0.5), high[1] + reach[1] + 0.5 * visited)
        spot = pick(rng, ((low[0] - reach[0], y), (high[0] + reach[0], y), behind))
        room.append(piece.moved(SAME, (*spot, floor_m)))
    if visited:
        person = draw_person(rng, pick(rng, ("standing", "reaching", "bending", "crouching"))).body
        room.append(person.moved(turn(2, rng.normal(0, 0.6)), (rng.normal(0, 0.3), high[1] + 0.2, floor_m)))
    return [body.moved(yaw) for body in room], floor_m
