"""From a model to an ONNX file that is written only if it gives the same detections."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import onnx

from rgbd_edge.calibrate.ranges import collect_histograms, least_error_range
from rgbd_edge.core.atomic import write_atomic
from rgbd_edge.core.backend import Backend
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.extras import require_torch
from rgbd_edge.core.frame import Frame
from rgbd_edge.core.model_files import STARTER, STARTER_CHECKPOINT, is_checkpoint, model_path
from rgbd_edge.core.parity import Parity, compare_backends
from rgbd_edge.core.resize import frame_inputs
from rgbd_edge.core.spec import ModelSpec, Precision
from rgbd_edge.datasets.damage import with_sensors_out
from rgbd_edge.export.int8 import Layout, quantize
from rgbd_edge.export.onnx_file import read_onnx, spec_of
from rgbd_edge.export.samples import MAX_FRAMES, Samples, read_samples
from rgbd_edge.export.wiring import Wiring
from rgbd_edge.runtime.backends.onnx_runtime import OnnxRuntimeBackend

logger = logging.getLogger(__name__)

_FP32_FRAMES = 12  # rounding errors show on any frame, so a few will do


@dataclass(frozen=True)
class Exported:
    spec: ModelSpec
    reference: str
    parity: Parity


def export(
    model: str | Path,
    output: Path,
    *,
    precision: Precision = "fp32",
    data: str | Path | None = None,
    size_px: tuple[int, int] | None = None,
    **source_options: object,
) -> Exported:
    """Convert a checkpoint, or lower the precision of an FP32 ONNX file. `data` is a dataset or a source."""
    path = model_path(model, STARTER_CHECKPOINT)
    if output.suffix.lower() != ".onnx":
        raise InputError(f"The output's name must end in .onnx, and {output} does not.")
    if output.exists() and output.samefile(path):
        raise InputError(f"{output} is the model itself. Write to another file.")
    if data is None and precision == "int8" and model != STARTER:
        raise InputError(
            "INT8 takes its ranges from frames like yours. Add --data with a dataset or recording."
        )
    count = 2 * _FP32_FRAMES if precision == "fp32" else MAX_FRAMES
    reference, float_graph = _open_original(path, size_px)
    samples = read_samples(data or "simulated", reference.spec, count, **source_options)
    graph = float_graph()
    name = "PyTorch" if is_checkpoint(path) else path.name

    def checked(candidate: onnx.ModelProto, frames: Sequence[Frame]) -> Parity:
        onnx.checker.check_model(candidate, full_check=True)
        converted = OnnxRuntimeBackend(candidate.SerializeToString())
        parity = compare_backends(reference, converted, with_sensors_out(frames, converted.spec))
        parity.require(
            f"The {converted.spec.precision} graph differs from {name}", f"{output} was not written."
        )
        return parity

    # The FP32 graph is checked in any case: INT8's wider limits could hide a fault in tracing.
    parity = checked(graph, samples.held_out[:_FP32_FRAMES])
    if precision == "int8":
        graph = _to_int8(graph, samples)
        parity = checked(graph, samples.held_out)
    write_atomic(output, graph.SerializeToString())
    return Exported(spec_of(graph), name, parity)


def _open_original(
    path: Path, size_px: tuple[int, int] | None
) -> tuple[Backend, Callable[[], onnx.ModelProto]]:
    """The original, and what makes its FP32 graph. Tracing is slow, so it waits until the data is read."""
    if is_checkpoint(path):
        require_torch(f"Exporting the checkpoint {path.name}")
        from rgbd_edge.export.graph import trace
        from rgbd_edge.models.checkpoint import load_checkpoint
        from rgbd_edge.runtime.backends.pytorch import TorchBackend

        network = load_checkpoint(path, size_px)
        return TorchBackend(network), lambda: trace(network)
    graph = read_onnx(path)
    spec = spec_of(graph, path)
    if spec.precision != "fp32":
        raise InputError(f"{path} is already {spec.precision}. Start from its checkpoint or its FP32 export.")
    if size_px not in (None, spec.size_px):
        raise InputError(f"The input size of {path} is fixed. Export its checkpoint with --size instead.")
    return OnnxRuntimeBackend(path), lambda: graph


def _to_int8(graph: onnx.ModelProto, samples: Samples) -> onnx.ModelProto:
    if not samples.calibration:
        raise InputError("INT8 needs at least 2 frames: one to calibrate on, and one to check on.")
    spec = spec_of(graph)
    logger.info("Collecting INT8 ranges on %d frames.", len(samples.calibration))
    inputs = [frame_inputs(frame, spec)[0] for frame in with_sensors_out(samples.calibration, spec)]
    histograms = collect_histograms(graph, list(Layout(Wiring(graph)).tensors), inputs)
    return quantize(graph, {name: least_error_range(found, False) for name, found in histograms.items()})
