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
_FOCAL_SIDES = (0.1, 1000)  # a focal length in image sides: from a view of 157 degrees to a telescope's crop
_USUAL_FOCAL_SIDES = (0.25, 1.3)
_MAX_STRETCH = 5  # of fx against fy, as when a wide image is resized to a square
_OFF_CENTER = 0.1  # of the image; real lenses are within a few percent
_SAME_SIDE = 0.07
_USUAL_SIZES_PX = (
    (320, 180), (320, 240), (424, 240), (480, 270), (512, 424), (640, 360), (640, 400), (640, 480),
    (640, 576), (672, 376), (752, 480), (800, 600), (848, 480), (960, 540), (1024, 768), (1280, 720),
    (1280, 800), (1280, 960), (1440, 1080), (1920, 1080), (1920, 1200), (2048, 1536), (2208, 1242),
    (2560, 1440), (3840, 2160), (4096, 3072),
)  # fmt: skip
_NEAR_M, _FAR_M, _TOO_FAR_M = 20, 100, 200  # these tell outdoor depth from millimeters


@dataclass(frozen=True)
class Intrinsics:
    """A camera in pixels, with the center of the top left pixel at (0, 0).

    Attributes:
        distortion: In OpenCV's order: k1, k2, p1, p2 and on for "pinhole", k1 to k4 for "fisheye".
        size_px: The width and height that it was calibrated at, where that is known.
        off_center: The image is a crop, so its optical center may lie anywhere. `cropped` sets this.
        modes: The same camera at other sizes, where a file states several. `fitted` chooses.
    """

    fx: float
    fy: float
    cx: float
    cy: float
    distortion: tuple[float, ...] = ()
    model: Literal["pinhole", "fisheye"] = "pinhole"
    size_px: tuple[int, int] | None = field(default=None, compare=False)
    off_center: bool = field(default=False, compare=False, repr=False)
    modes: tuple["Intrinsics", ...] = field(default=(), compare=False, repr=False)

    def __post_init__(self) -> None:
        if self.fy < 0 < self.fx:
            raise InputError(
                f"An fy of {self.fy:g} is not a camera whose y axis points down. It comes from a renderer "
                f"whose y points up, as in ICL-NUIM. Give {-self.fy:g}."
            )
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
        return replace(self, fx=self.fx * scale_x, fy=self.fy * scale_y, cx=cx, cy=cy, size_px=size, modes=())

    def cropped(self, left_px: int, top_px: int, size_px: tuple[int, int] | None) -> "Intrinsics":
        """The same camera after its image is cut down to `size_px`, from this corner on."""
        return replace(self, cx=self.cx - left_px, cy=self.cy - top_px, size_px=size_px, off_center=True)

    def fitted(self, size_px: tuple[int, int]) -> "Intrinsics":
        """The camera for images of `size_px`, which is a calibrated size or a scaled version of one."""
        modes = (self, *self.modes)
        fitting = [one for one in modes if one.size_px in (size_px, None)]
        fitting = fitting[:1] or [one for one in modes if one.size_px and _same_shape(one.size_px, size_px)]
        views = {round(one.fx / one.size_px[0], 2) for one in fitting if one.size_px}
        if not fitting or len(views) > 1:
            sizes = ", ".join(f"{one.size_px[0]}x{one.size_px[1]}" for one in modes if one.size_px)
            raise InputError(
                f"The image is {size_px[0]}x{size_px[1]} but the calibration describes {sizes}, "
                f"{'whose views differ' if fitting else 'another aspect ratio'}. Give the calibration of "
                "the camera mode that took the images."
            )
        camera = fitting[0]
        if camera.size_px and camera.size_px != size_px:
            camera = camera.scaled(size_px[0] / camera.size_px[0], size_px[1] / camera.size_px[1])
        camera.check(size_px)
        return replace(camera, size_px=size_px, modes=())

    def check(self, size_px: tuple[int, int]) -> None:
        """Refuse values that cannot belong to an image of this size. Every `Frame` passes through here."""
        (width, height), (least, most) = size_px, _FOCAL_SIDES
        off_x, off_y = abs(self.cx + 0.5 - width / 2), abs(self.cy + 0.5 - height / 2)
        if not (least < self.fx / width < most and least < self.fy / height < most):
            fault = "Give the focal length in pixels, not in millimeters or as a share of the image."
        elif not 1 / _MAX_STRETCH < self.fx / self.fy < _MAX_STRETCH:
            fault = "fx and fy are too far apart. Check both."
        elif self.off_center or (off_x <= _OFF_CENTER * width + 1 and off_y <= _OFF_CENTER * height + 1):
            return
        elif (
            max(abs(self.cx - 0.5), abs(self.cy - 0.5)) <= 0.5 or max(off_x - width, off_y - height) > self.fx
        ):
            fault = "Give the optical center in pixels. It lies near the middle of the image."
        elif other := self._likely_size(size_px):
            fault = (
                f"They fit {other[0]}x{other[1]}. Give those of this camera mode, or state the size that "
                'they were made at. State a crop by Intrinsics.cropped or "off_center": true in camera.json.'
            )
        else:
            return
        raise InputError(
            f"The intrinsics fx {self.fx:g}, fy {self.fy:g}, cx {self.cx:g}, cy {self.cy:g} cannot belong to "
            f"an image of {width}x{height}. {fault}"
        )

    def _likely_size(self, size_px: tuple[int, int]) -> tuple[int, int] | None:
        """Another size of which these would be ordinary intrinsics. Those of a crop seldom have one."""
        across, down, (least, most) = 2 * self.cx + 1, 2 * self.cy + 1, _USUAL_FOCAL_SIDES
        if not least * across < self.fx < most * max(across, down):
            return None
        scaled = [(round(size_px[0] * k), round(size_px[1] * k)) for k in (2, 3, 4, 1 / 2, 1 / 3, 1 / 4)]
        sizes = (*scaled, size_px[::-1], *_USUAL_SIZES_PX)
        error, size = min((max(abs(w / across - 1), abs(h / max(down, 1) - 1)), (w, h)) for w, h in sizes)
        return size if error < _SAME_SIDE and size != size_px else None

    def project(self, points_m: np.ndarray) -> np.ndarray:
        """(n, 2) pixels of (n, 3) points in the optical frame. NaN behind the camera."""
        points = np.where(points_m[:, 2:] > 0, points_m, np.nan).astype(np.float64)
        if not self.distorts or not len(points):
            return points[:, :2] / points[:, 2:] * (self.fx, self.fy) + (self.cx, self.cy)
        project = cv2.fisheye.projectPoints if self.model == "fisheye" else cv2.projectPoints
        return project(points[None], np.zeros(3), np.zeros(3), self.matrix, self.coefficients)[0].reshape(
            -1, 2
        )

    def rays(self, pixels: np.ndarray) -> np.ndarray:
        """x/z and y/z of (n, 2) pixels. NaN where the lens model has no inverse, as in a wide corner."""
        if not self.distorts or not len(pixels):
            return (pixels - (self.cx, self.cy)) / (self.fx, self.fy)
        points, lens = pixels.astype(np.float64).reshape(-1, 1, 2), (self.matrix, self.coefficients)
        if self.model == "fisheye":
            found = cv2.fisheye.undistortPoints(points, *lens)
        else:
            invert = getattr(cv2, "undistortPointsIter", cv2.undistortPoints)  # one function in OpenCV 5
            found = invert(points, *lens, R=np.eye(3), P=np.eye(3), criteria=_CRITERIA)
        found = found.reshape(-1, 2)
        residual_px = np.abs(self.project(np.insert(found, 2, 1, axis=1)) - pixels).max(axis=1, keepdims=True)
        return np.where(residual_px < _MAX_RESIDUAL_PX, found, np.nan)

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
        for name, value in ("color", color), ("depth", depth):
            if value is not None and not isinstance(value, np.ndarray):
                raise InputError(
                    f"`{name}` must be a NumPy array, not {type(value).__name__}. Use np.asarray."
                )
        if self.intrinsics is not None and not isinstance(self.intrinsics, Intrinsics):
            raise InputError(f"Give Intrinsics(fx, fy, cx, cy), not {type(self.intrinsics).__name__}.")
        if color is None and depth is None:
            raise InputError("A frame needs color, depth or both.")
        if color is not None and (color.dtype != np.uint8 or color.shape[2:] != (3,) or not color.size):
            raise InputError(f"Color must be uint8 RGB of shape (H, W, 3), not {color.dtype} {color.shape}.")
        if depth is not None:
            self._take_depth(depth)
        if self.intrinsics is not None:
            self.intrinsics.check(self.size_px)

    def _take_depth(self, depth: np.ndarray) -> None:
        color = self.color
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
        if _looks_like_millimeters(depth):
            raise InputError(
                f"Depth must be in meters, but most of this frame is over {_FAR_M}. Are its units "
                "millimeters? Divide by the units per meter first, as in depth / 1000."
            )
        object.__setattr__(self, "depth", depth.astype(np.float32, copy=False))

    @property
    def size_px(self) -> tuple[int, int]:
        """Width and height."""
        image = self.color if self.color is not None else self.depth
        assert image is not None
        return image.shape[1], image.shape[0]


def _same_shape(size_px: tuple[int, int], other_px: tuple[int, int]) -> bool:
    """Rounding to whole pixels may move one side by under a pixel."""
    (width, height), (other_width, other_height) = size_px, other_px
    return abs(height * other_width - width * other_height) < max(width, height)


def _looks_like_millimeters(depth: np.ndarray) -> bool:
    """Outdoors, something in view is near, and far readings are seldom whole numbers."""
    height, width = depth.shape
    if 0 < depth.item(height * 3 // 4, width // 2) < _NEAR_M:  # nearly every frame ends here
        return False
    samples = depth[:: -(-height // 24), :: -(-width // 32)]
    known = samples[(samples > 0) & (samples < np.inf)]
    if known.size < samples.size / 50:
        return False
    nearest, near, middle = np.sort(known)[known.size // np.array([50, 10, 2])]
    return bool(nearest > _TOO_FAR_M or (near > _NEAR_M and middle > _FAR_M and not (known % 1).any()))
