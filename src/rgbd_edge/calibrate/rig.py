"""Cameras with lenses, alone or in pairs."""

from dataclasses import dataclass, field, replace

import numpy as np

from rgbd_edge.core.errors import InputError
from rgbd_edge.core.frame import Intrinsics

_MAX_OFF_CENTER = 0.15  # of the image; real lenses are within a few percent


@dataclass(frozen=True, eq=False)
class Lens:
    """One camera, and the width and height that it was calibrated at, where the file says."""

    intrinsics: Intrinsics
    size_px: tuple[int, int] | None = None

    @property
    def matrix(self) -> np.ndarray:
        return self.intrinsics.matrix

    def fitted(self, size_px: tuple[int, int]) -> "Lens":
        """The lens for images of `size_px`, which must be a scaled version of the calibrated size."""
        (width, height), camera = size_px, self.intrinsics
        if self.size_px is None:
            if max(abs(camera.cx / width - 0.5), abs(camera.cy / height - 0.5)) > _MAX_OFF_CENTER:
                raise InputError(
                    f"The image is {width}x{height} but the calibration, which states no size, has its "
                    f"center at ({camera.cx:.0f}, {camera.cy:.0f}). Add the size that it was made at "
                    "(image_width and image_height; width and height in camera.json)."
                )
            return replace(self, size_px=size_px)
        if self.size_px == size_px:
            return self
        own_width, own_height = self.size_px
        scale_x, scale_y = width / own_width, height / own_height
        # Rounding to whole pixels may move one side by under a pixel.
        if min(abs(own_height * scale_x - height), abs(own_width * scale_y - width)) >= 1:
            raise InputError(
                f"The image is {width}x{height} but the calibration describes {own_width}x{own_height}, "
                "another aspect ratio. Give the calibration of the camera mode that took the images."
            )
        return replace(self, intrinsics=camera.scaled(scale_x, scale_y), size_px=size_px)


@dataclass(frozen=True, eq=False)
class Rig:
    """The color (or left) camera, and the depth (or right) camera if there is one.

    A point p of the first camera is `rotation @ p + translation_m` in the second, as in OpenCV's stereo
    calibration: x is negative when the second is on the right.
    """

    first: Lens
    second: Lens | None = None
    rotation: np.ndarray = field(default_factory=lambda: np.eye(3))
    translation_m: np.ndarray = field(default_factory=lambda: np.zeros(3))
