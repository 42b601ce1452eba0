"""Whether an engine gives the results of its ONNX file, and whether TensorRT works here at all."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from itertools import islice

import numpy as np
import onnx

from rgbd_edge.core.backend import Backend, Tensors, blank_inputs
from rgbd_edge.core.damage import with_sensors_out
from rgbd_edge.core.errors import BackendError
from rgbd_edge.core.frame import Frame
from rgbd_edge.core.parity import TOLERANCES, Parity, compare_backends
from rgbd_edge.core.spec import ModelSpec
from rgbd_edge.runtime.backends.onnx_runtime import OnnxRuntimeBackend
from rgbd_edge.runtime.backends.tensorrt import device, library
from rgbd_edge.runtime.backends.tensorrt.builder import build_plan, strongly_then_weakly
from rgbd_edge.runtime.backends.tensorrt.runner import EngineRunner
from rgbd_edge.sources import open_source

CHECK_FRAMES = 12
_NOISE_FACTOR = 2.5  # rounding every layer to FP16 drifts up to 1.7 times as far as nudging the inputs
_MAX_NOISY_DRIFT = 0.2
_TINY_SPEC = ModelSpec(architecture="tiny", labels=("red",), inputs="color", size_px=(4, 1), max_candidates=4)
# Each of four pixels scores its red, in FP16, and is its own box.
_TINY_GRAPH = """
<ir_version: 9, opset_import: ["": 19]>
tiny (uint8[1, 1, 4, 3] color) => (float[1, 4, 4] boxes, float[1, 4] scores, int32[1, 4] class_ids)
<float[1, 3, 1, 1] red = {0.00390625, 0, 0}, int64[2] row = {1, 4}, int64[1] k = {4},
 float[4, 4] pixels = {0, 0, 1, 1, 1, 0, 2, 1, 2, 0, 3, 1, 3, 0, 4, 1}> {
    half = Cast <to = 10> (color)
    planes = Transpose <perm = [0, 3, 1, 2]> (half)
    weights = Cast <to = 10> (red)
    map = Conv (planes, weights)
    wide = Cast <to = 1> (map)
    flat = Reshape (wide, row)
    scores, best = TopK (flat, k)
    boxes = Gather (pixels, best)
    class_ids = Cast <to = 6> (best)
}
"""


def simulated_frames() -> list[Frame]:
    with open_source("simulated:stills") as source:
        return list(islice(source, CHECK_FRAMES))


def compare_engine(
    engine: Backend, onnx_bytes: bytes, frames: Sequence[Frame], threads: int | None
) -> Parity:
    """With its file on ONNX Runtime's CPU provider. A fused model also meets each sensor blanked."""
    frames = list(with_sensors_out(frames, engine.spec))
    with closing(OnnxRuntimeBackend(onnx_bytes, threads)) as reference:
        parity = compare_backends(reference, engine, frames, name="ONNX Runtime")
        only_drifts = (
            len(parity.faults) == 1 and parity.score_drift > TOLERANCES[parity.precision].score_drift
        )
        if parity.precision != "int8" or not only_drifts:
            return parity
        # Where a model is sure of nothing, the least rounding moves its INT8 scores as far as the limit. So
        # the engine may drift as far as this graph does by itself on these frames, within a second limit.
        noise = compare_backends(reference, _Nudged(reference), frames).score_drift
    if parity.score_drift > min(_NOISE_FACTOR * noise, _MAX_NOISY_DRIFT):
        return parity
    return replace(parity, passed=True, faults=[])


class _Nudged:
    """A back end whose inputs are changed by less than a sensor can tell."""

    def __init__(self, backend: Backend) -> None:
        self._backend, self._random = backend, np.random.default_rng(0)
        self.name, self.spec = backend.name, backend.spec
        self.inputs: Tensors = blank_inputs(self.spec)

    def run(self) -> Tensors:
        for name, tensor in self.inputs.items():
            chance = self._random.random(tensor.shape, np.float32)
            # One level in a few colors, and FP16's rounding in depth.
            nudged = tensor ^ (chance < 0.02) if name == "color" else tensor * (1 + (chance - 0.5) / 1024)
            np.copyto(self._backend.inputs[name], nudged)
        return self._backend.run()

    def close(self) -> None:
        self._backend.close()


def try_tiny_engine() -> str:
    """Build, load and run an engine whose answer is known, in seconds and without the cache."""
    trt, gpu = library.import_tensorrt(), device.open_device()
    graph = onnx.parser.parse_model(_TINY_GRAPH).SerializeToString()

    def attempt(weakly_typed: bool) -> str:
        plan = build_plan(trt, graph, "a tiny graph", current=gpu.current, weakly_typed=weakly_typed)
        with closing(EngineRunner(trt, plan, _TINY_SPEC, gpu)) as engine:
            engine.inputs["color"][0, 0, :, 0] = 64, 192, 0, 128
            outputs = engine.run()
            scores, lefts = outputs["scores"][0], outputs["boxes"][0, :, 0]
            if not np.allclose([scores, lefts], [(0.75, 0.5, 0.25, 0), (1, 3, 0, 2)], atol=0.01):
                raise BackendError(
                    f"{library.version_of(trt)} computes wrong results on {gpu.gpu.name}. Install it again."
                )
        return f"{library.version_of(trt)} built and ran a {'weakly typed ' * weakly_typed}tiny engine"

    return f"{strongly_then_weakly(trt, attempt)} on {gpu.gpu.name}, through {gpu.adapter}"
