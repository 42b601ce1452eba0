"""What fills a room besides furniture. Much of it has the size, outline or color of a person."""

import math
from dataclasses import replace

import numpy as np

from rgbd_edge.capture.simulation.chance import Rng, log_uniform, pick
from rgbd_edge.capture.simulation.furniture import Piece, Top
from rgbd_edge.capture.simulation.geometry import SAME, Part, copies, cuboid, cushion, lathe, rod, tube, turn
from rgbd_edge.capture.simulation.materials import (
    Material,
    busy,
    dark_color,
    fabric,
    hsv,
    pale_color,
    plain,
    printed,
    timber,
)
from rgbd_edge.capture.simulation.people.person import draw_person

_BLANK = Material((0, 0, 0), 0, tile_m=0)
_BOX = cuboid(_BLANK, (1, 1, 1), (0, 0, 0.5))
_JAR = lathe(_BLANK, (0.4, 0), (0.5, 0.6), (0.2, 0.85), (0.2, 1), (0, 1), around=6)
_CAN = lathe(_BLANK, (0.4, 0), (0.5, 1), (0, 1), around=8)
_LEAF = tube(
    _BLANK, np.array([[(w, 0, z), (0, w / 3, z), (-w, 0, z)] for w, z in ((0, 0), (0.25, 0.4), (0, 1))])
)


def _about_z(angles: np.ndarray) -> np.ndarray:
    cos, sin, zero = np.cos(angles), np.sin(angles), 0 * angles
    return np.array([[cos, -sin, zero], [sin, cos, zero], [zero, zero, zero + 1]]).transpose(2, 0, 1)


def odds_and_ends(rng: Rng, top: Top) -> list[Part]:
    """A row of books, or a scatter of boxes, jars and paper."""
    (width_m, depth_m), colors = top.size_m, busy(rng)
    if top.room_m < 0.45 and rng.random() < 0.5:
        count = int(width_m * rng.uniform(8, 22))
        sizes_m = rng.uniform((0.03, 0.15, 0.6 * top.room_m), (0.06, 0.2, 0.9 * top.room_m), (count, 3))
        spots_m = np.outer((np.arange(count) * 0.043 + rng.random()) % width_m - width_m / 2, (1, 0, 0))
        groups = [(_BOX, sizes_m, spots_m, np.zeros(count))]
    else:
        groups = []
        for shape in (_BOX, pick(rng, (_JAR, _CAN))):
            count = 1 + int(width_m * (depth_m + 0.3) * rng.uniform(0.5, 7))
            sizes_m = rng.uniform((0.06, 0.06, 0.03), (0.2, 0.18, 0.8 * top.room_m), (count, 3))
            if shape is _BOX:
                sizes_m[::2] *= (1.8, 1.6, 0.2)
            spots_m = rng.uniform(-0.45, 0.45, (count, 3)) * (width_m, depth_m, 0)
            groups.append((shape, sizes_m, spots_m, rng.normal(0, 0.5, count)))
    return [
        copies(
            replace(shape, material=colors, uv=shape.uv * log_uniform(rng, 0.02, 0.25)),
            _about_z(angles) * sizes_m[:, None],
            spots_m + top.center_m,
            rng.random((len(angles), 2)),
        )
        for shape, sizes_m, spots_m, angles in groups
    ]


def plant(rng: Rng) -> Piece:
    pot_m, height_m, spread_m, leaf_m = rng.uniform((0.1, 0.6, 0.08, 0.1), (0.22, 1.9, 0.25, 0.35))
    green = replace(
        plain(rng, hsv(rng.normal(0.25, 0.08), rng.uniform(0.3, 0.8), rng.uniform(0.15, 0.6))), contrast=0.4
    )
    count = int(rng.integers(30, 110))
    axes = _about_z(rng.uniform(0, 7, count)) @ np.array(
        [turn(0, tilt) for tilt in rng.uniform(0.2, 2.2, count)]
    )
    spots_m = np.c_[rng.normal(0, spread_m * 0.6, (count, 2)), rng.uniform(0.4, 1, count) * height_m]
    leaves = copies(replace(_LEAF, material=green), axes * leaf_m, spots_m, rng.random((count, 2)))
    pot = lathe(plain(rng), (0.7 * pot_m, 0), (pot_m, 1.8 * pot_m), (0, 1.7 * pot_m), around=12)
    return Piece([pot, rod(timber(rng), (0, 0, 0), (0, 0, height_m * 0.9), 0.015), leaves])


def lamp(rng: Rng) -> Piece:
    """On a pole, or with a round belly on a stand. Its shade may be a globe, which is much like a head."""
    stem, height_m, shade_m = timber(rng), rng.uniform(1.1, 1.8), rng.uniform(0.1, 0.24)
    paper = replace(plain(rng, pale_color(rng)), glow=pick(rng, (0, 0, rng.uniform(1, 2.5))))
    shade = lathe(paper, (shade_m, 0), (shade_m * rng.uniform(0.4, 1), 0.26), (0, 0.26), around=12)
    if rng.random() < 0.25:
        shade = lathe(paper, (0, 0), (0, 1.6 * shade_m), bulge=1, around=12)
    parts = [rod(stem, (0, 0, 0), (0, 0, height_m), 0.015), shade.moved(SAME, (0, 0, height_m - 0.1))]
    if height_m < 1.45:
        parts.append(cuboid(stem, (0.45, 0.4, 0.62), (0, 0, 0.31)))
        parts.append(
            lathe(plain(rng), (0.06, 0.62), (0.03, height_m - 0.15), bulge=rng.uniform(0.1, 0.4), around=12)
        )
    else:
        parts.append(lathe(stem, (0.15, 0), (0, 0.05), around=12))
    return Piece(parts)


def _coat(rng: Rng, hook_m: tuple[float, float, float], yaw: float) -> list[Part]:
    cloth, (width_m, length_m) = fabric(rng), rng.uniform((0.28, 0.55), (0.5, 1.15))
    trunk = cushion(rng, cloth, (width_m, 0.16, length_m), (0, 0, -length_m / 2), 3.5, 0.07)
    taper = np.interp(trunk.vertices_m[:, 2:], (-0.4, 0), (1, rng.uniform(0.3, 1)))
    parts = [replace(trunk, vertices_m=trunk.vertices_m * (taper * (1, 1, 0) + (0, 0, 1)))]
    for side in (-1, 1) if rng.random() < 0.6 else ():
        parts.append(cushion(rng, cloth, (0.11, 0.1, 0.6), (side * width_m * 0.48, -0.02, -0.42), 3, 0.08))
    return [part.moved(turn(2, yaw), hook_m) for part in parts]


def coats(rng: Rng) -> Piece:
    """On a stand, or along a rail."""
    pole, height_m, count = timber(rng), rng.uniform(1.35, 1.85), int(rng.integers(1, 5))
    parts = [rod(pole, (0, 0.1, 0), (0, 0.1, height_m + 0.05), 0.018)]
    gap_m = pick(rng, (0.08, 0.25, 0.4))
    for x in ((np.arange(count) - (count - 1) / 2) * gap_m).tolist():
        parts += _coat(rng, (x, rng.normal(0, 0.04), height_m), rng.normal(0, 0.6))
    return Piece(parts)


def heap(rng: Rng) -> Piece:
    """Bags, cartons, laundry and soft toys, one on another."""
    parts, level_m, size_m = [], 0.0, rng.uniform((0.3, 0.25, 0.25), (0.8, 0.6, 0.7))
    for _ in range(rng.integers(1, 5)):
        center_m = (*rng.normal(0, 0.07, 2), level_m + size_m[2] / 2)
        if rng.random() < 0.35:
            part = cuboid(pick(rng, (timber, busy, plain))(rng), size_m, center_m)
        else:
            part = cushion(rng, fabric(rng), size_m, center_m, rng.uniform(2, 4), rng.uniform(0.02, 0.13))
        parts.append(part.moved(turn(2, rng.normal(0, 0.5))))
        level_m, size_m = level_m + 0.8 * size_m[2], size_m * rng.uniform(0.5, 1, 3)
    return Piece(parts)


def apparatus(rng: Rng) -> Piece:
    """Poles, wheels and housings at any angle, as of tripods, fans, bicycles and machines."""
    height_m, stuffs = rng.uniform(0.6, 1.7), (plain(rng, dark_color(rng)), timber(rng), plain(rng))
    hub_m = np.array([0, 0, height_m * rng.uniform(0.4, 0.9)])
    radius_m = log_uniform(rng, 0.012, 0.05)
    parts = [rod(stuffs[0], (*rng.normal(0, 0.2, 2), 0), hub_m, radius_m) for _ in range(rng.integers(2, 5))]
    for _ in range(rng.integers(1, 5)):
        end_m = hub_m + rng.normal((0, 0, 0.15), 0.2)
        housing = cushion(rng, pick(rng, stuffs), rng.uniform(0.06, 0.4, 3), end_m, pick(rng, (2, 8)), 0)
        parts += [rod(pick(rng, stuffs), hub_m, end_m, radius_m), housing]
    return Piece(parts)


def vessel(rng: Rng) -> Piece:
    """A bin, a tall vase, a gas bottle or a water cooler."""
    levels_m = np.linspace(0, rng.uniform(0.5, 1.5), rng.integers(2, 5)).tolist()
    profile = [(rng.uniform(0.06, 0.24), level) for level in levels_m]
    return Piece([lathe(timber(rng), *profile, (0, levels_m[-1]), bulge=rng.uniform(0, 0.3), around=12)])


def jumble(rng: Rng) -> Piece:
    """Lumps and sticks of no known kind. A real room holds far more shapes than the list above."""
    stuffs = [pick(rng, (fabric, fabric, timber, busy, plain))(rng) for _ in range(rng.integers(1, 4))]
    spread_m, height_m, most_m = rng.uniform((0.05, 0.4, 0.2), (0.3, 1.8, 0.6))
    parts, last_m = [], np.zeros(3)
    for level_m in np.linspace(0.15, height_m, rng.integers(3, 10)):
        spot_m, stuff = np.append(rng.normal(0, spread_m, 2), level_m), pick(rng, stuffs)
        size_m, pose = rng.uniform(0.06, most_m, 3), turn(2, rng.uniform(0, 7)) @ turn(0, rng.normal(0, 0.6))
        lump = cushion(rng, stuff, size_m, (0, 0, 0), pick(rng, (2, 3, 9)), rng.uniform(0, 0.15))
        parts += [rod(stuff, last_m, spot_m, log_uniform(rng, 0.01, 0.08)), lump.moved(pose, spot_m)]
        last_m = spot_m
    return Piece(parts)


def drapes(rng: Rng) -> Piece:
    """A curtain that hangs free, as before a shower."""
    return Piece([_curtain(rng, fabric(rng), 0, rng.uniform(1.5, 2.5))])


def thrown_cloth(rng: Rng, spot_m: tuple[float, float, float]) -> Part:
    """A jacket over the back of a seat at `spot_m`, or a bag on it."""
    size_m = rng.uniform((0.25, 0.15, 0.25), (0.55, 0.35, 0.65))
    return cushion(rng, fabric(rng), size_m, np.add(spot_m, (0, rng.uniform(0, 0.25), 0.2)), 2.8, 0.1)


# What follows hangs on a wall in the plane y = 0.


def picture(rng: Rng) -> list[Part]:
    """A painting, a notice, a screen, or a poster of a person, which is no person."""
    width_m, height_m = log_uniform(rng, 0.2, 1.4), log_uniform(rng, 0.25, 1)
    screen = replace(plain(rng, dark_color(rng)), echo=rng.random())
    face = pick(rng, (busy(rng), busy(rng), busy(rng), printed(rng), screen))
    parts = [
        cuboid(timber(rng), (width_m + 0.06, 0.04, height_m + 0.06)),
        cuboid(face, (width_m, 0.044, height_m)),
    ]
    if rng.random() < 0.04 and width_m > 0.5 * height_m:
        squash = np.diag([height_m / 2, 0.004, height_m / 2])
        figure = draw_person(rng, "standing").body.parts
        parts += [part.moved(squash, (0, -0.024, -0.45 * height_m)) for part in figure]
    level_m = rng.uniform(1.1, 2)
    return [part.moved(SAME, (0, 0, level_m)) for part in parts]


def _curtain(rng: Rng, cloth: Material, x_m: float, top_m: float) -> Part:
    width_m, bottom_m = rng.uniform(0.25, 0.9), pick(rng, (0.05, 0.7))
    across = np.linspace(-0.5, 0.5, 15)
    front = np.c_[across, -0.12 + 0.04 * (-1) ** np.arange(15) * rng.random(15), 0 * across]
    outline = np.concatenate([front, [(0.5, 0, 0), (-0.5, 0, 0)]])
    waists = (1, rng.uniform(0.4, 1), 1)
    levels_m = (bottom_m, 1.1, top_m)
    rings = [
        outline * (width_m * waist, 1, 1) + (x_m, 0, z) for waist, z in zip(waists, levels_m, strict=True)
    ]
    return tube(cloth, np.array(rings))


def window(rng: Rng) -> list[Part]:
    width_m, sill_m, top_m = rng.uniform((0.6, 0.4, 1.9), (2.2, 1.1, 2.5))
    view = pick(rng, (busy(rng, 2), plain(rng, pale_color(rng))))
    daylight = replace(view, glow=log_uniform(rng, 0.8, 5), echo=pick(rng, (0, 0.3, 1)))
    frame, middle_m = timber(rng), (sill_m + top_m) / 2
    parts = [cuboid(daylight, (width_m, 0.03, top_m - sill_m), (0, 0, middle_m))]
    for x in np.linspace(-width_m / 2, width_m / 2, rng.integers(2, 5)):
        parts.append(cuboid(frame, (0.05, 0.08, top_m - sill_m), (x, 0, middle_m)))
    for z in np.linspace(sill_m, top_m, pick(rng, (2, 3, 4, 14))):
        parts.append(cuboid(frame, (width_m, 0.085, 0.04), (0, 0, z)))
    if rng.random() < 0.55:
        cloth = fabric(rng)
        parts += [_curtain(rng, cloth, side * width_m / 2, top_m + 0.1) for side in (-1, 1)]
    return parts


def door(rng: Rng) -> list[Part]:
    wood = timber(rng)
    leaf = cuboid(pick(rng, (wood, timber(rng))), (0.82, 0.04, 2), (0.41, 0, 1))
    parts = [cuboid(wood, (0.09, 0.08, 2.05), (x, 0, 1.025)) for x in (-0.045, 0.865)]
    parts.append(cuboid(wood, (1, 0.08, 0.09), (0.41, 0, 2.05)))
    if rng.random() < 0.4:
        beyond = replace(busy(rng, 3), glow=log_uniform(rng, 0.1, 1), echo=pick(rng, (0, 1)))
        return [*parts, replace(leaf, material=beyond), leaf.moved(turn(2, -rng.uniform(0.3, math.pi / 2)))]
    parts += [leaf, cuboid(plain(rng), (0.12, 0.14, 0.03), (0.72, 0, 1.02))]
    return parts + (_coat(rng, (0.4, -0.1, 1.75), 0) if rng.random() < 0.25 else [])


def hooks(rng: Rng) -> list[Part]:
    level_m = rng.uniform(1.2, 1.8)
    return [part for n in range(rng.integers(1, 4)) for part in _coat(rng, (0.35 * n, -0.08, level_m), 0)]


def wall_shelf(rng: Rng) -> list[Part]:
    """An open board, or a cupboard."""
    width_m, level_m = rng.uniform((0.5, 1.3), (2, 1.8))
    if rng.random() < 0.4:
        return [cuboid(timber(rng), (width_m, 0.66, 0.7), (0, 0, level_m + 0.35))]
    board = cuboid(timber(rng), (width_m, 0.5, 0.03), (0, 0, level_m - 0.015))
    return [board, *odds_and_ends(rng, Top((0, -0.13, level_m), (width_m, 0.1), 0.35))]
