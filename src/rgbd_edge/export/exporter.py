"""From a model to an ONNX file that is written only if it gives the same detections."""

from dataclasses import dataclass
from pathlib import Path

import onnx

from rgbd_edge.core.errors import InputError
from rgbd_edge.core.files import write_atomic
from rgbd_edge.core.model_files import STARTER, STARTER_CHECKPOINT, STARTER_FP32, model_path
from rgbd_edge.core.onnx_file import replace_metadata, spec_of
from rgbd_edge.core.parity import Parity
from rgbd_edge.core.spec import ModelSpec, Precision, Target
from rgbd_edge.core.system import has_torch
from rgbd_edge.export.importers import open_original
from rgbd_edge.export.importers.hub import fetch, is_hub_name
from rgbd_edge.export.importers.lightnet_settings import LightnetSettings
from rgbd_edge.export.precision.guard import Lowered, lower
from rgbd_edge.export.samples import MAX_FRAMES, read_samples
from rgbd_edge.runtime.backends.onnx_runtime import OnnxRuntimeBackend

_FP32_FRAMES = 12  # rounding errors show on any frame, so a few will do


@dataclass(frozen=True)
class Exported:
    """`parity` is that of the FP32 graph with `reference`, if it was converted. `lowered` tells the rest."""

    spec: ModelSpec
    reference: str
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
    lightnet: LightnetSettings | None = None,
    **source_options: object,
) -> Exported:
    """Convert or import a model, or lower an FP32 export's precision. `data` is a dataset or a source."""
    # For a lower precision, the starter's FP32 file spares the tracing, and a board has no torch anyway.
    traced = size_px is not None or (precision == "fp32" and has_torch())
    path = Path(model).expanduser()
    if model == STARTER or not (path.is_dir() or is_hub_name(model)):
        path = model_path(model, STARTER_CHECKPOINT if traced else STARTER_FP32)
    target = target or ("tensorrt" if precision == "fp16" else "cpu")
    if output.suffix.lower() != ".onnx":
        raise InputError(f"The output's name must end in .onnx, and {output} does not.")
    if output.exists() and path.exists() and output.samefile(path):
        raise InputError(f"{output} is the model itself. Write to another file.")
    if (precision, target) == ("fp16", "cpu"):
        raise InputError("A CPU would run fp16 as fp32. Use --target tensorrt, or --precision int8.")
    if data is None and precision == "int8" and model != STARTER:
        raise InputError(
            "INT8 takes its ranges from frames like yours. Add --data with a dataset or recording."
        )
    if not max_ap_drop_points >= 0:
        raise InputError(f"--max-ap-drop is in AP points, 0 or more, not {max_ap_drop_points}.")
    original = open_original(fetch(str(model)) if is_hub_name(model) else path, size_px, lightnet)
    count = 2 * _FP32_FRAMES if precision == "fp32" else MAX_FRAMES
    samples = read_samples(data or "simulated", original.spec, count, **source_options)
    graph = original.float_graph()

    parity = None
    if original.compare:  # checked at FP32 in any case: wider limits could hide a fault in tracing
        frames = samples.held_out[:_FP32_FRAMES]
        parity = original.compare(OnnxRuntimeBackend(graph.SerializeToString()), frames)
        parity.require(f"The fp32 graph differs from {original.name}", f"{output} was not written.")
    lowered = None if precision == "fp32" else lower(graph, precision, target, samples, max_ap_drop_points)
    graph = lowered.graph if lowered else replace_metadata(graph, spec_of(graph).replace(target=target))
    onnx.checker.check_model(graph, full_check=True)
    write_atomic(output, graph.SerializeToString())
    return Exported(spec_of(graph), original.name, parity, lowered)
