"""What all imported color detectors share: the check against the original, and what stays FP32."""

from collections.abc import Callable, Iterator, Sequence
from itertools import cycle

import cv2
import numpy as np
from onnx import NodeProto

from rgbd_edge.core.backend import Backend, Tensors
from rgbd_edge.core.frame import Frame
from rgbd_edge.core.parity import Parity, compare_outputs
from rgbd_edge.core.resize import InputWriter
from rgbd_edge.core.spec import ModelSpec, Precision
from rgbd_edge.export.graph import GraphIndex

Detect = Callable[[Frame], Tensors]  # the original's candidates, in frame pixels
_SHAPES = {"as the input": (1, 1), "wide": (1, 2), "tall": (2, 1)}  # divisors of the width and the height


def compare_with_original(
    detect: Detect, backend: Backend, frames: Sequence[Frame], precision: Precision = "fp32"
) -> Parity:
    """From frame to boxes in frame pixels, so that a wrong way of resizing fails too."""
    writer, results = InputWriter(backend.spec, backend.inputs), []
    for frame in _reshaped(frames, backend.spec):
        placement = writer.write(frame)
        original, ours = dict(detect(frame)), dict(backend.run())
        original["boxes"] = original["boxes"].clip(0, frame.size_px * 2)
        ours["boxes"] = placement.to_frame(ours["boxes"])
        results.append((str(frame.name), compare_outputs(original, ours, precision)))
    return Parity(precision, results)


def _reshaped(frames: Sequence[Frame], spec: ModelSpec) -> Iterator[Frame]:
    """A frame of each shape, to which every library's bilinear filter gives the same pixels.

    Doubling a side mixes neighbors 3 to 1, which is exact for multiples of 4. So the limits can stay tight.
    """
    scale = 2 if spec.resize == "letterbox" else 1  # or padding alone would fit these frames
    for (shape, divisors), frame in zip(_SHAPES.items(), cycle(frames)):
        assert frame.color is not None
        width, height = (np.multiply(spec.size_px, scale) // divisors).tolist()
        color = cv2.resize(frame.color, (width, height), interpolation=cv2.INTER_AREA)
        yield Frame(color // 4 * 4, None, name=f"{frame.name}, {shape}")


def decoding_nodes(wiring: GraphIndex) -> tuple[str, ...]:
    """What comes after all layers. In FP16, a corner at 1,024 px or more would move in whole pixels."""
    layers = [node for node in wiring.nodes if node.op_type in ("Conv", "ConvTranspose", "MatMul", "Gemm")]
    body = wiring.upstream(node.output[0] for node in layers if not _averages_bins(wiring, node))
    return tuple(node.name for node in wiring.nodes if node.name not in body)


def _averages_bins(wiring: GraphIndex, node: NodeProto) -> bool:
    """YOLO turns each side's distribution into a distance by a convolution with weights 0, 1, 2 and so on."""
    if not wiring.is_layer(node):
        return False
    weights = wiring.value(node.input[1]).ravel()
    return np.array_equal(weights, np.arange(weights.size))
