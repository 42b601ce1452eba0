"""What every source yields and every detector takes."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Literal

import cv2
import numpy as np

from rgbd_edge.core.errors import InputError

_CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 100, 1e-4)
_MAX_RESIDUAL_PX = 0.1
_MAX_OFF_CENTER = 0.15  # of the image; real lenses are within a few percent


@dataclass(frozen=True)
class Intrinsics:
    """A camera in pixels, with the center of the top left pixel at (0, 0).

    Attributes:
        distortion: In OpenCV's order: k1, k2, p1, p2 and on for "pinhole", k1 to k4 for "fisheye".
        size_px: The width and height that it was calibrated at, where that is known.
    """

    fx: float
    fy: float
    cx: float
    cy: float
    distortion: tuple[float, ...] = ()
    model: Literal["pinhole", "fisheye"] = "pinhole"
    size_px: tuple[int, int] | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        if not all(map(math.isfinite, (self.fx, self.fy, self.cx, self.cy))) or min(self.fx, self.fy) <= 0:
            raise InputError(f"{self} is not a camera: values must be finite, and fx and fy above 0.")
        if self.distorts and len(self.distortion) not in (
            (4,) if self.model == "fisheye" else (4, 5, 8, 12, 14)
        ):
            raise InputError(f"A {self.model} lens cannot have {len(self.distortion)} distortion values.")

    def distorted(self, values: Iterable[float], fisheye: bool = False) -> "Intrinsics":
        """The same camera behind this lens. A pinhole's zeros are dropped, so equal cameras compare equal."""
        values = tuple(map(float, values))
        return replace(
            self,
            distortion=values if fisheye or any(values) else (),
            model="fisheye" if fisheye else "pinhole",
        )

    def scaled(self, scale_x: float, scale_y: float) -> "Intrinsics":
        """The same camera after its image is resized."""
        cx, cy = (self.cx + 0.5) * scale_x - 0.5, (self.cy + 0.5) * scale_y - 0.5
        size = self.size_px and (round(self.size_px[0] * scale_x), round(self.size_px[1] * scale_y))
        return replace(self, fx=self.fx * scale_x, fy=self.fy * scale_y, cx=cx, cy=cy, size_px=size)

    def cropped(self, left_px: int, top_px: int, size_px: tuple[int, int] | None) -> "Intrinsics":
        """The same camera after its image is cut down to `size_px`, from this corner on."""
        return replace(self, cx=self.cx - left_px, cy=self.cy - top_px, size_px=size_px)

    def fitted(self, size_px: tuple[int, int]) -> "Intrinsics":
        """The camera for images of `size_px`, which must be a scaled version of the calibrated size."""
        if self.size_px == size_px:
            return self
        width, height = size_px
        if self.size_px is None:
            if max(abs(self.cx / width - 0.5), abs(self.cy / height - 0.5)) > _MAX_OFF_CENTER:
                raise InputError(
                    f"The image is {width}x{height} but the calibration, which states no size, has its "
                    f"center at ({self.cx:.0f}, {self.cy:.0f}). Add the size that it was made at "
                    "(image_width and image_height; width and height in camera.json)."
                )
            return replace(self, size_px=size_px)
        own_width, own_height = self.size_px
        scale_x, scale_y = width / own_width, height / own_height
        # Rounding to whole pixels may move one side by under a pixel.
        if min(abs(own_height * scale_x - height), abs(own_width * scale_y - width)) >= 1:
            raise InputError(
                f"The image is {width}x{height} but the calibration describes {own_width}x{own_height}, "
                "another aspect ratio. Give the calibration of the camera mode that took the images."
            )
        return self.scaled(scale_x, scale_y)

    def rays(self, pixels: np.ndarray) -> np.ndarray:
        """x/z and y/z of (n, 2) pixels. NaN where the lens model has no inverse, as in a wide corner."""
        if not self.distorts or not len(pixels):
            return (pixels - (self.cx, self.cy)) / (self.fx, self.fy)
        points, lens = pixels.astype(np.float64).reshape(-1, 1, 2), (self.matrix, self.coefficients)
        if self.model == "fisheye":
            found = cv2.fisheye.undistortPoints(points, *lens)
            back = cv2.fisheye.distortPoints(found, *lens)
        else:
            invert = getattr(cv2, "undistortPointsIter", cv2.undistortPoints)  # one function in OpenCV 5
            found = invert(points, *lens, R=np.eye(3), P=np.eye(3), criteria=_CRITERIA)
            back = cv2.projectPoints(np.insert(found, 2, 1, axis=2), np.zeros(3), np.zeros(3), *lens)[0]
        residual_px = np.abs(back.reshape(-1, 2) - pixels).max(axis=1, keepdims=True)
        return np.where(residual_px < _MAX_RESIDUAL_PX, found.reshape(-1, 2), np.nan)

    @property
    def coefficients(self) -> np.ndarray:
        """The distortion as OpenCV takes it."""
        return np.array(self.distortion or (0, 0, 0, 0), np.float64)

    @property
    def matrix(self) -> np.ndarray:
        return np.array([[self.fx, 0, self.cx], [0, self.fy, self.cy], [0, 0, 1]], np.float64)

    @property
    def distorts(self) -> bool:
        return self.model == "fisheye" or any(self.distortion)


@dataclass(frozen=True, eq=False)
class Frame:
    """One capture. `color` or `depth` is None when that sensor is out.

    Attributes:
        color: (H, W, 3) uint8, RGB.
        depth: (H, W) float32, meters along the optical axis, aligned to `color`. Zero marks a missing
            value; negative, NaN and infinite values count as missing too.
        intrinsics: Of the color camera. Without them, detections have no position.
        timestamp_s: Capture time on the source's clock, or None where no real time is known.
        name: The file's stem, for frames that came from a file.
        frame_id: What ROS calls the color camera's optical frame, for frames that came from ROS.
        stamp_ns: Their header's exact stamp, which a float cannot hold.
    """

    color: np.ndarray | None = None
    depth: np.ndarray | None = None
    intrinsics: Intrinsics | None = None
    timestamp_s: float | None = None
    name: str | None = None
    frame_id: str | None = None
    stamp_ns: int | None = None

    def __post_init__(self) -> None:
        color, depth = self.color, self.depth
        if color is None and depth is None:
            raise InputError("A frame needs color, depth or both.")
        if color is not None and (color.dtype != np.uint8 or color.shape[2:] != (3,) or not color.size):
            raise InputError(f"Color must be uint8 RGB of shape (H, W, 3), not {color.dtype} {color.shape}.")
        if depth is None:
            return
        if depth.dtype.kind != "f":
            raise InputError(
                f"Depth must be floating-point meters, not {depth.dtype}. Divide by the sensor's units per "
                "meter first, as in depth / 1000 for millimeters."
            )
        if depth.ndim != 2 or not depth.size:
            raise InputError(f"Depth must have shape (H, W), not {depth.shape}.")
        if color is not None and color.shape[:2] != depth.shape:
            raise InputError(
                f"Color is {color.shape[1]}x{color.shape[0]} but depth is {depth.shape[1]}x{depth.shape[0]}. "
                "Depth must be aligned to the color camera; resizing alone would misplace it."
            )
        object.__setattr__(self, "depth", depth.astype(np.float32, copy=False))

    @property
    def size_px(self) -> tuple[int, int]:
        """Width and height."""
        image = self.color if self.color is not None else self.depth
        assert image is not None
        return image.shape[1], image.shape[0]
