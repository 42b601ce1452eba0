"""From a model to an ONNX file that is written only if it gives the same detections."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import onnx

from rgbd_edge.core.atomic import write_atomic
from rgbd_edge.core.backend import Backend
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.extras import has_torch, require_torch
from rgbd_edge.core.model_files import STARTER, STARTER_CHECKPOINT, STARTER_FP32, is_checkpoint, model_path
from rgbd_edge.core.parity import Parity, compare_backends
from rgbd_edge.core.spec import ModelSpec, Precision, Target
from rgbd_edge.datasets.damage import with_sensors_out
from rgbd_edge.export.guard import Lowered, lower
from rgbd_edge.export.onnx_file import describe, read_onnx, spec_of
from rgbd_edge.export.samples import MAX_FRAMES, read_samples
from rgbd_edge.runtime.backends.onnx_runtime import OnnxRuntimeBackend

_FP32_FRAMES = 12  # rounding errors show on any frame, so a few will do


@dataclass(frozen=True)
class Exported:
    """`parity` is that of the FP32 graph with PyTorch, if it was traced. `lowered` tells the rest."""

    spec: ModelSpec
    parity: Parity | None
    lowered: Lowered | None


def export(
    model: str | Path,
    output: Path,
    *,
    precision: Precision = "fp32",
    target: Target | None = None,
    data: str | Path | None = None,
    size_px: tuple[int, int] | None = None,
    max_ap_drop_points: float = 1.0,
    **source_options: object,
) -> Exported:
    """Convert a checkpoint, or lower the precision of an FP32 ONNX file. `data` is a dataset or a source."""
    # For a lower precision, the starter's FP32 file spares the tracing, and a board has no torch anyway.
    traced = size_px is not None or (precision == "fp32" and has_torch())
    path = model_path(model, STARTER_CHECKPOINT if traced else STARTER_FP32)
    target = target or ("tensorrt" if precision == "fp16" else "cpu")
    if output.suffix.lower() != ".onnx":
        raise InputError(f"The output's name must end in .onnx, and {output} does not.")
    if output.exists() and output.samefile(path):
        raise InputError(f"{output} is the model itself. Write to another file.")
    if (precision, target) == ("fp16", "cpu"):
        raise InputError("A CPU would run fp16 as fp32. Use --target tensorrt, or --precision int8.")
    if data is None and precision == "int8" and model != STARTER:
        raise InputError(
            "INT8 takes its ranges from frames like yours. Add --data with a dataset or recording."
        )
    if not max_ap_drop_points >= 0:
        raise InputError(f"--max-ap-drop is in AP points, 0 or more, not {max_ap_drop_points}.")
    reference, float_graph = _open_original(path, size_px)
    count = 2 * _FP32_FRAMES if precision == "fp32" else MAX_FRAMES
    samples = read_samples(data or "simulated", reference.spec, count, **source_options)
    graph = float_graph()

    parity = None
    if is_checkpoint(path):  # checked at FP32 in any case: wider limits could hide a fault in tracing
        frames = with_sensors_out(samples.held_out[:_FP32_FRAMES], reference.spec)
        parity = compare_backends(reference, OnnxRuntimeBackend(graph.SerializeToString()), frames)
        parity.require("The fp32 graph differs from PyTorch", f"{output} was not written.")
    lowered = None if precision == "fp32" else lower(graph, precision, target, samples, max_ap_drop_points)
    graph = lowered.graph if lowered else describe(graph, spec_of(graph).replace(target=target))
    onnx.checker.check_model(graph, full_check=True)
    write_atomic(output, graph.SerializeToString())
    return Exported(spec_of(graph), parity, lowered)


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
