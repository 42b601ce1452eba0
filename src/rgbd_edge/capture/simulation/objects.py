"""The families of objects, each drawn at life size and in one of the poses it rests in."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from rgbd_edge.capture.simulation.chance import Rng, log_uniform, pick
from rgbd_edge.capture.simulation.geometry import SAME, Body, Part, circle, cuboid, cushion, lathe, tube, turn
from rgbd_edge.capture.simulation.materials import (
    Material,
    dark_color,
    fabric,
    glass,
    pale_color,
    plain,
    printed,
)

QUARTER = math.pi / 2


def _finish(rng: Rng, print_share: float) -> Material:
    return printed(rng) if rng.random() < print_share else plain(rng)


def _box(rng: Rng) -> list[Part]:
    height = rng.uniform(0.15, 0.31) if rng.random() < 0.65 else rng.uniform(0.07, 0.17)
    width = height * rng.uniform(0.45, 0.95)
    thickness = rng.uniform(0.025, 0.085) if rng.random() < 0.85 else width * rng.uniform(0.5, 1)
    return [cuboid(_finish(rng, 0.88), (width, thickness, height))]


def _book(rng: Rng) -> list[Part]:
    width, thickness, height = rng.uniform((0.11, 0.014, 0.17), (0.2, 0.05, 0.28))
    if rng.random() < 0.25:  # a magazine, too flat for depth to show
        thickness = 0.005
    cover = _finish(rng, 0.8)
    pages = cuboid(plain(rng, pale_color(rng)), (width, thickness - 0.004, height + 0.001), (0.001, 0, 0))
    return [cuboid(cover, (width, thickness, height)), pages]


def _can(rng: Rng) -> list[Part]:
    tin = rng.random() < 0.3
    radius = rng.uniform(0.055, 0.11) if tin else rng.uniform(0.026, 0.055)
    height = rng.uniform(0.035, 0.11) if tin else rng.uniform(0.07, 0.24)
    label = _finish(rng, 0.85)
    lid, rim, seam = label if tin else plain(rng), radius * 1.03, height - rng.uniform(0.003, 0.02)
    return [
        lathe(label, (0, 0), (radius, 0), (radius, seam)),
        lathe(lid, (rim, seam), (rim, height), (0, height)),
    ]


def _bottle(rng: Rng) -> list[Part]:
    radius, waist, shoulder, neck = rng.uniform((0.025, 0.08, 0.015, 0.011), (0.048, 0.2, 0.08, 0.022))
    shell, top = plain(rng), waist + shoulder
    cap = top + rng.uniform(0.015, 0.05)
    parts = [
        lathe(printed(rng) if rng.random() < 0.8 else shell, (0, 0), (radius, 0), (radius, waist)),
        lathe(shell, (radius, waist), (neck, top), bulge=0.3),
        lathe(plain(rng), (neck, top), (neck, cap), (0, cap)),
    ]
    squeeze = np.diag([1, pick(rng, (1, 1, 0.6)), 1])
    return [part.moved(squeeze) for part in parts]


def _vessel(rng: Rng, outside: Material, foot: float, rim: float, height: float, bulge: float) -> list[Part]:
    wall = rng.uniform(0.003, 0.007)
    inside = outside if not outside.palette and rng.random() < 0.7 else plain(rng, pale_color(rng))
    hollow = ((rim, height), (rim - wall, height), (foot - wall, wall), (0, wall))
    return [
        lathe(outside, (0, 0), (foot, 0), (rim, height), bulge=bulge),
        lathe(inside, *hollow, bulge=bulge),
    ]


def _handle(material: Material, reach: float, center_m: tuple[float, ...], axes: np.ndarray) -> Part:
    section = circle(6)[:, [0, 2, 1]] * (0.005, 0, -0.007) + (reach - 0.004, 0, 0)
    rings = np.array([section @ turn(2, angle).T for angle in np.linspace(-QUARTER, QUARTER, 9)])
    return tube(material, rings).moved(axes, center_m)


def _mug(rng: Rng) -> list[Part]:
    rim, height = rng.uniform((0.034, 0.07), (0.05, 0.125))
    foot = rim * min(1, rng.uniform(0.65, 1.3))
    outside = printed(rng, pick(rng, (pale_color(rng), None))) if rng.random() < 0.5 else plain(rng)
    parts = _vessel(rng, outside, foot, rim, height, 0)
    if rng.random() < 0.8:
        center = ((rim + foot) / 2 - 0.003, 0, height / 2)
        parts.append(_handle(plain(rng, outside.color), height * 0.36, center, turn(0, QUARTER)))
    return parts


def _bowl(rng: Rng) -> list[Part]:
    rim = rng.uniform(0.055, 0.12)
    foot, height = rim * rng.uniform(0.4, 0.7), rim * rng.uniform(0.3, 1)
    return _vessel(rng, _finish(rng, 0.2), foot, rim, height, rng.uniform(0.2, 1))


def _pot(rng: Rng) -> list[Part]:
    rim, height = rng.uniform((0.07, 0.06), (0.12, 0.14))
    outside = _finish(rng, 0.12)
    parts = _vessel(rng, outside, rim * rng.uniform(0.78, 1), rim, height, rng.uniform(0, 0.4))
    if rng.random() < 0.6:
        lip = rim + rng.uniform(0.003, 0.01)
        parts.append(
            lathe(outside, (rim, height - 0.008), (lip, height - 0.008), (lip, height), (rim, height))
        )
    for side in pick(rng, ((), (1, -1), (1, -1))):
        center = (side * (rim - 0.003), 0, height - 0.008)
        parts.append(_handle(outside, 0.028, center, np.diag([side, side, 1.0])))
    return parts


def _blob(material: Material, radius: float, stretch: np.ndarray) -> Part:
    return lathe(material, (0, -radius), (0, radius), bulge=1).moved(np.diag(stretch))


def _ball(rng: Rng) -> list[Part]:
    stretch = np.array([1, 1, pick(rng, (1, rng.uniform(0.8, 1.6)))])
    return [_blob(_finish(rng, 0.3), log_uniform(rng, 0.028, 0.1), stretch)]


def _compound(rng: Rng) -> list[Part]:
    """Tools, toys and bags: lumps and bars that grow out of one another."""
    material, size = _finish(rng, 0.45), rng.uniform(0.035, 0.075)
    if rng.random() < 0.25:
        return [cushion(rng, pick(rng, (material, fabric(rng))), rng.uniform(0.06, 0.22, 3), lumps=0.07)]
    parts, center = [], np.zeros(3)
    for index in range(rng.integers(2, 5)):
        stretch = rng.uniform((0.9, 0.4, 0.35), (1.7, 1, 0.9))
        skin = material if rng.random() < 0.75 else plain(rng)
        part = _blob(skin, size, stretch) if rng.random() < 0.6 else cuboid(skin, stretch * size * 1.6)
        pose = turn(2, rng.uniform(0, 6.3)) @ turn(1, rng.normal(0, 0.7) if index else 0)
        parts.append(part.moved(pose, center))
        center = center + pose[:, 0] * size * stretch[0] * 0.7
        size *= rng.uniform(0.65, 0.95)
    return parts


_UP, _FLAT, _SIDE, _OVER = SAME, turn(0, -QUARTER), turn(1, QUARTER), turn(0, math.pi)
_FAMILIES: dict[str, tuple[Callable[[Rng], list[Part]], tuple[np.ndarray, ...]]] = {
    "box": (_box, (_UP, _UP, _SIDE, _SIDE, _FLAT, _FLAT)),
    "book": (_book, (_FLAT, _FLAT, _UP)),
    "can": (_can, (_UP,) * 5 + (_FLAT,)),
    "bottle": (_bottle, (_UP,) * 4 + (_FLAT,)),
    "mug": (_mug, (_UP,) * 5 + (_OVER, _FLAT)),
    "bowl": (_bowl, (_UP, _UP, _UP, _OVER)),
    "pot": (_pot, (_UP, _UP, _OVER)),
    "ball": (_ball, (_UP, _FLAT)),
    "compound": (_compound, (_UP, _UP, _SIDE)),
}
OBJECT_KINDS = tuple(_FAMILIES)
KINDS = (*OBJECT_KINDS, "person")
PERSON = KINDS.index("person")


def draw_object(rng: Rng, name: str, scale: float, upright: bool = False) -> Body:
    """An object of the family `name`, at rest on the origin."""
    build, poses = _FAMILIES[name]
    parts = [part.moved(SAME * scale) for part in build(rng)]
    # What a depth camera misses, so that only color shows it.
    if name in ("bottle", "mug", "bowl") and rng.random() < 0.05:
        clear = glass(rng)
        parts = [replace(part, material=clear) for part in parts]
    elif rng.random() < 0.02:
        black = replace(plain(rng, dark_color(rng)), echo=rng.uniform(0, 0.3))
        parts = [replace(part, material=black) for part in parts]
    return Body.of(parts, KINDS.index(name)).resting(_UP if upright else pick(rng, poses))
