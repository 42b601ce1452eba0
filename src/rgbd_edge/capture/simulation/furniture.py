"""Furniture. Each piece stands on the origin and faces negative y."""

import math
from dataclasses import dataclass, field

import numpy as np

from rgbd_edge.capture.simulation.chance import Rng, pick
from rgbd_edge.capture.simulation.geometry import SAME, Part, cuboid, cushion, lathe, rod, turn
from rgbd_edge.capture.simulation.materials import busy, dark_color, fabric, plain, timber


@dataclass(frozen=True)
class Seat:
    spot_m: tuple[float, float, float]
    pose: str


@dataclass(frozen=True)
class Top:
    """A level rectangle that things can stand on, with `room_m` free above it."""

    center_m: tuple[float, float, float]
    size_m: tuple[float, float]
    room_m: float = 0.5


@dataclass(frozen=True, eq=False)
class Piece:
    parts: list[Part]
    seats: list[Seat] = field(default_factory=list)
    tops: list[Top] = field(default_factory=list)


def _legs(rng: Rng, like: Part, width_m: float, depth_m: float, height_m: float) -> list[Part]:
    side_m = rng.uniform(0.02, 0.06)
    leg = cuboid(like.material, (side_m, side_m, height_m), (0, 0, height_m / 2))
    x_m, y_m = width_m / 2 - side_m, depth_m / 2 - side_m
    return [leg.moved(SAME, (x, y, 0)) for x in (-x_m, x_m) for y in (-y_m, y_m)]


def chair(rng: Rng) -> Piece:
    wood, level_m = timber(rng), rng.uniform(0.38, 0.48)
    width_m, back_m = rng.uniform((0.38, 0.32), (0.5, 0.6))
    seat = cuboid(wood, (width_m, 0.44, 0.04), (0, 0, level_m - 0.02))
    if rng.random() < 0.5:
        size_m = (width_m, 0.06, back_m * rng.uniform(0.5, 1))
        back = [
            cushion(rng, pick(rng, (wood, fabric(rng))), size_m, (0, 0, back_m - size_m[2] / 2), lumps=0.01)
        ]
        posts = 2
    else:
        rail_m = rng.uniform(0.04, 0.15)
        back, posts = (
            [cuboid(wood, (width_m, 0.025, rail_m), (0, 0, back_m - rail_m / 2))],
            int(rng.integers(2, 7)),
        )
    post = cuboid(wood, (0.028, 0.025, back_m), (0, 0, back_m / 2 - 0.02))
    back += [post.moved(SAME, (x * (width_m / 2 - 0.03), 0, 0)) for x in np.linspace(-1, 1, posts)]
    leaning = [part.moved(turn(0, -0.14), (0, 0.21, level_m)) for part in back]
    return Piece(
        [seat, *leaning, *_legs(rng, seat, width_m, 0.44, level_m)], [Seat((0, 0.04, level_m), "sitting")]
    )


def office_chair(rng: Rng) -> Piece:
    cloth, frame = fabric(rng, pick(rng, (dark_color(rng), None))), plain(rng, dark_color(rng))
    back_m, squareness = rng.uniform(0.35, 0.7), rng.uniform(2.4, 6)
    back = cushion(rng, cloth, (rng.uniform(0.38, 0.52), 0.1, back_m), (0, 0, back_m / 2), squareness, 0.015)
    parts = [
        cushion(rng, cloth, (0.5, 0.48, 0.1), (0, 0, 0.45), 4, 0.01),
        back.moved(turn(0, -rng.uniform(0, 0.25)), (0, 0.24, rng.uniform(0.48, 0.62))),
        rod(frame, (0, 0, 0.08), (0, 0, 0.42), 0.028),
        rod(frame, (0, 0.25, 0.42), (0, 0.3, 0.75), 0.025),
        *(rod(frame, (0, 0, 0.12), turn(2, 1.257 * n) @ (0.31, 0, 0.04), 0.022) for n in range(5)),
    ]
    for x in (-0.28, 0.28) if rng.random() < 0.6 else ():
        parts += [
            cuboid(frame, (0.06, 0.28, 0.035), (x, 0, 0.67)),
            rod(frame, (x, 0, 0.44), (x, 0.05, 0.66), 0.018),
        ]
    if back_m > 0.55 and rng.random() < 0.4:  # a headrest
        parts.append(cushion(rng, cloth, (0.27, 0.1, 0.18), (0, 0.33, 0.62 + back_m), 3))
    return Piece(parts, [Seat((0, 0.05, 0.49), "sitting")])


def _pillows(rng: Rng, width_m: float, y_m: float, z_m: float, most: int) -> list[Part]:
    pillows = []
    for _ in range(rng.integers(most + 1)):
        size_m = rng.uniform((0.3, 0.12, 0.28), (0.6, 0.22, 0.5))
        pose = turn(2, rng.normal(0, 0.35)) @ turn(0, -rng.uniform(0.2, 0.9)) @ turn(1, rng.normal(0, 0.3))
        pillow = cushion(rng, fabric(rng), size_m, squareness=rng.uniform(2.5, 5), lumps=0.05)
        pillows.append(pillow.moved(pose, (rng.uniform(-0.42, 0.42) * width_m, y_m, z_m + 0.16)))
    return pillows


def sofa(rng: Rng) -> Piece:
    """For one, two or three."""
    places, cloth, squareness = pick(rng, (1, 1, 2, 3, 3)), fabric(rng), rng.uniform(3, 10)
    place_m, arm_m, arm_height_m, back_m = rng.uniform((0.52, 0.1, 0.5, 0.35), (0.7, 0.3, 0.7, 0.68))
    width_m, lumps = places * place_m, rng.uniform(0.01, 0.05)
    parts = [cuboid(cloth, (width_m + arm_m, 0.8, 0.26), (0, 0, 0.17))]
    parts.append(
        cushion(rng, cloth, (width_m + arm_m, 0.18, 0.4 + back_m * 0.8), (0, 0.38, 0.24 + back_m * 0.4), 9)
    )
    for x in (-(width_m + arm_m) / 2, (width_m + arm_m) / 2):
        parts.append(cushion(rng, cloth, (arm_m, 0.86, arm_height_m), (x, 0, arm_height_m / 2), squareness))
    middles_m = ((np.arange(places) + 0.5) * place_m - width_m / 2).tolist()
    for x in middles_m:
        parts.append(cushion(rng, cloth, (place_m + 0.03, 0.7, 0.18), (x, -0.1, 0.36), squareness, lumps))
        back = cushion(rng, cloth, (place_m + 0.03, 0.22, back_m), (0, 0, back_m / 2), squareness, lumps)
        parts.append(back.moved(turn(0, -0.22), (x, 0.2, 0.4)))
    seats = [Seat((x, -0.1, 0.41), pick(rng, ("lounging", "sitting"))) for x in middles_m]
    return Piece(parts + _pillows(rng, width_m, 0.02, 0.44, places + 1), seats)


def bed(rng: Rng) -> Piece:
    width_m, level_m, head_m = rng.uniform((0.95, 0.4, 0.7), (1.9, 0.7, 1.4))
    parts = [
        cushion(rng, fabric(rng), (width_m, 2, level_m), (0, 0, level_m / 2), 12, 0.015),
        cuboid(timber(rng), (width_m, 0.06, head_m), (0, 1, head_m / 2)),
        *_pillows(rng, width_m * 0.8, 0.75, level_m - 0.03, 5),
    ]
    for _ in range(rng.integers(3)):  # bedding, and clothes thrown on it
        size_m, spot_m = rng.uniform((0.3, 0.3, 0.1), (width_m, 1.3, 0.3)), rng.normal(0, 0.2, 2)
        parts.append(cushion(rng, fabric(rng), size_m, (*spot_m, level_m), 2.5, 0.13))
    return Piece(
        parts, [pick(rng, (Seat((0, 0, level_m - 0.04), "lying"), Seat((0, -0.8, level_m), "sitting")))]
    )


def table(rng: Rng) -> Piece:
    wood, level_m = timber(rng), pick(rng, (0.74, 0.74, 0.74, rng.uniform(0.38, 0.95)))
    width_m, depth_m, thickness_m = rng.uniform((0.6, 0.55, 0.025), (2.2, 1.1, 0.09))
    if rng.random() < 0.2:
        rim_m, under_m = depth_m * 0.6, level_m - thickness_m
        profile = (0.25, 0), (0.04, 0.06), (0.04, under_m), (rim_m, under_m), (rim_m, level_m), (0, level_m)
        return Piece([lathe(wood, *profile)], tops=[Top((0, 0, level_m), (1.3 * rim_m, 1.3 * rim_m))])
    parts = [cuboid(wood, (width_m, depth_m, thickness_m), (0, 0, level_m - thickness_m / 2))]
    parts += _legs(rng, parts[0], width_m, depth_m, level_m - thickness_m)
    if rng.random() < 0.3:  # drawers
        parts.append(cuboid(wood, (0.4, depth_m * 0.9, level_m - 0.1), (width_m / 2 - 0.22, 0, level_m / 2)))
    if rng.random() < 0.3:  # a monitor
        screen, x = plain(rng, dark_color(rng)), rng.uniform(-0.3, 0.3) * width_m
        parts.append(
            cuboid(screen, rng.uniform((0.35, 0.03, 0.28), (0.7, 0.06, 0.4)), (x, 0.15, level_m + 0.3))
        )
        parts.append(cuboid(screen, (0.08, 0.04, 0.2), (x, 0.19, level_m + 0.1)))
    return Piece(parts, tops=[Top((0, 0, level_m), (width_m - 0.1, depth_m - 0.1))])


def cabinet(rng: Rng) -> Piece:
    """A dresser, a wardrobe, a fridge, or a counter with cupboards above."""
    wood, knob = timber(rng), plain(rng)
    width_m, depth_m = rng.uniform((0.45, 0.35), (2.2, 0.65))
    height_m = pick(rng, (0.9, rng.uniform(0.5, 1.3), rng.uniform(1.3, 2.1)))
    parts = [cuboid(wood, (width_m, depth_m, height_m), (0, 0, height_m / 2))]
    columns, rows = math.ceil(width_m / 0.6), pick(rng, (1, 1, 2, 3))
    front_m = (width_m / columns - 0.03, 0.03, height_m / rows - 0.05)
    front = cuboid(pick(rng, (wood, wood, wood, timber(rng), busy(rng))), front_m)
    handle = cuboid(knob, pick(rng, ((0.12, 0.08, 0.02), (0.02, 0.08, 0.15))))
    for column, row in np.ndindex(columns, rows):
        spot_m = (((column + 0.5) / columns - 0.5) * width_m, -depth_m / 2, (row + 0.5) * height_m / rows)
        parts += [front.moved(SAME, spot_m), handle.moved(SAME, spot_m)]
    if height_m == 0.9:
        parts.append(cuboid(timber(rng), (width_m + 0.03, depth_m + 0.05, 0.04), (0, 0, 0.881)))
    return Piece(parts, tops=[Top((0, 0, height_m + 0.001), (width_m - 0.1, depth_m - 0.1))])


def shelves(rng: Rng) -> Piece:
    wood, (width_m, depth_m, gap_m) = timber(rng), rng.uniform((0.6, 0.25, 0.28), (2, 0.45, 0.48))
    levels_m = np.arange(0.06, rng.uniform(0.9, 2.4), gap_m).tolist()
    height_m = levels_m[-1]
    board = cuboid(wood, (width_m, depth_m, 0.025))
    side = cuboid(wood, (0.025, pick(rng, (depth_m, depth_m, 0.03)), height_m), (0, 0, height_m / 2))
    parts = [board.moved(SAME, (0, 0, level - 0.0125)) for level in levels_m]
    parts += [side.moved(SAME, (x * width_m, 0, 0)) for x in np.linspace(-0.5, 0.5, rng.integers(2, 5))]
    if rng.random() < 0.6:
        parts.append(cuboid(wood, (width_m, 0.01, height_m), (0, depth_m / 2, height_m / 2)))
    size_m = (width_m - 0.1, depth_m - 0.15)
    return Piece(parts, tops=[Top((0, 0, level), size_m, gap_m - 0.04) for level in levels_m])


def partition(rng: Rng) -> Piece:
    """A pillar, an open door, a stretch of wall or a low screen."""
    paint = timber(rng)
    if rng.random() < 0.2:
        radius_m = rng.uniform(0.08, 0.25)
        return Piece([lathe(paint, (radius_m, 0), (radius_m, 4), around=12)])
    size_m = pick(
        rng, ((0.35, 0.35, 4), (0.85, 0.05, 2.05), (1.2, 0.14, 4), (1.4, 0.08, rng.uniform(1, 1.5)))
    )
    return Piece([cuboid(paint, size_m, (0, 0, size_m[2] / 2))])
