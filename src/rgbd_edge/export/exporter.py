"""From a model to an ONNX file and its engine, which are kept only if they give the same detections."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, get_args

import onnx

from rgbd_edge.core.errors import InputError, require_choice, require_number
from rgbd_edge.core.files import StrPath, check_outputs, write_atomic
from rgbd_edge.core.model_files import (
    STARTER,
    STARTER_CHECKPOINT,
    STARTER_FP16,
    STARTER_FP32,
    is_checkpoint,
    model_path,
)
from rgbd_edge.core.onnx_file import replace_metadata, spec_of
from rgbd_edge.core.parity import Parity
from rgbd_edge.core.progress import OnProgress
from rgbd_edge.core.spec import ChannelOrder, ModelSpec, Precision, Target
from rgbd_edge.core.system import has_torch
from rgbd_edge.export.importers import find_model, open_model
from rgbd_edge.export.importers.base import ImportOptions
from rgbd_edge.export.precision.guard import Lowered, lower
from rgbd_edge.export.precision.targets import TARGETS
from rgbd_edge.export.samples import MAX_FRAMES, read_samples
from rgbd_edge.runtime.backends.onnx_runtime import OnnxRuntimeBackend
from rgbd_edge.runtime.backends.tensorrt.engines import Engines

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from rgbd_edge.capture.options import SourceOptions

_FP32_FRAMES = 12  # rounding errors show on any frame, so a few will do


@dataclass(frozen=True)
class ExportResult:
    """What `export_model` wrote, and the checks that it passed.

    Attributes:
        path: The ONNX file.
        spec: How that file describes itself.
        parity: The FP32 graph against the original. None where the model was one of our ONNX files already.
        lowered: What the accuracy guard found, for FP16 and INT8.
        engine_path: The TensorRT engine in this machine's cache, if one was asked for.
        engine_parity: That engine against the ONNX file.
    """

    path: Path
    spec: ModelSpec
    parity: Parity | None = None
    lowered: Lowered | None = None
    engine_path: Path | None = None
    engine_parity: Parity | None = None


def export_model(
    model: StrPath = STARTER,
    output: StrPath | None = None,
    *,
    precision: Precision = "fp32",
    target: Target | None = None,
    data: StrPath | None = None,
    size_px: tuple[int, int] | None = None,
    max_ap_drop_points: float | None = None,
    engine: bool = False,
    labels: Sequence[str] | str | None = None,
    depth_range_m: tuple[float, float] | None = None,
    anchors: Sequence[Sequence[float]] | str | None = None,
    channel_order: ChannelOrder | None = None,
    fuse_at: int | None = None,
    on_progress: OnProgress | None = None,
    **source_options: "Unpack[SourceOptions]",
) -> ExportResult:
    """Write a model as one ONNX file, after checking that it gives the same detections.

    Args:
        model: A checkpoint, an FP32 export, an Ultralytics .onnx file, a Hugging Face detector's folder or
            OWNER/NAME, a Lightnet YoloFusion .pt file, or "starter".
        output: The .onnx file to write. Leave it out to build only the `engine` of an ONNX file.
        precision: "fp32", "fp16" or "int8", for the network's body.
        target: "cpu" or "tensorrt". The default is "cpu", but for FP16 or with `engine`.
        data: A dataset or any source, to calibrate and check on. The default is simulated frames.
        size_px: The input's width and height, if not the model's own.
        max_ap_drop_points: The AP points that lowering may lose: by default 0.5 for FP16 and 1 for INT8.
        engine: Also build and check the TensorRT engine, on this machine's GPU.
        labels: The classes in their training order, for a model that does not name them.
        depth_range_m: The meters that training mapped to 0 and 1, for a model that does not record them.
        anchors: For Lightnet, widths and heights in cells of 32 pixels, if not its own.
        channel_order: "rgb" or "bgr", as the training images were.
        fuse_at: For Lightnet, the fusion level, where the file leaves it open.
        on_progress: Told how far the longer steps have come.
        **source_options: How to read `data`, as for `open_source`.

    Raises:
        ParityError: The result differs from the model by more than its precision allows.
    """
    require_choice("precision", precision, get_args(Precision))
    require_choice("target", target, TARGETS)
    if max_ap_drop_points != float("inf"):
        require_number("max_ap_drop_points", max_ap_drop_points, 0)
    names = [name.strip() for name in labels.split(",")] if isinstance(labels, str) else labels
    options = ImportOptions(
        size_px, None if names is None else tuple(names), depth_range_m, anchors, channel_order, fuse_at
    )
    if output is None:
        if not engine or precision != "fp32" or options != ImportOptions():
            raise InputError(
                "Name the .onnx file to write with `output`. `engine` alone builds one as it is."
            )
        return _build_engine(model_path(model, STARTER_FP16), data, source_options)

    output = Path(output).expanduser()
    target = target or ("tensorrt" if engine or precision == "fp16" else "cpu")
    if output.suffix.lower() != ".onnx":
        raise InputError(f"The output's name must end in .onnx, and {output} does not.")
    if precision == "fp16" and not TARGETS[target].has_fp16:
        raise InputError("A CPU would run fp16 as fp32. Set `target` to tensorrt, or `precision` to int8.")
    if data is None and precision == "int8" and model != STARTER:
        raise InputError(
            "INT8 takes its ranges from frames like yours. Give a dataset or recording as `data`."
        )
    # For a lower precision, the starter's FP32 file spares the tracing, and a board has no torch anyway.
    traced = size_px is not None or (precision == "fp32" and has_torch())
    path = find_model(model, STARTER_CHECKPOINT if traced else STARTER_FP32)
    check_outputs({"output": output}, {"model": path})
    imported = open_model(path, options)
    count = 2 * _FP32_FRAMES if precision == "fp32" else MAX_FRAMES
    samples = read_samples(data or "simulated", imported.spec, count, **source_options)
    graph, parity, lowered = imported.build_graph(), None, None
    if imported.compare:  # at FP32 in any case: wider limits could hide a fault in tracing
        parity = imported.compare(
            OnnxRuntimeBackend(graph.SerializeToString()), samples.held_out[:_FP32_FRAMES]
        )
        parity.require(f"The fp32 graph differs from {parity.reference}", f"{output} was not written.")
    if precision != "fp32":
        lowered = lower(graph, precision, target, samples, max_ap_drop_points, on_progress)
    graph = lowered.graph if lowered else replace_metadata(graph, spec_of(graph).replace(target=target))
    onnx.checker.check_model(graph, full_check=True)
    write_atomic(output, graph.SerializeToString())
    result = _build_engine(output, data, source_options) if engine else ExportResult(output, spec_of(graph))
    return replace(result, parity=parity, lowered=lowered)


def _build_engine(path: Path, data: StrPath | None, source_options: "SourceOptions") -> ExportResult:
    """The plan that `Detector` will load, checked on `data` or on simulated frames."""
    if is_checkpoint(path):
        raise InputError(
            f"An engine is built from an ONNX file, and {path} is a checkpoint. Name one with `output`."
        )
    engines = Engines(path)
    frames = None if data is None else read_samples(data, engines.spec, **source_options).held_out
    plan, parity = engines.prepare(frames)
    return ExportResult(path, engines.spec, engine_path=plan, engine_parity=parity)
