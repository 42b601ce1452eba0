"""Where the camera sits on the robot."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from rgbd_edge.core.errors import InputError
from rgbd_edge.core.files import read_text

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
    """

    matrix: np.ndarray
    frame_name: str = ROBOT_FRAME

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
        camera that looks forward, and a positive pitch looks down.
        """
        pose = _numbers(text) if isinstance(text, str) else None
        if pose is None:
            return cls._read(Path(text).expanduser(), frame_name)
        if len(pose) != 6 or not np.isfinite(pose).all():
            raise InputError(f"The mount {text!r} is not six finite numbers. Give {_POSE}.")
        roll, pitch, yaw = (cv2.Rodrigues(turn)[0] for turn in np.diag(np.radians(pose[3:])))
        matrix = np.eye(4)
        matrix[:3, :3], matrix[:3, 3] = yaw @ pitch @ roll @ _BODY_FROM_OPTICAL, pose[:3]
        return cls(matrix, frame_name)

    @classmethod
    def _read(cls, path: Path, frame_name: str) -> "Mount":
        if not os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises on text too long for a name)
            raise InputError(f"The mount {str(path)!r} is neither a file nor {_POSE}.")
        values = _numbers(re.sub(r"#.*", "", read_text(path, _MAX_FILE_BYTES)))
        if values is None or len(values) != 16:
            raise InputError(f"{path} is not a 4x4 matrix. Write four rows of four numbers, such as 0.25.")
        try:
            return cls(np.reshape(values, (4, 4)), frame_name)
        except InputError as error:
            raise InputError(f"{path}: {error}") from error

    def apply(self, positions_m: np.ndarray) -> np.ndarray:
        """(n, 3) points in the optical frame, moved to the robot's. NaN stays NaN."""
        return (positions_m @ self.matrix[:3, :3].T + self.matrix[:3, 3]).astype(np.float32)


def _numbers(text: str) -> list[float] | None:
    try:
        return [float(word) for word in re.findall(r"[^\s,;\[\]]+", text)]
    except ValueError:
        return None
