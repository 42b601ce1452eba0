"""Puts a person together: build, clothes, pose, and what they wear besides."""

from dataclasses import dataclass

import numpy as np

from rgbd_edge.capture.simulation.chance import Rng, pick
from rgbd_edge.capture.simulation.geometry import SAME, Body, Part, circle, cushion, tube, vertex_normals
from rgbd_edge.capture.simulation.materials import Color, Material, fabric
from rgbd_edge.capture.simulation.objects import PERSON
from rgbd_edge.capture.simulation.people.clothes import BOTTOM, HAIR, TOP, Outfit, draw_outfit
from rgbd_edge.capture.simulation.people.poses import draw_pose
from rgbd_edge.capture.simulation.people.skeleton import (
    CHEST,
    PELVIS,
    SKULL,
    THIGHS,
    UPPER_ARMS,
    Build,
    draw_build,
    posed,
    template,
)

_SEAT_TO_PELVIS_M = 0.1


@dataclass(frozen=True, eq=False)
class Person:
    """Over the origin and facing negative y. What they stand, sit or lie on is at z = 0."""

    body: Body
    hands_m: np.ndarray  # the point between them


def draw_person(rng: Rng, pose: str, child: bool = False, color: Color | None = None) -> Person:
    """`pose` is one of POSES. With a `color`, they are dressed all in it."""
    build = draw_build(rng, child)
    long_hair = rng.random() < (0.08 if build.male else 0.7)
    outfit = draw_outfit(rng, build.male, long_hair, color)
    turns = draw_pose(rng, pose, build.joints_m)
    vertices_m, joints_m = posed(_dressed(rng, build, outfit), build.joints_m, turns)
    parts = [Part(outfit.material, vertices_m, template()["faces"], template()["uv"])]

    def wear(stuff: Material, bone: int, size_m: tuple[float, ...], center_m: tuple[float, ...]) -> None:
        lump = cushion(rng, stuff, np.multiply(size_m, rng.uniform(0.85, 1.15, 3)), center_m, 2.6, 0.04)
        parts.append(lump.moved(turns[bone] * build.scale**0.7, joints_m[bone]))

    if long_hair and rng.random() < 0.7:
        length_m = rng.uniform(0.22, 0.42)
        wear(outfit.stuffs[HAIR], SKULL, (0.2, 0.15, length_m), (0, 0.05, 0.13 - length_m / 2))
    elif long_hair:  # tied up
        wear(outfit.stuffs[HAIR], SKULL, (0.08, 0.1, pick(rng, (0.08, 0.2))), (0, 0.12, 0.05))
    if rng.random() < 0.08:  # a hat or a helmet
        wear(fabric(rng), SKULL, (0.19, 0.25, 0.12), (0, -0.025, 0.125))
    if rng.random() < 0.15:  # a hood or a scarf
        wear(outfit.stuffs[TOP], CHEST, (0.24, 0.2, 0.12), (0, 0.03, 0.29))
    seated = pose in ("sitting", "lounging")
    if not seated and pose != "lying" and rng.random() < 0.18:
        if rng.random() < 0.5:
            wear(fabric(rng), CHEST, (0.3, 0.18, 0.42), (0, 0.17, 0.03))
        else:
            wear(fabric(rng), PELVIS, (0.12, 0.32, 0.28), (pick(rng, (-0.24, 0.24)), 0.02, 0))
    if rng.random() < (0.08 if build.male else 0.28):
        parts.append(_skirt(rng, outfit.stuffs[pick(rng, (TOP, BOTTOM))], joints_m, turns, build.scale))
    lift_m = np.array([0, 0, _SEAT_TO_PELVIS_M * build.scale if seated else -vertices_m[:, 2].min()])
    hands_m = joints_m[np.add(UPPER_ARMS, 2)].mean(0) + lift_m
    return Person(Body.of(parts, PERSON).moved(SAME, lift_m), hands_m)


def _dressed(rng: Rng, build: Build, outfit: Outfit) -> np.ndarray:
    """The vertices at rest, moved out by the thickness, hang and folds of what covers them."""
    faces = template()["faces"]
    uv = np.zeros((len(build.vertices_m), 2))
    uv[faces] = template()["uv"]
    height, width = outfit.layers.shape
    layer = outfit.layers[(uv[:, 1] * height).astype(int), (uv[:, 0] % 1 * width).astype(int)]
    top_m, hair_m = pick(rng, (0.004, 0.01, 0.015, 0.028)), pick(rng, (0.005, 0.012, 0.018, 0.03))
    top_hang, bottom_hang = rng.uniform(0.3, 1.15, 2)
    thickness_m = np.array([0, hair_m, top_m, 0.005, 0.012, top_m / 2])[layer]
    hang = np.array([0, 0, top_hang, bottom_hang, 0, top_hang])[layer]
    folds = np.sin(build.vertices_m @ rng.normal(0, 35, (3, 4))).sum(1)
    thickness_m += folds * (layer > 0) * rng.uniform(0.001, 0.004)
    normals = vertex_normals(build.vertices_m.T, faces.T).T
    return build.vertices_m + build.drapes_m * hang[:, None] + normals * thickness_m[:, None]


def _skirt(rng: Rng, stuff: Material, joints_m: np.ndarray, turns: np.ndarray, scale: float) -> Part:
    """A skirt or the tails of a coat: rings that go around both legs, wherever those are."""
    hips_m, knees_m, ankles_m = (joints_m[np.add(THIGHS, step)] for step in range(3))
    length, flare_m = rng.uniform(0.55, 1.6), rng.uniform(0, 0.05)
    ways, rings = circle(16), []
    for share in np.linspace(length, 0, 4):
        legs_m = hips_m + (knees_m - hips_m) * min(share, 1) + (ankles_m - knees_m) * max(share - 1, 0)
        frame = turns[np.add(THIGHS, int(share > 1))].mean(0) if share else turns[PELVIS]
        outward = ways @ frame.T
        radii_m = (0.115 + flare_m * share) * scale * (1 + 0.08 * share * rng.standard_normal((16, 1)))
        rings.append(legs_m[(outward @ legs_m.T).argmax(1)] + outward * radii_m)
    rings.append((ways * (0.14, 0.1, 0) + (0, 0, 0.16)) @ turns[PELVIS].T * scale)
    return tube(stuff, np.array(rings))
