"""The baked human body, and how its bones move it. It stands with z up and its left at positive x."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from rgbd_edge.capture.simulation.chance import Rng

BODY_FILE = Path(__file__).with_name("body.npz")  # from MakeHuman's CC0 data, by recipes/body.py
_LIMBS = ("upperarm", "lowerarm", "hand", "thigh", "calf", "foot")
BONES = (
    "pelvis",
    "spine_01",
    "spine_03",
    "neck_01",
    "head",
    *(f"{b}_{side}" for side in "lr" for b in _LIMBS),
)
PELVIS, WAIST, CHEST, NECK, SKULL = range(5)
UPPER_ARMS, THIGHS = (5, 11), (8, 14)  # left and right; each is followed by the two bones below it
_PARENTS = (0, 0, 1, 2, 3, 2, 5, 6, 0, 8, 9, 2, 11, 12, 0, 14, 15)

# The body's picture has four charts from top to bottom. The front is in the middle column of each.
HEAD, TRUNK, ARM, LEG = range(4)
CHART_ROWS = (0, 48, 120, 168, 256)


@dataclass(frozen=True, eq=False)
class Build:
    """One person's bare body at rest. `drapes_m` moves each vertex to where loose cloth would hang."""

    vertices_m: np.ndarray
    drapes_m: np.ndarray
    joints_m: np.ndarray
    scale: float  # against an adult of 1.7 m
    male: bool


@cache
def template() -> dict[str, np.ndarray]:
    """`shapes_m`, `drapes_m` and `joints_m` for each sex, age and weight; `weights`, `faces` and `uv`."""
    with np.load(BODY_FILE) as stored:
        return {name: stored[name].astype(int if name == "faces" else float) for name in stored}


def draw_build(rng: Rng, child: bool) -> Build:
    male = rng.random() < 0.55
    sex, weight = rng.uniform(0.7, 1) if male else rng.uniform(0, 0.3), rng.triangular(0.1, 0.6, 1.7)
    age = rng.uniform(-0.3, 0.4) if child else rng.uniform(0.85, 1)
    shares = np.einsum("i,j,k->ijk", (1 - sex, sex), (1 - age, age), (1 - weight, weight)).ravel()
    vertices_m, drapes_m, joints_m = (
        np.tensordot(shares, template()[name], 1) for name in ("shapes_m", "drapes_m", "joints_m")
    )
    stature_m = 1.2 + 0.8 * age if child else rng.normal(1.63 + 0.15 * sex, 0.07)
    head, belly = template()["weights"][:, [SKULL, WAIST]].T[..., None]
    vertices_m += (vertices_m - joints_m[SKULL]) * head * rng.normal(0.12 if child else 0.02, 0.03)
    vertices_m += (vertices_m - joints_m[WAIST]) * belly * (0.1, 0.3, 0) * max(weight - 0.8, 0)
    girth = rng.uniform(0.95, 1.12)
    stretch = np.array([girth, girth, 1]) * stature_m / np.ptp(vertices_m[:, 2])
    return Build(vertices_m * stretch, drapes_m * stretch, joints_m * stretch, stature_m / 1.7, male)


def posed(vertices_m: np.ndarray, joints_m: np.ndarray, turns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Vertices and joints once each bone has its rotation in `turns`. The pelvis is at the origin."""
    moved_m = np.zeros_like(joints_m)
    for bone, parent in enumerate(_PARENTS):
        moved_m[bone] = moved_m[parent] + turns[parent] @ (joints_m[bone] - joints_m[parent])
    shifts_m = moved_m - np.einsum("bij,bj->bi", turns, joints_m)
    weights = template()["weights"]
    blended = (weights @ turns.reshape(-1, 9)).reshape(-1, 3, 3)
    return np.einsum("vij,vj->vi", blended, vertices_m) + weights @ shifts_m, moved_m
