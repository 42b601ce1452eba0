"""ONNX files as Ultralytics writes them: what they say of themselves, and what they detect."""

import ast
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import onnx
import onnxruntime as ort
from onnx import TensorProto, numpy_helper

from rgbd_edge.core.backend import OUTPUT_NAMES, Tensors
from rgbd_edge.core.errors import InputError, ModelError
from rgbd_edge.core.frame import Frame
from rgbd_edge.core.onnx_session import ERRORS
from rgbd_edge.core.spec import MAX_SIDE_PX, METADATA_KEY, ModelSpec
from rgbd_edge.export.graph import GraphIndex
from rgbd_edge.runtime.backends.onnx_runtime import open_session

_GRAY = 114
_DEFAULT_IOU = 0.7  # what its predictor uses on a raw head
_COMPARED = 300
_MAX_LITERAL_CHARS = 1_000_000  # the names of LVIS take 40,000


def is_ultralytics(model: onnx.ModelProto) -> bool:
    keys = {entry.key for entry in model.metadata_props}
    return "names" in keys and METADATA_KEY not in keys


class UltralyticsFile:
    """The original, run as it is but for built-in NMS, which lets every candidate through.

    That leaves something to compare on frames where nothing is found, and keeps ties from deciding the check.
    """

    def __init__(self, model: onnx.ModelProto, path: Path, size_px: tuple[int, int] | None) -> None:
        self.model, self.path = model, path
        self._metadata = {entry.key: entry.value for entry in model.metadata_props}
        self._refuse_other_kinds()
        self.spec = ModelSpec(
            architecture="ultralytics",
            labels=self._labels(),
            inputs="color",
            size_px=self._size_px(size_px),
            pad_value=_GRAY,
        )
        self.is_half = any(tensor.data_type == TensorProto.FLOAT16 for tensor in model.graph.initializer)
        built_in_iou = self._open_nms()
        options = ort.SessionOptions()
        options.log_severity_level = 4  # errors arrive as exceptions
        self._session = open_session(model.SerializeToString(), path, options, "CPUExecutionProvider")
        self.on_black = self._run(np.zeros((*self.spec.size_px[::-1], 3), np.uint8))
        shape = self.on_black.shape
        self.is_raw = len(shape) == 2 and shape[0] == 4 + len(self.spec.labels) and shape[1] != 6
        if not self.is_raw and shape[1:] != (6,):
            raise ModelError(
                f"{path} gives values of shape {shape} for {len(self.spec.labels)} classes, which is not a "
                "detector's output. Export it with `yolo export format=onnx`."
            )
        self.spec = self.spec.replace(nms_iou=_DEFAULT_IOU if self.is_raw else built_in_iou)

    def detect(self, frame: Frame) -> Tensors:
        """The best candidates in frame pixels. It shares no code with our resizing, which it checks."""
        assert frame.color is not None
        target, source = np.array(self.spec.size_px), np.array(frame.size_px)
        gain = (target / source).min()
        size = np.rint(source * gain).astype(int)
        before = (target - size) // 2
        margins = np.stack([before, target - size - before], axis=1)[::-1]
        rows = self._run(
            np.pad(cv2.resize(frame.color, size.tolist()), [*margins, (0, 0)], constant_values=_GRAY)
        )
        if self.is_raw:
            centers, sides, chances = rows[:2].T, rows[2:4].T, rows[4:].T
            rows = np.c_[centers - sides / 2, centers + sides / 2, chances.max(1), chances.argmax(1)]
        rows = rows[np.argsort(-rows[:, 4], kind="stable")[:_COMPARED]]
        rows = rows[None, rows[:, 4] > 0]  # built-in NMS pads with zeros
        boxes = (rows[..., :4] - np.tile(before, 2)) / gain
        return dict(zip(OUTPUT_NAMES, (boxes, rows[..., 4], rows[..., 5]), strict=True))

    def _run(self, color: np.ndarray) -> np.ndarray:
        images = self.model.graph.input[0]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(images.type.tensor_type.elem_type)
        try:
            outputs = self._session.run(
                None, {images.name: (color.transpose(2, 0, 1)[None] / 255).astype(dtype)}
            )
        except (*ERRORS, ValueError) as error:
            width, height = self.spec.size_px
            raise ModelError(
                f"{self.path} does not run on one {width}x{height} image. Export it again with batch=1, "
                "or give a --size whose sides are multiples of its stride, usually 32."
            ) from error
        return outputs[0][0].astype(np.float32)

    def _refuse_other_kinds(self) -> None:
        graph, task = self.model.graph, self._metadata.get("task", "detect")
        if task != "detect":
            raise ModelError(f"{self.path} is a {task!r} model. Only the task 'detect' can be imported.")
        if any(node.op_type == "GridSample" for node in graph.node):
            raise ModelError(
                f"{self.path} is Ultralytics' RT-DETR, which cannot be imported. Hugging Face's RT-DETR can."
            )
        if any(node.op_type == "DequantizeLinear" for node in graph.node):
            raise ModelError(f"{self.path} is quantized. Export it in FP32, and add --precision int8 here.")
        if any(tensor.data_location == TensorProto.EXTERNAL for tensor in graph.initializer):
            raise ModelError(f"{self.path} keeps its weights in another file. Save it as one file.")

    def _literal(self, key: str) -> Any:
        """Values are Python literals. They are parsed, never run."""
        text = self._metadata.get(key, "None")
        try:
            if len(text) > _MAX_LITERAL_CHARS:
                raise ValueError
            return ast.literal_eval(text)
        except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError) as error:
            raise ModelError(
                f"The {key!r} in the metadata of {self.path} is not plain data of up to "
                f"{_MAX_LITERAL_CHARS:,} characters. Export the model again."
            ) from error

    def _labels(self) -> tuple[str, ...]:
        names = self._literal("names")
        pairs = (
            names.items() if isinstance(names, dict) else enumerate(names) if isinstance(names, list) else ()
        )
        by_id = {str(index): str(name) for index, name in pairs}
        ids = [str(index) for index in range(len(by_id))]
        if not ids or by_id.keys() != set(ids):
            raise ModelError(f"The 'names' in {self.path} do not count from 0. Export the model again.")
        return tuple(by_id[index] for index in ids)

    def _size_px(self, wanted_px: tuple[int, int] | None) -> tuple[int, int]:
        dims = [
            side.dim_value for one in self.model.graph.input[:1] for side in one.type.tensor_type.shape.dim
        ]
        if len(dims) != 4 or dims[0] > 1 or dims[1] != 3:
            raise ModelError(
                f"{self.path} takes an input of shape {tuple(dims)}, not one RGB image. "
                "Export a 3-channel model with batch=1."
            )
        fixed = all(dims[2:])
        match dims[2:] if fixed else wanted_px[::-1] if wanted_px else self._literal("imgsz"):
            case [int(height), int(width)] if 0 < min(height, width) <= max(height, width) <= MAX_SIDE_PX:
                if wanted_px not in (None, (width, height)):
                    raise InputError(
                        f"The input of {self.path} is fixed at {width}x{height}. Leave --size out, or export "
                        "it from Ultralytics with another imgsz or with dynamic=True."
                    )
                return width, height
        raise ModelError(f"{self.path} states no input size of up to {MAX_SIDE_PX} px. Add --size WxH.")

    def _open_nms(self) -> float | None:
        """Lift the limits on overlap and score of built-in NMS, and return the one on overlap."""
        wiring, iou = GraphIndex(self.model), None
        selections = [node for node in wiring.nodes if node.op_type == "NonMaxSuppression"]
        arguments = self._literal("args") if selections else None
        if isinstance(arguments, dict) and arguments.get("agnostic_nms"):
            raise ModelError(
                f"{self.path} suppresses across classes, and rgbd-edge does so within each. "
                "Export it without agnostic_nms."
            )
        for node in selections:
            iou = self._replace_constant(wiring, node, 3, 1.0)
            del node.input[4:]
        for node in wiring.nodes:
            if selections and node.op_type == "Greater":
                self._replace_constant(wiring, node, 1, 0.0)
        return None if iou is None else round(iou, 3)

    def _replace_constant(self, wiring: GraphIndex, node: onnx.NodeProto, index: int, value: float) -> float:
        """Give an input of `node` a constant of its own, and return the old value."""
        name = node.input[index] if index < len(node.input) else ""
        cast = wiring.producer.get(name)  # FP16 files cast the constants of NMS back to FP32
        source = cast.input[0] if cast and cast.op_type == "Cast" else name
        maker = wiring.producer.get(source)
        stored = (
            maker.attribute[0].t if maker and maker.op_type == "Constant" else wiring.constants.get(source)
        )
        if stored is None:
            raise ModelError(f"The NMS in {self.path} has no fixed limits. Export it without nms=True.")
        old = numpy_helper.to_array(stored)
        dtype = np.float32 if node.op_type == "NonMaxSuppression" else old.dtype
        node.input[index] = f"{node.output[0]}/open"
        self.model.graph.initializer.append(
            numpy_helper.from_array(np.full(old.shape, value, dtype), node.input[index])
        )
        return float(old.item())
