"""What all importers share: their options, their result, and the check against the original."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from typing import get_args

import cv2
import numpy as np
import onnx

from rgbd_edge.capture.options import SourceOptions
from rgbd_edge.core.backend import Backend, Tensors
from rgbd_edge.core.candidates import compare_outputs
from rgbd_edge.core.errors import InputError, require_choice, require_number
from rgbd_edge.core.files import StrPath, read_text
from rgbd_edge.core.frame import Frame
from rgbd_edge.core.parity import ComparedFrame, Parity, conclude
from rgbd_edge.core.resize import MAX_DEPTH_M, InputWriter
from rgbd_edge.core.spec import (
    MAX_CANDIDATES,
    UNUSED_LABEL,
    ChannelOrder,
    Inputs,
    ModelSpec,
    Precision,
    Resize,
    require_size_px,
)

Detect = Callable[[Frame], Tensors]  # the original's candidates, in frame pixels
_SHAPES = {"as the input": (1, 1), "wide": (1, 2), "tall": (2, 1)}  # divisors of the width and the height
_COCO = """
person, bicycle, car, motorcycle, airplane, bus, train, truck, boat, traffic light, fire hydrant, stop sign,
parking meter, bench, bird, cat, dog, horse, sheep, cow, elephant, bear, zebra, giraffe, backpack, umbrella,
handbag, tie, suitcase, frisbee, skis, snowboard, sports ball, kite, baseball bat, baseball glove,
skateboard, surfboard, tennis racket, bottle, wine glass, cup, fork, knife, spoon, bowl, banana, apple,
sandwich, orange, broccoli, carrot, hot dog, pizza, donut, cake, chair, couch, potted plant, bed,
dining table, toilet, tv, laptop, mouse, remote, keyboard, cell phone, microwave, oven, toaster, sink,
refrigerator, book, clock, vase, scissors, teddy bear, hair drier, toothbrush
"""
_MAX_LABEL_BYTES = 2**20


def read_labels(labels: Sequence[str] | StrPath | None) -> tuple[str, ...] | None:
    """From names, "coco", "a,b", or a file with a name on each line."""
    if labels is None or not isinstance(labels, str | os.PathLike):
        return None if labels is None else tuple(labels)
    if file := labels_file(labels):
        return tuple(line.strip() for line in read_text(file, _MAX_LABEL_BYTES).strip().splitlines())
    return tuple(name.strip() for name in (_COCO if labels == "coco" else str(labels)).split(","))


def labels_file(labels: object) -> Path | None:
    """A name that ends like a list is taken for a file even if there is none, and not for one class."""
    if isinstance(labels, str) and (labels == "coco" or "," in labels):
        return None
    if not isinstance(labels, str | os.PathLike):
        return None
    path = Path(labels).expanduser()
    listed = not isinstance(labels, str) or path.suffix.lower() in (".txt", ".names")
    return path if listed or path.is_file() else None


@dataclass(frozen=True)
class ImportOptions:
    """What the user says of a model, under the names of `export_model`. None stands for not given."""

    size_px: tuple[int, int] | None = None
    labels: tuple[str, ...] | None = None
    depth_range_m: tuple[float, float] | None = None
    anchors: str | Sequence[Sequence[float]] | None = None
    channel_order: ChannelOrder | None = None
    fuse_at: int | None = None
    max_candidates: int | None = None
    inputs: Inputs | None = None
    resize: Resize | None = None
    pad_value: int | None = None
    nms_iou: float | None = None
    family: StrPath | None = None
    detections: StrPath | None = None

    def __post_init__(self) -> None:
        require_size_px(self.size_px)
        require_choice("channel_order", self.channel_order, get_args(ChannelOrder))
        require_number("fuse_at", self.fuse_at, 0, whole=True)
        require_number("max_candidates", self.max_candidates, 1, MAX_CANDIDATES, whole=True)
        require_choice("inputs", self.inputs, get_args(Inputs))
        require_choice("resize", self.resize, get_args(Resize))
        require_number("pad_value", self.pad_value, 0, 255, whole=True)
        require_number("nms_iou", self.nms_iou, 0, 1)
        if self.labels is not None:
            named = self.labels and all(isinstance(name, str) and name for name in self.labels)
            used = [name for name in self.labels if name != UNUSED_LABEL]
            if not named or len(set(used)) < len(used):
                raise InputError("`labels` has an empty or repeated name. Name each class once.")
        match self.depth_range_m:
            case None:
                pass
            case [int() | float() as low_m, int() | float() as high_m] if 0 <= low_m < high_m < MAX_DEPTH_M:
                pass
            case other:
                raise InputError(
                    f"`depth_range_m` takes meters from 0 to under {MAX_DEPTH_M:g}, the nearer first, "
                    f"not {other}."
                )

    def refuse_all_but(self, *taken: str, model: object) -> None:
        """An option that was ignored would leave the user believing that it held."""
        if unused := [f"`{k}`" for k, value in vars(self).items() if value is not None and k not in taken]:
            raise InputError(
                f"{model} describes itself, or has no use for {' or '.join(unused)}. Leave that out."
            )


@dataclass(frozen=True)
class Evidence:
    """What bears out the description of an ONNX file from elsewhere.

    Attributes:
        found: How it did from picture to boxes, in words. None without detections or labelled frames.
        unchecked: What could be wrong without any check having failed, such as "the channel order".
    """

    found: str | None
    unchecked: tuple[str, ...]


@dataclass(frozen=True)
class ImportedModel:
    """A model on its way to an FP32 graph.

    Attributes:
        build_graph: Tracing is slow, so it waits until the data has been read.
        compare: Holds a back end that runs the graph to the original. Our own FP32 files need none.
        check_description: Holds what the user says of the model to `data`, read with these options.
    """

    spec: ModelSpec
    build_graph: Callable[[], onnx.ModelProto]
    compare: Callable[[Backend, Sequence[Frame]], Parity] | None = None
    check_description: Callable[[StrPath | None, SourceOptions], Evidence] | None = None


def compare_with_original(
    detect: Detect, backend: Backend, frames: Sequence[Frame], precision: Precision = "fp32", name: str = ""
) -> Parity:
    """From frame to boxes in frame pixels, so that a wrong way of resizing fails too."""
    writer, results = InputWriter(backend.spec, backend.inputs), []
    for frame in _reshaped(frames, backend.spec):
        placement = writer.write(frame)
        original, ours = dict(detect(frame)), dict(backend.run())
        original["boxes"] = original["boxes"].clip(0, frame.size_px * 2)
        ours["boxes"] = placement.to_frame(ours["boxes"])
        results.append(ComparedFrame(str(frame.name), compare_outputs(original, ours, precision)))
    return conclude(name, precision, results)


def _reshaped(frames: Sequence[Frame], spec: ModelSpec) -> Iterator[Frame]:
    """A frame of each shape, to which every library's bilinear filter gives the same pixels.

    Doubling a side mixes neighbors 3 to 1, which is exact for multiples of 4. So the limits can stay tight.
    """
    scale = 1 if spec.resize == "stretch" else 2  # or padding alone would fit these frames
    for (shape, divisors), frame in zip(_SHAPES.items(), cycle(frames)):
        width, height = (np.multiply(spec.size_px, scale) // divisors).tolist()
        color, depth_m = frame.color, frame.depth if spec.uses_depth else None
        if color is not None:
            color = cv2.resize(color, (width, height), interpolation=cv2.INTER_AREA) // 4 * 4
        if depth_m is not None:
            depth_m = cv2.resize(depth_m, (width, height), interpolation=cv2.INTER_NEAREST)
        yield Frame(color, depth_m, name=f"{frame.name}, {shape}")
