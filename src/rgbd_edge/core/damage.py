"""Frames as a failed or hampered sensor would deliver them."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from typing import Literal

import cv2
import numpy as np

from rgbd_edge.core.errors import InputError
from rgbd_edge.core.frame import Frame
from rgbd_edge.core.spec import ModelSpec

MAX_SHIFT_WIDTHS = 0.1
_PATCHES_ACROSS = (3, 12)
_NOISE_LEVELS = 4.0  # the standard deviation of a dark picture's noise, out of 255


@dataclass(frozen=True)
class Damage:
    """Each is from 0 (none) to 1. Equally seeded generators put each kind in the same place at any strength.

    Attributes:
        no_color: The share of the picture that is black, in patches.
        no_depth: The share of the depth map that is missing, in patches of its own.
        darkness: Color is scaled by (1 - darkness) squared, and gains noise.
        glare: The share of the picture that one light turns white. Its halo saturates more.
        misalignment: Depth slides against color and the labels, at 1 by a tenth of the frame's width.
    """

    no_color: float = 0.0
    no_depth: float = 0.0
    darkness: float = 0.0
    glare: float = 0.0
    misalignment: float = 0.0

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if not 0 <= value <= 1:
                raise InputError(f"The damage {name} must be from 0 to 1, not {value}.")

    def apply(self, frame: Frame, rng: np.random.Generator) -> Frame:
        """The damaged frame. The given one is not changed, and a sensor that it lacks stays None."""
        glare, dark, color_holes, shift, depth_holes = map(np.random.default_rng, rng.integers(2**63, size=5))
        color, depth = frame.color, frame.depth
        if color is not None:
            if self.darkness:
                color = _darken(color, self.darkness, dark)
            if self.glare:
                color = _dazzle(color, self.glare, glare)
            if self.no_color:
                color = color * _outside_patches(frame.size_px, self.no_color, color_holes)[..., None]
        if depth is not None:
            if self.misalignment:
                depth = _slide(depth, self.misalignment, shift)
            if self.no_depth:
                depth = np.where(_outside_patches(frame.size_px, self.no_depth, depth_holes), depth, 0)
        return replace(frame, color=color, depth=depth)


def random_damage(rng: np.random.Generator) -> Damage:
    """Any damage, from none to a sensor wholly out. About one draw in seven is clean."""
    no_color, no_depth = (
        float(rng.choice([0, rng.random(), 1], p=[0.5, 0.38, 0.12])) for _ in ("color", "depth")
    )
    darkness, glare, misalignment = (rng.random(3) * (rng.random(3) < 0.17)).tolist()
    return Damage(no_color, no_depth, darkness, glare, misalignment)


def _outside_patches(size_px: tuple[int, int], share: float, rng: np.random.Generator) -> np.ndarray:
    width, height = size_px
    if share == 1:
        return np.zeros((height, width), bool)
    across = int(rng.integers(*_PATCHES_ACROSS))
    coarse = rng.random((max(2, round(across * height / width)), across), np.float32)
    hills = cv2.resize(coarse, size_px, interpolation=cv2.INTER_CUBIC)
    return hills > np.quantile(hills[::4, ::4], share)


def _darken(color: np.ndarray, darkness: float, rng: np.random.Generator) -> np.ndarray:
    noise = rng.standard_normal(color.shape, np.float32) * (_NOISE_LEVELS * darkness)
    return (color * np.float32((1 - darkness) ** 2) + noise).round().clip(0, 255).astype(np.uint8)


def _dazzle(color: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
    if share == 1:
        return np.full_like(color, 255)
    y, x = (np.arange(side, dtype=np.float32) - np.float32(rng.random() * side) for side in color.shape[:2])
    squared_px = y[:, None] ** 2 + x**2 + 1
    light = np.minimum(np.quantile(squared_px[::4, ::4], share) / squared_px, 1) ** 2
    return cv2.add(color, cv2.merge([(255 * light).astype(np.uint8)] * 3))


def _slide(depth: np.ndarray, amount: float, rng: np.random.Generator) -> np.ndarray:
    height, width = depth.shape
    angle = rng.uniform(0, 2 * np.pi)
    shift_px = np.round(amount * MAX_SHIFT_WIDTHS * width * np.array([np.cos(angle), np.sin(angle)]))
    return cv2.warpAffine(depth, np.c_[np.eye(2), shift_px], (width, height), flags=cv2.INTER_NEAREST)


def without_sensor(frame: Frame, sensor: Literal["color", "depth"]) -> Frame:
    """The frame with black color, or with all of its depth missing."""
    width, height = frame.size_px
    if sensor == "color":
        return replace(frame, color=np.zeros((height, width, 3), np.uint8))
    if sensor == "depth":
        return replace(frame, depth=np.zeros((height, width), np.float32))
    raise InputError(f"{sensor!r} is not a sensor. Choose color or depth.")


def with_sensors_out(frames: Iterable[Frame], spec: ModelSpec) -> Iterator[Frame]:
    """Each frame, and for a fused model also a copy of it without color or, in turn, without depth."""
    for index, frame in enumerate(frames):
        yield frame
        if spec.inputs == "both":
            sensor: Literal["color", "depth"] = "depth" if index % 2 else "color"
            yield replace(without_sensor(frame, sensor), name=f"{frame.name or index} without {sensor}")
