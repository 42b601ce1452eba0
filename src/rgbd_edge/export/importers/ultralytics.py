"""ONNX files as Ultralytics writes them: what they detect, and how they are wrapped."""

import ast
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import onnx
from onnx import TensorProto, numpy_helper
from onnx.helper import make_tensor_value_info

from rgbd_edge.core.backend import OUTPUT_NAMES, Tensors
from rgbd_edge.core.errors import InputError, ModelError
from rgbd_edge.core.frame import Frame
from rgbd_edge.core.onnx_file import replace_metadata
from rgbd_edge.core.onnx_session import ERRORS, open_session
from rgbd_edge.core.spec import MAX_SIDE_PX, METADATA_KEY, ModelSpec, Precision
from rgbd_edge.export.folding import plain_graph
from rgbd_edge.export.graph import GraphBuilder, GraphIndex, decoding_nodes
from rgbd_edge.export.importers.base import ImportedModel, ImportOptions, compare_with_original
from rgbd_edge.runtime.backends.onnx_runtime import OnnxRuntimeBackend

_CANDIDATES = 3000  # about 10 cells fire for each object, and the original reports up to 300
_GRAY = 114
_DEFAULT_IOU = 0.7  # what its predictor uses on a raw head
_COMPARED = 300
_MAX_LITERAL_CHARS = 1_000_000  # the names of LVIS take 40,000
# From (1, 4 + classes, cells): the best cells, each with its likeliest class alone.
_BEST_CELLS = """
    all_boxes, chances = Split <axis = 1> (head, box_and_scores)
    best = ReduceMax <keepdims = 0> (chances, one)
    scores, top = TopK (best, count)
    cells = Gather (top, first)
    all_ids = ArgMax <axis = 1, keepdims = 0> (chances)
    ids = Gather <axis = 1> (all_ids, cells)
    class_ids = Cast <to = 6> (ids)
    kept = Gather <axis = 2> (all_boxes, cells)
"""
_FROM_CENTERS = """
    centers, sides = Split <axis = 1, num_outputs = 2> (kept)
    reach = Mul (sides, half)
    near = Sub (centers, reach)
    far = Add (centers, reach)
    corners = Concat <axis = 1> (near, far)
    boxes = Transpose <perm = [0, 2, 1]> (corners)
"""
_FROM_ROWS = """
    boxes, score_column, id_column = Split <axis = 2> (head, box_score_id)
    scores = Flatten (score_column)
    ids = Flatten (id_column)
    class_ids = Cast <to = 6> (ids)
"""
_ENDINGS = {
    "corners": _BEST_CELLS + "boxes = Transpose <perm = [0, 2, 1]> (kept)",
    "centers": _BEST_CELLS + _FROM_CENTERS,
    "selected": _FROM_ROWS,
}


def is_ultralytics(model: onnx.ModelProto) -> bool:
    keys = {entry.key for entry in model.metadata_props}
    return "names" in keys and METADATA_KEY not in keys


def open_ultralytics(model: onnx.ModelProto, path: Path, options: ImportOptions) -> ImportedModel:
    options.refuse_all_but("size_px", "max_candidates", model=path)
    file = UltralyticsFile(model, path, options.size_px)
    if options.max_candidates and not file.is_raw and file.spec.nms_iou is None:
        raise InputError(f"{path} selects its own boxes. Leave `max_candidates` out, and use its max_det.")
    file.spec = file.spec.replace(max_candidates=options.max_candidates or _CANDIDATES)
    precision: Precision = "fp16" if file.is_half else "fp32"
    compare = partial(compare_with_original, file.detect, precision=precision, name=path.name)
    return ImportedModel(file.spec, partial(wrap, file), compare)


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
        self._session = open_session(model.SerializeToString(), path)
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
                "or give a `size_px` whose sides are multiples of its stride, usually 32."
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
                        f"The input of {self.path} is fixed at {width}x{height}. Leave `size_px` out, or "
                        "export it from Ultralytics with another imgsz or with dynamic=True."
                    )
                return width, height
        raise ModelError(f"{self.path} states no input size of up to {MAX_SIDE_PX} px. Add `size_px`.")

    def _open_nms(self) -> float | None:
        """Lift the limits on overlap and score of built-in NMS, and return the one on overlap."""
        graph, iou = GraphIndex(self.model), None
        selections = [node for node in graph.nodes if node.op_type == "NonMaxSuppression"]
        arguments = self._literal("args") if selections else None
        if isinstance(arguments, dict) and arguments.get("agnostic_nms"):
            raise ModelError(
                f"{self.path} suppresses across classes, and rgbd-edge does so within each. "
                "Export it without agnostic_nms."
            )
        for node in selections:
            iou = self._replace_constant(graph, node, 3, 1.0)
            del node.input[4:]
        for node in graph.nodes:
            if selections and node.op_type == "Greater":
                self._replace_constant(graph, node, 1, 0.0)
        return None if iou is None else round(iou, 3)

    def _replace_constant(self, graph: GraphIndex, node: onnx.NodeProto, index: int, value: float) -> float:
        """Give an input of `node` a constant of its own, and return the old value."""
        name = node.input[index] if index < len(node.input) else ""
        cast = graph.producer.get(name)  # FP16 files cast the constants of NMS back to FP32
        source = cast.input[0] if cast and cast.op_type == "Cast" else name
        maker = graph.producer.get(source)
        stored = (
            maker.attribute[0].t if maker and maker.op_type == "Constant" else graph.constants.get(source)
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


def wrap(original: UltralyticsFile) -> onnx.ModelProto:
    """Built-in NMS is cut off and left to the host, as TensorRT-RTX cannot build it."""
    width, height = original.spec.size_px
    model = plain_graph(original.model, original.path, (1, 3, height, width))
    graph = GraphIndex(onnx.compose.add_prefix(model, "yolo/"))
    output = graph.model.graph.output[0].name
    if original.is_raw:
        return _around(original, graph, output, "centers", original.on_black.shape[1])
    if original.spec.nms_iou is None:
        return _around(original, graph, output, "selected", len(original.on_black))
    head = _head_before_nms(original, graph)
    # Some versions give NMS corners, and some centers. The file does not say, so its best box decides.
    graphs = [_around(original, graph, head, form, graph.shape(head)[2]) for form in ("corners", "centers")]

    def miss_px(graph: onnx.ModelProto) -> float:
        boxes = OnnxRuntimeBackend(graph.SerializeToString()).run()["boxes"][0]
        return float(np.abs(boxes - original.on_black[0, :4]).max(axis=1).min())

    return min(graphs, key=miss_px)


def _head_before_nms(original: UltralyticsFile, graph: GraphIndex) -> str:
    before = graph.upstream(node.input[1] for node in graph.nodes if node.op_type == "NonMaxSuppression")
    for name in (node.output[0] for node in reversed(graph.nodes) if node.name in before):
        match graph.shape(name):
            case (1, rows, cells) if cells and rows == 4 + len(original.spec.labels):
                return name
    raise ModelError(f"The NMS in {original.path} cannot be taken off. Export it without nms=True.")


def _around(
    original: UltralyticsFile, graph: GraphIndex, head: str, form: str, count: int
) -> onnx.ModelProto:
    """`head` holds `count` boxes: "selected" rows, or a raw head's "centers" or "corners"."""
    builder, (width, height) = GraphBuilder(graph), original.spec.size_px
    builder.add_text("pixels = Cast <to = 1> (color)  planes = Transpose <perm = [0, 3, 1, 2]> (pixels)")
    builder.add(
        "Mul", ["planes", builder.constant("gain", np.float32(1 / 255))], graph.model.graph.input[0].name
    )
    for node in graph.nodes:
        builder.keep(node)
    builder.add("Identity", [head], "head")
    count = count if form == "selected" else min(count, original.spec.max_candidates)
    integers = {"box_and_scores": [4, len(original.spec.labels)], "box_score_id": [4, 1, 1], "count": [count]}
    constants = {name: np.array(value, np.int64) for name, value in integers.items()}
    builder.add_text(_ENDINGS[form], **constants, first=np.int64(0), one=np.int64([1]), half=np.float32(0.5))
    model = builder.finish(
        [make_tensor_value_info("color", TensorProto.UINT8, [1, height, width, 3])],
        [
            make_tensor_value_info("boxes", TensorProto.FLOAT, [1, count, 4]),
            make_tensor_value_info("scores", TensorProto.FLOAT, [1, count]),
            make_tensor_value_info("class_ids", TensorProto.INT32, [1, count]),
        ],
    )
    return replace_metadata(
        model, original.spec.replace(max_candidates=count, fp32_nodes=decoding_nodes(GraphIndex(model)))
    )
