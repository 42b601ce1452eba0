"""What a graph's last layers mean, found by running its own decoding on made-up values.

Their widths suggest a family, but cannot tell 4 classes from a box, and exporters decode in many ways.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import permutations
from typing import NamedTuple

import numpy as np
import torch
from onnx import NodeProto, TensorProto
from onnx.helper import make_tensor_value_info

from rgbd_edge.core.backend import OUTPUT_NAMES
from rgbd_edge.core.errors import ModelError
from rgbd_edge.core.onnx_session import open_session
from rgbd_edge.core.spec import ModelSpec
from rgbd_edge.export.graph import GraphBuilder, GraphIndex, attribute
from rgbd_edge.models.imported.head import BoxForm, Decoded, Level, decode
from rgbd_edge.models.imported.network import MAX_STRIDE_PX
from rgbd_edge.train.onnx_start.body import BodyReader, Untrainable

_COMPARED = 20
_BOX_TOLERANCE_PX, _SCORE_TOLERANCE = 0.1, 0.01  # the second is a share of the score
_SILENT = -30.0  # a logit that scores nothing
_SMALL = 0.25  # of an anchor's sides: a box that no decoder clips
_ROLES = ("boxes", "classes", "objects")


class _Part(NamedTuple):
    """The rows of a layer that play one role."""

    layer: NodeProto
    rows: slice | np.ndarray = slice(None)


class _Decoder:
    """The graph from its predictors' outputs on."""

    def __init__(self, graph: GraphIndex, predictors: Sequence[NodeProto]) -> None:
        self.shapes = {node.output[0]: graph.shape(node.output[0]) for node in predictors}
        builder = GraphBuilder(graph)
        for node in graph.nodes:
            if node.output[0] not in self.shapes:
                builder.keep(node)
        inputs = [
            make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in self.shapes.items()
        ]
        try:
            self._session = open_session(builder.finish(inputs).SerializeToString())
        except ModelError as error:
            raise Untrainable("its boxes do not come from its last layers alone") from error

    def __call__(self, maps: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        """The maps that are left out find nothing."""
        silent = {name: np.full(shape, _SILENT, np.float32) for name, shape in self.shapes.items()}
        return self._session.run(OUTPUT_NAMES, silent | dict(maps))


def read_head(
    graph: GraphIndex, body: BodyReader, spec: ModelSpec
) -> tuple[BoxForm, tuple[Level, ...], dict[str, np.ndarray]]:
    """How boxes are stated, the levels, and the weights by their names in a `Head`."""
    by_stride = defaultdict(list)
    for node in body.predictors:
        stride_px = body.stride_px(node.output[0])
        if not (stride_px and graph.is_layer(node) and _is_pointwise(graph, node)):
            raise Untrainable(f"its last layer {node.name!r} is not a 1x1 convolution over the picture")
        if MAX_STRIDE_PX % stride_px:
            raise Untrainable(f"it predicts at stride {stride_px}, which does not divide {MAX_STRIDE_PX}")
        by_stride[stride_px].append(node)
    decoder, forms, levels = _Decoder(graph, body.predictors), [], []
    weights: dict[str, np.ndarray] = {}
    for number, (stride_px, layers) in enumerate(sorted(by_stride.items())):
        form, level, parts = _read_level(decoder, body, spec, stride_px, layers)
        forms.append((form, level.bins))
        levels.append(level)
        for role, (layer, rows) in zip(_ROLES, parts, strict=False):
            kernel = graph.value(layer.input[1])
            bias = graph.value(layer.input[2]) if len(layer.input) > 2 else np.zeros(len(kernel), np.float32)
            weights |= {f"{role}.{number}.weight": kernel[rows], f"{role}.{number}.bias": bias[rows]}
    if len(set(forms)) > 1:
        raise Untrainable("its strides state their boxes in different ways")
    return forms[0][0], tuple(levels), weights


def _is_pointwise(graph: GraphIndex, layer: NodeProto) -> bool:
    plain = attribute(layer, "group", 1) == 1 and list(graph.constants[layer.input[1]].dims[2:]) == [1, 1]
    return plain and graph.shape(layer.input[0])[2:] == graph.shape(layer.output[0])[2:]


def _read_level(
    decoder: _Decoder, body: BodyReader, spec: ModelSpec, stride_px: int, layers: list[NodeProto]
) -> tuple[BoxForm, Level, list[_Part]]:
    rng, names = np.random.default_rng(0), [layer.output[0] for layer in layers]
    noise = {name: rng.standard_normal(decoder.shapes[name], np.float32) for name in names}
    theirs, widths = decoder(noise), [decoder.shapes[name][1] for name in names]
    for form, parts in _readings(layers, widths, len(spec.labels)):
        maps = [torch.from_numpy(noise[layer.output[0]][:, rows]) for layer, rows in parts]
        level = Level(
            stride_px,
            tuple(body.tap(part.layer.input[0]) for part in parts),
            bins=maps[0].shape[1] // 4 if form == "sides" else 1,
            anchors_px=_anchors_px(decoder, names[0], len(spec.labels)) if form == "anchors" else (),
        )
        if agrees(theirs, decode(form, [level], [maps]), spec):
            return form, level, parts
    raise Untrainable(
        f"its head is of an unknown kind (at stride {stride_px}, layers of {' and '.join(map(str, widths))} "
        f"channels for {len(spec.labels)} classes)"
    )


def _readings(
    layers: list[NodeProto], widths: list[int], classes: int
) -> Iterator[tuple[BoxForm, list[_Part]]]:
    """Each known head that layers of these widths could be, with its parts in the order of `_ROLES`."""
    if len(layers) == 1 and widths[0] % (5 + classes) == 0:
        rows = np.arange(widths[0]).reshape(-1, 5 + classes)
        yield "anchors", [_Part(layers[0], one.ravel()) for one in (rows[:, :4], rows[:, 5:], rows[:, 4])]
    for order in permutations(range(len(layers))) if len(layers) in (2, 3) else ():
        (boxes, *others), parts = (
            (widths[index] for index in order),
            [_Part(layers[index]) for index in order],
        )
        if boxes % 4 == 0 and others == [classes]:
            yield "sides", parts
        elif boxes == 4 and others == [classes, 1]:
            yield "offsets", parts


def _anchors_px(decoder: _Decoder, name: str, classes: int) -> tuple[tuple[float, float], ...]:
    """Each anchor in turn scores in the middle cell, and its box tells its size."""
    _, channels, rows, columns = shape = decoder.shapes[name]
    size = np.sqrt(_SMALL) / 2
    anchors = []
    for first in range(0, channels, 5 + classes):
        values = np.full(shape, _SILENT, np.float32)
        values[0, first : first + 6, rows // 2, columns // 2] = [0, 0, *[np.log(size / (1 - size))] * 2, 5, 5]
        boxes, scores, _ = decoder({name: values})
        left, top, right, bottom = boxes[0, scores[0].argmax()].tolist()
        anchors.append(((right - left) / _SMALL, (bottom - top) / _SMALL))
    return tuple(anchors)


def agrees(outputs: Sequence[np.ndarray], ours: Decoded, spec: ModelSpec) -> bool:
    """Whether each of a graph's best candidates is among ours, with its box and its score."""
    boxes, scores, class_ids = (one[0] for one in outputs)
    best = np.argsort(-scores)[: min(_COMPARED, ours.boxes.shape[1])]
    limits_px = spec.size_px * 2
    apart_px = np.abs(ours.boxes[0].numpy().clip(0, limits_px) - boxes[best, None].clip(0, limits_px)).max(
        axis=2
    )
    own_scores = ours.scores()[0].numpy().T[class_ids[best]]
    alike = np.isclose(own_scores, scores[best, None], rtol=_SCORE_TOLERANCE, atol=1e-6)
    return bool((alike & (apart_px < _BOX_TOLERANCE_PX)).any(axis=1).all())
