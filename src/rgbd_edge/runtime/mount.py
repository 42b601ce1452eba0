"""Where the camera sits on the robot."""

import math
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import ArrayLike

from rgbd_edge.core.errors import InputError
from rgbd_edge.core.files import read_text
from rgbd_edge.core.frame import Frame
from rgbd_edge.runtime.planes import MAX_PITCH_DEG, MAX_ROLL_DEG, Plane, find_floor

AUTO = "auto"  # in place of a pose: take it from the floor
ROBOT_FRAME = "base_link"
MAX_OFFSET_M = 20  # past this, the numbers are centimeters or millimeters

_BODY_FROM_OPTICAL = np.array([[0, 0, 1], [-1, 0, 0], [0, -1, 0]])
_MAX_FILE_BYTES = 2**20
_ROUNDING = 0.02  # a rotation typed with two decimals passes
_POSE = '"x y z roll pitch yaw" in meters and degrees, such as "0.1 0 0.3 0 15 0"'


@dataclass(frozen=True, eq=False)
class Mount:
    """The camera's fixed pose.

    Attributes:
        matrix: (4, 4), takes a point in the camera's optical frame to the robot's frame, in meters.
        frame_name: What the outputs call the robot's frame.
        path: The file that it was read from, if any.
    """

    matrix: np.ndarray
    frame_name: str = ROBOT_FRAME
    path: Path | None = None

    def __post_init__(self) -> None:
        matrix = np.array(self.matrix, np.float64)
        if matrix.shape != (4, 4) or not np.isfinite(matrix).all():
            raise InputError("A mount is a 4x4 matrix of finite numbers.")
        if not np.allclose(matrix[3], (0, 0, 0, 1)):
            raise InputError(
                "The mount's last row must be 0 0 0 1. If that is its last column, transpose it."
            )
        rotation = matrix[:3, :3]
        if np.abs(rotation @ rotation.T - np.eye(3)).max() > _ROUNDING or np.linalg.det(rotation) < 0:
            raise InputError("The mount's top left 3x3 scales or mirrors. It must be a rotation.")
        if np.abs(matrix[:3, 3]).max() > MAX_OFFSET_M:
            raise InputError(f"The mount is over {MAX_OFFSET_M} m from the robot. Give its offset in meters.")
        left, _, right = np.linalg.svd(rotation)
        matrix[:3, :3] = left @ right  # rounded entries would scale every distance
        object.__setattr__(self, "matrix", matrix)

    @classmethod
    def parse(cls, text: str | Path, frame_name: str = ROBOT_FRAME) -> "Mount":
        """From "x y z roll pitch yaw", or from the path of a text file with the 16 numbers of `matrix`.

        The pose is in meters and degrees, in ROS body axes: x forward, y left, z up. All zeros is a level
        camera that looks forward, and a positive pitch looks down. Angles so small that they may be radians
        need their unit at the end, "deg" or "rad".
        """
        words = (
            re.fullmatch(r"(?is)(.*?)\s*(deg(?:rees)?|rad(?:ians)?)?\s*", text)
            if isinstance(text, str)
            else None
        )
        pose = _numbers(words[1]) if words else None
        if words is None or pose is None:
            return cls._read(Path(text).expanduser(), frame_name)
        if len(pose) != 6 or not np.isfinite(pose).all():
            raise InputError(f"The mount {text!r} is not six finite numbers. Give {_POSE}.")
        if words[2] is None and _may_be_radians(pose[3:]):
            raise InputError(
                f'The angles of the mount {text!r} may be radians or degrees. Say which: "{text} rad" or '
                f'"{text} deg".'
            )
        in_radians = (words[2] or "").lower().startswith("rad")
        return cls._at(pose[:3], pose[3:] if in_radians else np.radians(pose[3:]), frame_name)

    @classmethod
    def from_floor(cls, frames: Frame | Iterable[Frame], frame_name: str = ROBOT_FRAME) -> "Mount":
        """The camera's height, roll and pitch over the lowest level surface in view: the floor, or a table.

        The robot's frame then lies on that surface, below the camera, with x ahead. Print the mount for a
        text that `parse` takes.

        Args:
            frames: One frame with depth and intrinsics, or several, of which the median is taken.
            frame_name: What the outputs call the robot's frame.
        """
        measured = [
            one for one in ([frames] if isinstance(frames, Frame) else frames) if one.depth is not None
        ]
        if not any(frame.intrinsics for frame in measured):
            raise InputError(f"Finding the floor needs depth and intrinsics. Give `mount` as {_POSE}.")
        floors = list(filter(None, map(find_floor, measured)))
        if 2 * len(floors) < len(measured):
            raise InputError(
                "No floor or table is in view, or too little. Point the camera at one, less than "
                f"{MAX_PITCH_DEG} degrees down and rolled by under {MAX_ROLL_DEG}, "
                f"or give `mount` as {_POSE}."
            )
        height_m, *angles_deg = np.median(
            [(one.distance_m, one.roll_deg, one.pitch_deg) for one in floors], axis=0
        )
        return cls._at((0, 0, height_m), np.radians([*angles_deg, 0]), frame_name)

    @classmethod
    def above(cls, floor: Plane) -> "Mount":
        return cls._at(
            (0, 0, floor.distance_m), np.radians([floor.roll_deg, floor.pitch_deg, 0]), ROBOT_FRAME
        )

    @classmethod
    def _at(cls, position_m: ArrayLike, angles_rad: ArrayLike, frame_name: str) -> "Mount":
        roll, pitch, yaw = (cv2.Rodrigues(turn)[0] for turn in np.diag(angles_rad))
        matrix = np.eye(4)
        matrix[:3, :3], matrix[:3, 3] = yaw @ pitch @ roll @ _BODY_FROM_OPTICAL, position_m
        return cls(matrix, frame_name)

    @classmethod
    def _read(cls, path: Path, frame_name: str) -> "Mount":
        if not os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises on text too long for a name)
            raise InputError(f"The mount {str(path)!r} is neither a file nor {_POSE}.")
        values = _numbers(re.sub(r"#.*", "", read_text(path, _MAX_FILE_BYTES)))
        if values is None or len(values) != 16:
            raise InputError(f"{path} is not a 4x4 matrix. Write four rows of four numbers, such as 0.25.")
        try:
            return cls(np.reshape(values, (4, 4)), frame_name, path)
        except InputError as error:
            raise InputError(f"{path}: {error}") from error

    @property
    def pose(self) -> str:
        """The text that `parse` takes, to a millimeter and a hundredth of a degree."""
        turn = self.matrix[:3, :3] @ _BODY_FROM_OPTICAL.T
        level = math.hypot(turn[0, 0], turn[1, 0])
        yaw = math.atan2(turn[1, 0], turn[0, 0]) if level > 1e-6 else 0  # straight down, roll is yaw
        rest = cv2.Rodrigues(np.array([0, 0, -yaw], float))[0] @ turn
        angles = math.atan2(-rest[1, 2], rest[1, 1]), math.atan2(-turn[2, 0], level), yaw
        values = self.matrix[:3, 3].round(3).tolist() + np.degrees(angles).round(2).tolist()
        return " ".join(f"{value + 0:g}" for value in values) + " deg" * _may_be_radians(values[3:])

    def __str__(self) -> str:
        return self.pose

    def apply(self, positions_m: np.ndarray) -> np.ndarray:
        """(n, 3) points in the optical frame, moved to the robot's. NaN stays NaN."""
        return (positions_m @ self.matrix[:3, :3].T + self.matrix[:3, 3]).astype(np.float32)


def _may_be_radians(angles: list[float]) -> bool:
    """URDF and tf use radians, where a camera's angles are small and not whole."""
    largest = max(map(abs, angles))
    turns = largest / (math.pi / 2)
    return any(angle % 1 for angle in angles) and (
        largest < 3.2 or (turns < 4.1 and abs(turns - round(turns)) < 0.01)
    )


def _numbers(text: str) -> list[float] | None:
    if "." not in text and re.search(r"\d,\d", text) and re.search(r"\d(;|[ \t]+-?\d)", text):
        raise InputError(
            f"The mount {text[:80]!r} has decimal commas. Write its numbers with points, as in 0.25."
        )
    try:
        return [float(word) for word in re.findall(r"[^\s,;\[\]]+", text)]
    except ValueError:
        return None
