"""How people hold themselves. A limb is given by where its two bones point: (outward, forward, up)."""

import math

import numpy as np

from rgbd_edge.capture.simulation.chance import Rng, pick
from rgbd_edge.capture.simulation.geometry import swing, turn
from rgbd_edge.capture.simulation.people.skeleton import (
    BONES,
    CHEST,
    NECK,
    PELVIS,
    SKULL,
    THIGHS,
    UPPER_ARMS,
    WAIST,
)

Limb = tuple[tuple[float, float, float], tuple[float, float, float]]

_ARMS: dict[str, Limb] = {
    "hanging": ((0.16, -0.05, -1), (0.08, 0.25, -1)),
    "pocket": ((0.3, -0.25, -1), (-0.25, 0.5, -1)),
    "folded": ((0.12, 0.35, -1), (-1, 0.45, 0.15)),
    "hip": ((0.7, -0.3, -0.8), (-0.7, 0.3, -0.7)),
    "behind": ((0.15, -0.4, -1), (-0.7, -0.25, -0.7)),
    "holding": ((0.15, 0.15, -1), (-0.3, 1, 0.15)),
    "lap": ((0.15, 0.2, -1), (-0.3, 1, -0.45)),
    "desk": ((0.3, 0.6, -0.8), (-0.35, 1, 0.15)),
    "face": ((0.2, 0.6, -0.7), (-0.4, 0.1, 1)),
    "forward": ((0.2, 1, -0.1), (0, 1, 0.2)),
    "aside": ((1, 0.2, -0.35), (1, 0.4, -0.1)),
    "waving": ((1, 0.3, -0.1), (0.2, 0.2, 1)),
    "up": ((0.4, 0.4, 1), (0, 0.2, 1)),
}
_IDLE = (
    *["hanging"] * 6,
    "pocket",
    "pocket",
    "folded",
    "folded",
    "hip",
    "behind",
    "holding",
    "holding",
    "face",
)
_REACHING = ("forward", "forward", "aside", "aside", "waving", "up", "desk")
_RESTING = ("lap", "lap", "lap", "desk", "desk", "holding", "folded", "face", "hanging", "aside")
_STRAIGHT: Limb = ((0.06, 0.03, -1), (0.03, -0.06, -1))
_SEATED: tuple[Limb, ...] = (
    ((0.2, 1, -0.08), (0, 0, -1)),
    ((0.05, 1, -0.1), (0, -0.35, -1)),
    ((0.25, 1, -0.15), (-0.1, 0.7, -1)),
    ((-0.2, 1, 0.15), (-0.2, 0.4, -1)),
)
_CROUCHED: tuple[Limb, ...] = (
    ((0.35, 1, 0.1), (-0.1, -0.75, -0.75)),
    ((0.15, 0.3, -1), (0, -1, 0)),
    ((0.15, 1, -0.55), (0, -1, -0.05)),
)
_ON_THE_FLOOR: tuple[Limb, ...] = (
    ((0.75, 0.8, 0.1), (-1, -0.15, -0.15)),
    ((0.15, 1, 0), (0.1, 1, -0.05)),
    ((0.2, 0.8, 0.7), (0, 0.6, -0.8)),
)

# For each pose: the choices of legs and of arms, and the range of the forward lean in radians.
_POSES: dict[str, tuple[tuple[Limb, ...], tuple[str, ...], tuple[float, float]]] = {
    "standing": ((_STRAIGHT,), _IDLE, (-0.06, 0.15)),
    "walking": ((_STRAIGHT,), ("hanging",) * 12 + _IDLE, (0, 0.18)),
    "reaching": ((_STRAIGHT,), _REACHING, (-0.05, 0.4)),
    "carrying": ((_STRAIGHT,), ("holding",), (-0.08, 0.1)),
    "bending": ((((0.08, 0.25, -1), (0, -0.1, -1)),), ("desk", "forward", "lap"), (0.4, 1.3)),
    "sitting": (_SEATED, _RESTING, (-0.2, 0.55)),
    "lounging": (_SEATED, _RESTING, (-0.45, 0.15)),
    "crouching": (_CROUCHED, _RESTING, (0.15, 0.9)),
    "sitting on the floor": (_ON_THE_FLOOR, _RESTING, (-0.15, 0.5)),
    "lying": ((_STRAIGHT, _STRAIGHT, ((0.1, 0.6, -1), (0, -0.6, -1))), _IDLE + _REACHING[2:], (-0.05, 0.2)),
}
POSES = tuple(_POSES)


def _stride(phase: float, reach: float) -> Limb:
    hip = reach * math.sin(phase) + 0.08
    shin = hip - 0.12 - 2 * reach * max(math.cos(phase + 0.6), 0) ** 2
    return (0.03, math.sin(hip), -math.cos(hip)), (0, math.sin(shin), -math.cos(shin))


def draw_pose(rng: Rng, name: str, joints_m: np.ndarray) -> np.ndarray:
    """The rotation (bones, 3, 3) of each bone from rest."""
    leg_choices, arm_choices, leans = _POSES[name]
    lean, twist, tilt = rng.uniform(*leans), rng.normal(0, 0.15), rng.normal(0, 0.05)
    turns = np.empty((len(BONES), 3, 3))
    for bone, share in ((PELVIS, 0.45), (WAIST, 0.8), (CHEST, 1.15)):
        turns[bone] = turn(2, twist * share) @ turn(1, tilt * share) @ turn(0, lean * share)
    gaze, nod = rng.normal(0, 0.4), rng.normal(0.12 - 0.35 * lean, 0.2)
    for bone, share in ((NECK, 0.5), (SKULL, 1)):
        turns[bone] = turns[CHEST] @ turn(2, gaze * share) @ turn(0, nod * share)

    def point(first: int, limb: Limb, side: int, frame: np.ndarray, looseness: float) -> None:
        parent = frame
        for bone, way in zip((first, first + 1), limb, strict=True):
            goal = frame @ ((np.array(way) + rng.normal(0, looseness, 3)) * (side, -1, 1))
            turns[bone] = parent = swing(parent @ (joints_m[bone + 1] - joints_m[bone]), goal) @ parent
        turns[first + 2] = parent

    phase, reach = rng.uniform(0, 2 * math.pi), rng.uniform(0.2, 0.5)
    walks = name == "walking" or (name == "carrying" and rng.random() < 0.6)
    leg, arm = pick(rng, leg_choices), pick(rng, arm_choices)
    for side, thigh, upper_arm in zip((1, -1), THIGHS, UPPER_ARMS, strict=True):
        phase += math.pi
        point(thigh, _stride(phase, reach) if walks else leg, side, np.eye(3), 0.05)
        sway = turn(0, reach * math.sin(phase) if walks and arm == "hanging" else 0)
        point(upper_arm, _ARMS[arm], side, turns[CHEST] @ sway, 0.25 if arm in _REACHING else 0.08)
        if rng.random() < 0.3 and name != "sitting on the floor":
            leg = pick(rng, leg_choices)
        if rng.random() < 0.45 and arm != "folded" and name != "carrying":
            arm = pick(rng, _IDLE if name == "reaching" else arm_choices)
    if name == "lying":
        return turn(0, -math.pi / 2) @ turn(2, pick(rng, (0, 0, 1.4, -1.4, math.pi))) @ turns
    return turns
