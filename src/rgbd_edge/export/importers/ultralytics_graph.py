"""An Ultralytics file's layers, between our input and our outputs."""

import numpy as np
import onnx
from onnx import TensorProto
from onnx.helper import make_tensor_value_info

from rgbd_edge.core.errors import ModelError
from rgbd_edge.core.onnx_file import replace_metadata
from rgbd_edge.export.graph import GraphIndex, Rewrite
from rgbd_edge.export.importers.base import decoding_nodes
from rgbd_edge.export.importers.plain_graph import plain_graph
from rgbd_edge.export.importers.ultralytics import UltralyticsFile
from rgbd_edge.runtime.backends.onnx_runtime import OnnxRuntimeBackend

_CANDIDATES = 3000  # about 10 cells fire for each object, and the original reports up to 300


def wrap(original: UltralyticsFile) -> onnx.ModelProto:
    """Built-in NMS is cut off and left to the host, as TensorRT-RTX cannot build it."""
    width, height = original.spec.size_px
    model = plain_graph(original.model, original.path, (1, 3, height, width))
    wiring = GraphIndex(onnx.compose.add_prefix(model, "yolo/"))
    output = wiring.model.graph.output[0].name
    if original.is_raw:
        return _around(original, wiring, output, "centers", original.on_black.shape[1])
    if original.spec.nms_iou is None:
        return _around(original, wiring, output, "selected", len(original.on_black))
    head = _head_before_nms(original, wiring)
    # Some versions give NMS corners, and some centers. The file does not say, so its best box decides.
    graphs = [_around(original, wiring, head, form, wiring.shape(head)[2]) for form in ("corners", "centers")]

    def miss_px(graph: onnx.ModelProto) -> float:
        boxes = OnnxRuntimeBackend(graph.SerializeToString()).run()["boxes"][0]
        return float(np.abs(boxes - original.on_black[0, :4]).max(axis=1).min())

    return min(graphs, key=miss_px)


def _head_before_nms(original: UltralyticsFile, wiring: GraphIndex) -> str:
    before = wiring.upstream(node.input[1] for node in wiring.nodes if node.op_type == "NonMaxSuppression")
    for node in reversed(wiring.nodes):
        shape = wiring.shape(node.output[0])
        if (
            node.name in before
            and len(shape) == 3
            and shape[1] == 4 + len(original.spec.labels)
            and all(shape)
        ):
            return node.output[0]
    raise ModelError(f"The NMS in {original.path} cannot be taken off. Export it without nms=True.")


def _around(
    original: UltralyticsFile, wiring: GraphIndex, head: str, form: str, count: int
) -> onnx.ModelProto:
    """`head` holds `count` boxes: "selected" rows, or a raw head's "centers" or "corners"."""
    graph, (width, height) = Rewrite(wiring), original.spec.size_px
    planes = graph.add("Cast", ["color"], "color/float", to=TensorProto.FLOAT)
    planes = graph.add("Transpose", [planes], "color/first", perm=[0, 3, 1, 2])
    graph.add(
        "Mul", [planes, graph.constant("color/scale", np.float32(1 / 255))], wiring.model.graph.input[0].name
    )
    for node in wiring.nodes:
        graph.keep(node)
    if form == "selected":
        _split_rows(graph, head)
    else:
        count = min(count, _CANDIDATES)
        _select(graph, head, form, len(original.spec.labels), count)
    model = graph.finish(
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


def _split_rows(graph: Rewrite, rows: str) -> None:
    """From (1, K, 6): corners, score and class."""
    _slice(graph, rows, "boxes", 0, 4, axis=2)
    graph.add("Gather", [rows, graph.constant("select/score", np.int64(4))], "scores", axis=2)
    classes = graph.add("Gather", [rows, graph.constant("select/class", np.int64(5))], "select/ids", axis=2)
    graph.add("Cast", [classes], "class_ids", to=TensorProto.INT32)


def _select(graph: Rewrite, head: str, form: str, classes: int, count: int) -> None:
    """From (1, 4 + classes, cells): the best cells, each with its likeliest class alone."""
    chances = _slice(graph, head, "select/chances", 4, 4 + classes, axis=1)
    axis = graph.constant("select/axis", np.array([1], np.int64))
    best = graph.add("ReduceMax", [chances, axis], "select/best", keepdims=0)
    top = [best, graph.constant("select/count", np.array([count], np.int64))]
    graph.keep(onnx.helper.make_node("TopK", top, ["scores", "select/top"], "select/top"))
    cells = graph.add("Gather", ["select/top", graph.constant("select/first", np.int64(0))], "select/cells")
    ids = graph.add("ArgMax", [chances], "select/all_ids", axis=1, keepdims=0)
    graph.add(
        "Cast", [graph.add("Gather", [ids, cells], "select/ids", axis=1)], "class_ids", to=TensorProto.INT32
    )
    boxes = graph.add(
        "Gather", [_slice(graph, head, "select/all", 0, 4, axis=1), cells], "select/kept", axis=2
    )
    if form == "centers":
        centers, sides = (_slice(graph, boxes, f"select/from{n}", n, n + 2, axis=1) for n in (0, 2))
        reach = graph.add("Mul", [sides, graph.constant("select/half", np.float32(0.5))], "select/reach")
        corners = [graph.add(op, [centers, reach], f"select/{op}") for op in ("Sub", "Add")]
        boxes = graph.add("Concat", corners, "select/corners", axis=1)
    graph.add("Transpose", [boxes], "boxes", perm=[0, 2, 1])


def _slice(graph: Rewrite, tensor: str, name: str, start: int, stop: int, axis: int) -> str:
    bounds = {"start": start, "stop": stop, "axis": axis}
    inputs = [graph.constant(f"{name}/{role}", np.array([n], np.int64)) for role, n in bounds.items()]
    return graph.add("Slice", [tensor, *inputs], name)
