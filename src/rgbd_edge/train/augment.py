"""RGB-D augmentation: geometry on both images, photometry on color, holes in depth, a sensor dropped."""

from collections.abc import Callable

import cv2
import numpy as np

from rgbd_edge.core.boxes import box_area
from rgbd_edge.core.detections import LabelledFrame, Truth
from rgbd_edge.core.frame import Frame
from rgbd_edge.core.images import LUMA
from rgbd_edge.core.resize import place
from rgbd_edge.core.spec import ModelSpec
from rgbd_edge.train.paste import paste_group

_SPLIT_CHANCE = 0.3
_MOST_PASTES = 3
_ZOOM_RANGE = (0.65, 1.4)
_MAX_SQUASH = 1.2
_KEPT_AREA_SHARE = 0.3  # a box with less than this in view becomes an ignore region
_DARKEST_USABLE = 25  # mean gray level; a darker picture keeps its depth


def augmented_sample(
    draw: Callable[[], LabelledFrame],
    spec: ModelSpec,
    size_px: tuple[int, int],
    rng: np.random.Generator,
    drop_depth: float,
    clutter: bool = False,
    drop_color: float = 0.12,
    mirror: bool = True,
) -> LabelledFrame:
    """A training picture of `size_px`, at the scale that the model sees. `draw` gives the next frame."""
    width, height = size_px
    color, depth = np.zeros((height, width, 3), np.uint8), np.zeros((height, width), np.float32)
    # Two frames side by side put more objects, and cut ones, in each picture.
    cut = round(width * rng.uniform(0.35, 0.65))
    spans = [(0, cut), (cut, width)] if rng.random() < _SPLIT_CHANCE else [(0, width)]
    truths = []
    for left, right in spans:
        truth = _warp(draw(), spec, color[:, left:right], depth[:, left:right], rng, mirror)
        truths.append(
            (truth.boxes + np.array([left, 0, left, 0], np.float32), truth.class_ids, truth.ignored)
        )
    truth = Truth(*map(np.concatenate, zip(*truths, strict=True)))
    for _ in range(rng.integers(_MOST_PASTES + 1) if clutter else 0):
        images = np.zeros_like(color), np.zeros_like(depth)
        donor = LabelledFrame(Frame(*images), _warp(draw(), spec, *images, rng, mirror))
        truth = paste_group(donor, color, depth, truth, rng)
    color = _relight(color, rng)
    _punch_holes(depth, rng)
    if spec.inputs == "both" and color.any() and depth.any():
        chance = rng.random()
        if chance < drop_color:
            color = _darken(color, rng)
        elif chance > 1 - drop_depth and color[::8, ::8].mean() > _DARKEST_USABLE:
            depth.fill(0)
    return LabelledFrame(Frame(color, depth), truth)


def _warp(
    sample: LabelledFrame,
    spec: ModelSpec,
    color: np.ndarray,
    depth: np.ndarray,
    rng: np.random.Generator,
    mirror: bool,
) -> Truth:
    """Zoom, shift and flip `sample` into the windows `color` and `depth`."""
    frame, truth = sample.frame, sample.truth
    window_px = np.array(depth.shape[::-1])
    zoom = np.exp(rng.uniform(*np.log(_ZOOM_RANGE)))
    squash = _MAX_SQUASH ** (rng.uniform(-0.5, 0.5) * np.array([1, -1]))
    scale = place(frame.size_px, spec.size_px, spec.resize).scale[:2] * zoom * squash
    slack_px = window_px - scale * frame.size_px
    shift_px = slack_px * rng.random(2)
    counted = truth.boxes[~truth.ignored]
    if len(counted) and rng.random() < 0.8:
        center_px = counted[rng.integers(len(counted))].reshape(2, 2).mean(axis=0)
        shift_px = window_px * rng.uniform(0.25, 0.75, 2) - center_px * scale
        # Some padding stays in view, as it does in a letterboxed frame.
        margin_px = 0.08 * window_px
        shift_px = shift_px.clip(slack_px.clip(max=0) - margin_px, slack_px.clip(min=0) + margin_px)
    if rng.random() < 0.5 and mirror:
        scale[0], shift_px[0] = -scale[0], window_px[0] - shift_px[0]

    # OpenCV maps pixel centers, while boxes are on pixel edges.
    matrix = np.column_stack([np.diag(scale), shift_px + (scale - 1) / 2])
    size_px = depth.shape[::-1]
    if frame.color is not None:
        color[:] = cv2.warpAffine(frame.color, matrix, size_px, borderValue=(spec.pad_value,) * 3)
    if frame.depth is not None:
        nearest = cv2.warpAffine(frame.depth, matrix, size_px, flags=cv2.INTER_NEAREST)
        blended = cv2.warpAffine(frame.depth, matrix, size_px)
        # Nearest alone turns slopes into stairs when it enlarges. Blending alone invents surfaces at edges.
        # What looks larger is nearer, hence the division.
        smooth = cv2.compare(cv2.absdiff(blended, nearest), 0.006 * nearest, cv2.CMP_LT)
        np.multiply(cv2.copyTo(blended, smooth, nearest), np.float32(1 / zoom), out=depth)

    corners = np.sort(truth.boxes.reshape(-1, 2, 2) * scale + shift_px, axis=1)
    boxes = corners.clip(0, window_px).reshape(-1, 4).astype(np.float32)
    areas = box_area(boxes)
    ignored = truth.ignored | (areas < _KEPT_AREA_SHARE * box_area(corners.reshape(-1, 4)))
    return Truth(boxes[areas > 0], truth.class_ids[areas > 0], ignored[areas > 0])


def _relight(color: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Saturation, white balance, exposure, gamma, focus and grain. Black stays black."""
    saturation = rng.uniform(0.4, 1.4)
    mix = saturation * np.eye(3) + (1 - saturation) * np.array(LUMA) + rng.normal(0, 0.03, (3, 3))
    color = cv2.transform(color, mix * np.exp(rng.normal(-0.05, 0.2)))
    color = cv2.LUT(color, (255 * np.linspace(0, 1, 256) ** np.exp(rng.normal(0, 0.2))).astype(np.uint8))
    if rng.random() < 0.2:
        color = cv2.GaussianBlur(color, (3, 3), rng.uniform(0.4, 1.0))
    if rng.random() < 0.2:
        grain = rng.integers(0, rng.integers(4, 30), color.shape, np.uint8)
        color = cv2.subtract(color, cv2.multiply(color, grain, scale=1 / 255))
    return color


def _darken(color: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Black, as from a camera that is out, or the faint and noisy picture of an unlit room."""
    if rng.random() < 0.3:
        return np.zeros_like(color)
    noise = rng.standard_normal(color.shape, np.float32)
    return cv2.addWeighted(color, rng.uniform(0, 0.1), noise, rng.uniform(0.5, 4), 0, dtype=cv2.CV_8U)


def _punch_holes(depth: np.ndarray, rng: np.random.Generator) -> None:
    height, width = depth.shape
    for _ in range(rng.integers(1, 8) if rng.random() < 0.3 else 0):
        x, y = int(rng.integers(width)), int(rng.integers(height))
        long, short = (int(side) for side in rng.uniform(0.005, (0.12, 0.04)) * width)
        cv2.ellipse(depth, (x, y), (long, short), rng.uniform(0, 180), 0, 360, (0,), cv2.FILLED)
