"""The families of objects, each drawn at life size and in one of the poses it rests in."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from rgbd_edge.capture.simulation.chance import Rng, log_uniform, pick
from rgbd_edge.capture.simulation.geometry import Body, Part, cuboid, turn
from rgbd_edge.capture.simulation.materials import Material, pale_color, plain, printed

QUARTER = math.pi / 2


def _lathe(material: Material, *profile: tuple[float, float], bulge: float = 0.0) -> Part:
    return Part(material, np.zeros(3), profile=profile, bulge=bulge)


def _finish(rng: Rng, print_share: float) -> Material:
    return printed(rng) if rng.random() < print_share else plain(rng)


def _box(rng: Rng) -> list[Part]:
    height = rng.uniform(0.15, 0.31) if rng.random() < 0.65 else rng.uniform(0.07, 0.17)
    width = height * rng.uniform(0.45, 0.95)
    thickness = rng.uniform(0.025, 0.085) if rng.random() < 0.85 else width * rng.uniform(0.5, 1)
    return [cuboid(_finish(rng, 0.88), (width, thickness, height))]


def _book(rng: Rng) -> list[Part]:
    width, thickness, height = rng.uniform((0.11, 0.014, 0.17), (0.2, 0.05, 0.28))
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
        _lathe(label, (0, 0), (radius, 0), (radius, seam)),
        _lathe(lid, (rim, seam), (rim, height), (0, height)),
    ]


def _bottle(rng: Rng) -> list[Part]:
    radius, waist, shoulder, neck = rng.uniform((0.025, 0.08, 0.015, 0.011), (0.048, 0.2, 0.08, 0.022))
    glass, top = plain(rng), waist + shoulder
    cap = top + rng.uniform(0.015, 0.05)
    parts = [
        _lathe(printed(rng) if rng.random() < 0.8 else glass, (0, 0), (radius, 0), (radius, waist)),
        _lathe(glass, (radius, waist), (neck, top), bulge=0.3),
        _lathe(plain(rng), (neck, top), (neck, cap), (0, cap)),
    ]
    squeeze = np.diag([1, pick(rng, (1, 1, 0.6)), 1])
    return [replace(part, axes=squeeze) for part in parts]


def _vessel(rng: Rng, outside: Material, foot: float, rim: float, height: float, bulge: float) -> list[Part]:
    wall = rng.uniform(0.003, 0.007)
    inside = outside if not outside.palette and rng.random() < 0.7 else plain(rng, pale_color(rng))
    hollow = ((rim, height), (rim - wall, height), (foot - wall, wall), (0, wall))
    return [
        _lathe(outside, (0, 0), (foot, 0), (rim, height), bulge=bulge),
        _lathe(inside, *hollow, bulge=bulge),
    ]


def _handle(material: Material, reach: float, center_m: tuple[float, ...], axes: np.ndarray) -> Part:
    inner = reach - 0.008
    band = ((inner, -0.006), (reach, -0.006), (reach, 0.006), (inner, 0.006), (inner, -0.006))
    return Part(material, np.array(center_m), profile=band, halved=True, axes=axes)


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
            _lathe(outside, (rim, height - 0.008), (lip, height - 0.008), (lip, height), (rim, height))
        )
    for side in pick(rng, ((), (1, -1), (1, -1))):
        center = (side * (rim - 0.003), 0, height - 0.008)
        parts.append(_handle(outside, 0.028, center, np.diag([side, 1.0, 1])))
    return parts


def _blob(material: Material, radius: float, stretch: np.ndarray) -> Part:
    return replace(_lathe(material, (0, -radius), (0, radius), bulge=1), axes=np.diag(stretch))


def _ball(rng: Rng) -> list[Part]:
    stretch = np.array([1, 1, pick(rng, (1, rng.uniform(0.8, 1.6)))])
    return [_blob(_finish(rng, 0.3), log_uniform(rng, 0.028, 0.1), stretch)]


def _compound(rng: Rng) -> list[Part]:
    """Tools, toys and bags: lumps and bars that grow out of one another."""
    material, size = _finish(rng, 0.45), rng.uniform(0.035, 0.075)
    parts, center = [], np.zeros(3)
    for index in range(rng.integers(2, 5)):
        stretch = rng.uniform((0.9, 0.4, 0.35), (1.7, 1, 0.9))
        skin = material if rng.random() < 0.75 else plain(rng)
        part = _blob(skin, size, stretch) if rng.random() < 0.6 else cuboid(skin, tuple(stretch * size * 1.6))
        pose = turn(2, rng.uniform(0, 6.3)) @ turn(1, rng.normal(0, 0.7) if index else 0)
        parts.append(replace(part, axes=pose @ part.axes, center_m=center))
        center = center + pose[:, 0] * size * stretch[0] * 0.7
        size *= rng.uniform(0.65, 0.95)
    return parts


_UP, _FLAT, _SIDE, _OVER = np.eye(3), turn(0, -QUARTER), turn(1, QUARTER), turn(0, math.pi)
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
KINDS = tuple(_FAMILIES)


def draw_object(rng: Rng, name: str, scale: float, upright: bool = False) -> Body:
    """An object of the family `name`, at rest on the origin."""
    build, poses = _FAMILIES[name]
    body = Body.of(build(rng), KINDS.index(name))
    pose = _UP if upright else pick(rng, poses)
    if scale != 1:
        parts = [
            replace(
                part,
                center_m=part.center_m * scale,
                half_m=part.half_m * scale,
                profile=tuple((r * scale, z * scale) for r, z in part.profile),
            )
            for part in body.parts
        ]
        body = Body(tuple(parts), body.hull_m * scale, body.kind)
    return body.resting(pose)
