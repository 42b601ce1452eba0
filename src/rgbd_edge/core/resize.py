"""Fitting a frame into a network's input, and boxes back out. Training and inference share this."""

from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np

from rgbd_edge.core.backend import Tensors, blank_inputs
from rgbd_edge.core.frame import Frame
from rgbd_edge.core.spec import DepthScale, ModelSpec

MAX_DEPTH_M = 1000.0  # anything farther, infinity included, counts as missing
MIN_DEPTH_M = 0.001  # keeps inverse depth finite


@dataclass(frozen=True, eq=False)
class Placement:
    """Where a frame lies in the input. The arrays broadcast over (n, 4) boxes."""

    rows: slice
    columns: slice
    scale: np.ndarray
    offset_px: np.ndarray
    frame_limits_px: np.ndarray

    def to_input(self, boxes: np.ndarray) -> np.ndarray:
        return boxes * self.scale + self.offset_px

    def to_frame(self, boxes: np.ndarray) -> np.ndarray:
        """Map boxes back, clipped to the frame."""
        return np.minimum(np.maximum((boxes - self.offset_px) / self.scale, 0), self.frame_limits_px)


@lru_cache(maxsize=64)
def place(frame_size_px: tuple[int, int], input_size_px: tuple[int, int], resize: str) -> Placement:
    """Keep the frame's shape, in the center ("letterbox") or at the top left ("corner"), or "stretch" it."""
    (frame_width, frame_height), (input_width, input_height) = frame_size_px, input_size_px
    width, height = input_size_px
    if resize != "stretch":
        scale = min(input_width / frame_width, input_height / frame_height)
        width, height = (max(1, int(side * scale + 0.5)) for side in frame_size_px)
    left, top = (0, 0) if resize == "corner" else ((input_width - width) // 2, (input_height - height) // 2)
    return Placement(
        rows=slice(top, top + height),
        columns=slice(left, left + width),
        scale=np.array([width / frame_width, height / frame_height] * 2, np.float32),
        offset_px=np.array([left, top] * 2, np.float32),
        frame_limits_px=np.array(frame_size_px * 2, np.float32),
    )


def resize_depth(depth_m: np.ndarray, out: np.ndarray) -> None:
    """Resize into `out` by nearest neighbor, as blending would invent surfaces. Unusable values become 0."""
    step = len(depth_m) // len(out)
    if depth_m.shape == (step * out.shape[0], step * out.shape[1]):  # the same pixels, in half the time
        np.copyto(out, depth_m[step // 2 :: step, step // 2 :: step])
    else:
        cv2.resize(depth_m, out.shape[::-1], dst=out, interpolation=cv2.INTER_NEAREST_EXACT)
    zero_unusable(out)


def zero_unusable(depth_m: np.ndarray) -> None:
    """In place, on float32: NaN, negative and absurdly far values become 0."""
    cv2.patchNaNs(depth_m, 0)
    cv2.threshold(depth_m, MAX_DEPTH_M, 0, cv2.THRESH_TOZERO_INV, dst=depth_m)
    cv2.threshold(depth_m, 0, 0, cv2.THRESH_TOZERO, dst=depth_m)


def depth_levels(depth_m: np.ndarray, scale: DepthScale) -> np.ndarray:
    """Depth as an 8-bit image, rounded and clipped. Missing depth is 0."""
    gain, offset = scale.gain_and_offset
    known = cv2.inRange(depth_m, MIN_DEPTH_M, MAX_DEPTH_M)
    values = cv2.divide(1.0, depth_m) if scale.inverse else depth_m
    return cv2.bitwise_and(
        cv2.addWeighted(values, 255 * gain, values, 0, 255 * offset, dtype=cv2.CV_8U), known
    )


@lru_cache(maxsize=16)
def _meters_by_level(scale: DepthScale) -> np.ndarray:
    """The graph takes meters like any other, and turns these back into the same levels."""
    gain, offset = scale.gain_and_offset
    values = (np.linspace(0, 1, 256)[1:] - offset) / gain
    return np.r_[0, (1 / values if scale.inverse else values).clip(min=MIN_DEPTH_M)].astype(np.float32)


class InputWriter:
    """Writes frames into a set of input buffers, with no allocation per frame but for a depth image."""

    def __init__(self, spec: ModelSpec, inputs: Tensors) -> None:
        self._spec = spec
        self._color = inputs["color"][0] if spec.uses_color else None
        self._depth = inputs["depth"][0] if spec.uses_depth else None
        self._padded_for: Placement | None = None

    def write(self, frame: Frame) -> Placement:
        """Fill the buffers. A sensor that is out is written as black, or as missing depth."""
        placement = place(frame.size_px, self._spec.size_px, self._spec.resize)
        repad, self._padded_for = placement is not self._padded_for, placement
        if self._color is not None:
            if repad:
                self._color.fill(self._spec.pad_value)
            window = self._color[placement.rows, placement.columns]
            if frame.color is None:
                window.fill(0)
            else:
                cv2.resize(frame.color, window.shape[1::-1], dst=window, interpolation=cv2.INTER_LINEAR)
        if self._depth is not None and self._spec.depth_image:
            self._write_depth_image(frame, self._depth, self._spec.depth_image, placement)
        elif self._depth is not None:
            if repad or frame.depth is None:
                self._depth.fill(0)
            if frame.depth is not None:
                resize_depth(frame.depth, self._depth[placement.rows, placement.columns])
        return placement

    def _write_depth_image(
        self, frame: Frame, out: np.ndarray, scale: DepthScale, placement: Placement
    ) -> None:
        levels = np.full(out.shape, self._spec.pad_value, np.uint8)
        window = levels[placement.rows, placement.columns]
        if frame.depth is None:
            window.fill(0)
        else:
            cv2.resize(depth_levels(frame.depth, scale), window.shape[::-1], dst=window)
        cv2.LUT(levels, _meters_by_level(scale), dst=out)


def frame_inputs(frame: Frame, spec: ModelSpec) -> tuple[dict[str, np.ndarray], Placement]:
    """The frame as new input tensors, for callers that keep them."""
    inputs = blank_inputs(spec)
    return inputs, InputWriter(spec, inputs).write(frame)


def at_input_scale(frame: Frame, spec: ModelSpec) -> Frame:
    """A frame that gives the same input tensors and is no larger than they are. It has no intrinsics."""
    inputs, placement = frame_inputs(frame, spec.replace(inputs="both"))
    color, depth = (inputs[name][0, placement.rows, placement.columns] for name in ("color", "depth"))
    return Frame(color, depth, timestamp_s=frame.timestamp_s, name=frame.name)
