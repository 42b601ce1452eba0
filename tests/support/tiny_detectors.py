"""Tiny detectors with the heads of YOLOv8, YOLOX and YOLOv5, as rgbd-export leaves an imported file."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from rgbd_edge.core.onnx_file import OPSET, replace_metadata
from rgbd_edge.core.spec import ModelSpec

WIDTH, HEIGHT = 96, 64
LABELS = ("person", "couch", "cup", "dog")  # as many as a box has values, so widths alone tell nothing
ANCHORS_PX = {8: [(10, 13), (16, 30)], 16: [(30, 20), (22, 45)], 32: [(60, 40), (70, 58)]}
LICENCE = "AGPL-3.0 License"
_K, _BINS = 40, 4


class _Graph:
    def __init__(self):
        self.nodes, self.constants, self.rng = [], [], np.random.default_rng(0)

    def __call__(self, operator, *inputs, outputs=1, **attributes):
        name = f"{operator}{len(self.nodes)}"
        results = [f"{name}:{n}" for n in range(outputs)] if isinstance(outputs, int) else outputs
        self.nodes.append(helper.make_node(operator, map(self._named, inputs), results, name, **attributes))
        return results if len(results) > 1 else results[0]

    def _named(self, value):
        if isinstance(value, str):
            return value
        value = np.asarray(value)
        value = value.astype(np.float32 if value.dtype.kind == "f" else np.int64)
        self.constants.append(numpy_helper.from_array(value, f"constant{len(self.constants)}"))
        return self.constants[-1].name

    def conv(self, x, inputs, outputs, kernel=1, stride=1, group=1, bias=0.0):
        weights = self.rng.normal(
            0, 1.5 / kernel / (inputs / group) ** 0.5, (outputs, inputs // group, kernel, kernel)
        )
        biases = self.rng.normal(bias, 0.3, outputs)
        return self("Conv", x, weights, biases, strides=[stride] * 2, pads=[kernel // 2] * 4, group=group)

    def block(self, x, inputs=8, stride=1, **more):
        x = self.conv(x, inputs, 8, 3, stride, **more)
        return self("Mul", x, self("Sigmoid", x))


def _pyramid(g, family, extra):
    x = g("Transpose", g("Cast", "color", to=TensorProto.FLOAT), perm=[0, 3, 1, 2])
    x = g("Mul", x, 1 / 255)
    if family == "yolox":  # BGR, and its stem, which stacks every second pixel
        x = g("Sub", g("Gather", x, [2, 1, 0], axis=1), np.reshape([0.4, 0.5, 0.6], (3, 1, 1)))
        x = g.block(g("Gather", g("SpaceToDepth", x, blocksize=2), np.arange(12)[::-1], axis=1), 12)
    elif family == "yolov5":  # the same, as slices
        x = g("Slice", x, [-1], [-(2**62)], [1], [-1])
        parts = [g("Slice", x, start, [HEIGHT, 2**62], [2, 3], [2, 2]) for start in np.ndindex(2, 2)]
        x = g.block(g("Concat", *parts, axis=1), 12)
    else:
        x = g.block(x, 3, 2)
    at8 = g.block(g("LeakyRelu", g.conv(x, 8, 8, 3, 2), alpha=0.1), stride=2)
    first, second = g("Split", at8, [4, 4], axis=1, outputs=2)
    at8 = g("Add", at8, g.block(g("Concat", second, first, axis=1), group=8))
    at16 = g.block(extra(g, at8) if extra else at8, stride=2)
    at32 = g("MaxPool", g.block(at16, stride=2), kernel_shape=[3, 3], pads=[1] * 4)
    maps = {32: at32}
    for stride, lateral in (16, at16), (8, at8):
        enlarged = g("Resize", maps[2 * stride], "", [1.0, 1, 2, 2])
        maps[stride] = g.block(g("Concat", enlarged, lateral, axis=1), 16)
    return maps


def _level(g, family, x, stride):
    """Centers, sizes and scores, each as (1, values, boxes)."""
    classes, grid = len(LABELS), np.indices((HEIGHT // stride, WIDTH // stride), float)[::-1].reshape(2, -1)

    def predict(width, bias=0.0):
        return g("Reshape", g.conv(x, 8, width, bias=bias), [1, width, -1])

    if family == "yolov8":
        bins = g("Reshape", predict(4 * _BINS), [1, 4, _BINS, -1])
        shares = g("Softmax", g("Transpose", bins, perm=[0, 2, 1, 3]), axis=1)
        sides = g(
            "Reshape", g("Conv", shares, np.arange(_BINS, dtype=float).reshape(1, -1, 1, 1)), [1, 4, -1]
        )
        before, after = g("Split", g("Mul", sides, float(stride)), [2, 2], axis=1, outputs=2)
        centers = g("Add", g("Mul", g("Sub", after, before), 0.5), (grid + 0.5) * stride)
        return centers, g("Add", before, after), g("Sigmoid", predict(classes, -2))
    if family == "yolox":
        scores = g("Mul", g("Sigmoid", predict(classes, -1)), g("Sigmoid", predict(1)))
        place, size = g("Split", predict(4), [2, 2], axis=1, outputs=2)
        return g("Mul", g("Add", place, grid), float(stride)), g("Mul", g("Exp", size), float(stride)), scores
    rows = g("Reshape", predict(2 * (5 + classes)), [1, 2, 5 + classes, -1])
    rows = g("Sigmoid", g("Reshape", g("Transpose", rows, perm=[0, 2, 1, 3]), [1, 5 + classes, -1]))
    place, size, sure, chances = g("Split", rows, [2, 2, 1, classes], axis=1, outputs=4)
    centers = g("Add", g("Mul", place, 2.0 * stride), (np.tile(grid, 2) - 0.5) * stride)
    anchors = np.repeat(np.transpose(ANCHORS_PX[stride]), grid.shape[1], axis=1)
    return centers, g("Mul", g("Mul", size, size), 4.0 * anchors), g("Mul", sure, chances)


def write_detector(path, family="yolov8", extra=None, reach=0.5, **spec):
    """`extra` adds nodes to the backbone. A `reach` other than half a box's size makes an unknown head."""
    g = _Graph()
    levels = [_level(g, family, x, stride) for stride, x in _pyramid(g, family, extra).items()]
    centers, sizes, chances = (g("Concat", *parts, axis=2) for parts in zip(*levels, strict=True))
    half = g("Mul", sizes, reach)
    corners = g("Concat", g("Sub", centers, half), g("Add", centers, half), axis=1)
    _, top = g("TopK", g("ReduceMax", chances, [1], keepdims=0), [_K], outputs=["scores", "top"])
    cells = g("Gather", top, 0)
    g("Transpose", g("Gather", corners, cells, axis=2), perm=[0, 2, 1], outputs=["boxes"])
    ids = g("Gather", g("ArgMax", chances, axis=1, keepdims=0), cells, axis=1)
    g("Cast", ids, to=TensorProto.INT32, outputs=["class_ids"])
    port = helper.make_tensor_value_info
    outputs = [
        port("boxes", TensorProto.FLOAT, [1, _K, 4]),
        port("scores", TensorProto.FLOAT, [1, _K]),
        port("class_ids", TensorProto.INT32, [1, _K]),
    ]
    inputs = [port("color", TensorProto.UINT8, [1, HEIGHT, WIDTH, 3])]
    graph = helper.make_graph(g.nodes, family, inputs, outputs, g.constants)
    described = {"architecture": family, "inputs": "color", "options": {"licence": LICENCE}} | spec
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)])
    whole = ModelSpec(labels=LABELS, size_px=(WIDTH, HEIGHT), pad_value=114, max_candidates=_K, **described)
    onnx.save(replace_metadata(model, whole), path)
    return path
