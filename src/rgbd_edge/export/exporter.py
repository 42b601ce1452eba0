"""From a model to an ONNX file and its engine, which are kept only if they give the same detections."""

import logging
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, get_args

import onnx

from rgbd_edge.core.errors import InputError, ModelError, require_choice, require_number
from rgbd_edge.core.files import Paths, StrPath, check_outputs, write_atomic
from rgbd_edge.core.model_files import (
    STARTER,
    STARTER_CHECKPOINT,
    STARTER_FP16,
    STARTER_FP32,
    is_checkpoint,
    model_path,
)
from rgbd_edge.core.onnx_file import read_onnx, replace_metadata, spec_of
from rgbd_edge.core.parity import Parity
from rgbd_edge.core.progress import OnProgress
from rgbd_edge.core.spec import METADATA_KEY, ChannelOrder, Inputs, ModelSpec, Precision, Resize, Target
from rgbd_edge.core.system import has_torch
from rgbd_edge.export.graph import GraphIndex
from rgbd_edge.export.importers import find_model, open_model
from rgbd_edge.export.importers.base import Evidence, ImportOptions, labels_file, read_labels
from rgbd_edge.export.importers.foreign.description import family_file
from rgbd_edge.export.precision.guard import Lowered, lower
from rgbd_edge.export.precision.targets import TARGETS
from rgbd_edge.export.samples import MAX_FRAMES, read_samples
from rgbd_edge.runtime.backends.onnx_runtime import OnnxRuntimeBackend
from rgbd_edge.runtime.backends.tensorrt.engines import Engines

if TYPE_CHECKING:
    import torch
    from typing_extensions import Unpack

    from rgbd_edge.capture.options import SourceOptions

logger = logging.getLogger(__name__)

_NAMED_FAULTS = 5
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
        evidence: For an ONNX file from elsewhere, what bears out its description and what was not checked.
    """

    path: Path
    spec: ModelSpec
    parity: Parity | None = None
    lowered: Lowered | None = None
    engine_path: Path | None = None
    engine_parity: Parity | None = None
    evidence: Evidence | None = None


def export_model(
    model: "StrPath | torch.nn.Module" = STARTER,
    output: StrPath | None = None,
    *,
    precision: Precision = "fp32",
    target: Target | None = None,
    data: StrPath | None = None,
    size_px: tuple[int, int] | None = None,
    max_ap_drop_points: float | None = None,
    max_candidates: int | None = None,
    engine: bool = False,
    family: StrPath | None = None,
    detections: StrPath | None = None,
    labels: Sequence[str] | StrPath | None = None,
    inputs: Inputs | None = None,
    resize: Resize | None = None,
    pad_value: int | None = None,
    nms_iou: float | None = None,
    depth_range_m: tuple[float, float] | None = None,
    anchors: Sequence[Sequence[float]] | str | None = None,
    channel_order: ChannelOrder | None = None,
    fuse_at: int | None = None,
    on_progress: OnProgress | None = None,
    **source_options: "Unpack[SourceOptions]",
) -> ExportResult:
    """Write a model as one ONNX file, after checking that it gives the same detections.

    Args:
        model: A checkpoint, an FP32 export, "starter", or a detector from elsewhere: a `torch.nn.Module`,
            a function that returns one as "FILE.py:FUNCTION", an .onnx file, a Hugging Face
            folder or OWNER/NAME, or a Lightnet .pt file. A module's `forward(color, depth)` takes uint8
            (N, H, W, 3) RGB and float32 (N, H, W) meters, or one of them. It returns boxes (N, cells, 4) as
            corners in input pixels, and scores (N, cells, classes) from 0 to 1.
        output: The .onnx file to write. Leave it out to build only the `engine` of an ONNX file.
        precision: "fp32", "fp16" or "int8", for the network's body.
        target: "cpu" or "tensorrt". The default is "cpu", but for FP16 or with `engine`.
        data: A dataset or any source, to calibrate and check on. The default is simulated frames.
        size_px: The input's width and height, if not the model's own.
        max_ap_drop_points: The AP points that lowering may lose: by default 0.5 for FP16 and 1 for INT8.
            Infinity asks for no measurement of AP.
        max_candidates: K, how many of its best candidates the graph hands on. An object takes about 10.
        engine: Also build and check the TensorRT engine, on this machine's GPU.
        family: How an ONNX file from elsewhere is fed and read: "yolov5", "yolov7", "yolox", "nanodet",
            "nanodet-plus", "detr", "ultralytics", or a TOML file that describes it.
        detections: A JSON file with what that model finds in a few frames of `data`, by your own code.
            The description is held to it, or else to the labels of `data`.
        labels: The classes in their training order, for a model that does not name them. Also "coco",
            or a file with a name on each line.
        inputs: For a module, "both", "color" or "depth". The default is the sensors that it reads.
        resize: "letterbox", "corner" (padded right and below) or "stretch", as in training. For a module,
            the default is "letterbox".
        pad_value: The gray of a letterbox's margins, from 0 to 255. For a module, the default is 0.
        nms_iou: The overlap above which a weaker box is suppressed. For a module, the default is 0.6.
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
    options = ImportOptions(
        size_px=size_px,
        labels=read_labels(labels),
        depth_range_m=depth_range_m,
        anchors=anchors,
        channel_order=channel_order,
        fuse_at=fuse_at,
        max_candidates=max_candidates,
        inputs=inputs,
        resize=resize,
        pad_value=pad_value,
        nms_iou=nms_iou,
        family=family,
        detections=detections,
    )
    if output is None:
        if (
            not engine
            or precision != "fp32"
            or options != ImportOptions()
            or not isinstance(model, str | os.PathLike)
        ):
            raise InputError(
                "Name the .onnx file to write with `output`. `engine` alone builds one as it is."
            )
        return _build_engine(model_path(model, STARTER_FP16), data, source_options)

    output = Path(output).expanduser()
    target = target or ("tensorrt" if engine or precision == "fp16" else "cpu")
    if output.suffix.lower() != ".onnx":
        raise InputError(f"The output's name must end in .onnx, and {output} does not.")
    if output.is_dir():
        raise InputError(f"{output} is a folder. Give the name of a file to write.")
    if precision == "fp16" and not TARGETS[target].has_fp16:
        raise InputError("A CPU would run fp16 as fp32. Set `target` to tensorrt, or `precision` to int8.")
    if data is None and precision == "int8" and model != STARTER:
        raise InputError(
            "INT8 takes its ranges from frames like yours. Give a dataset or recording as `data`."
        )
    # For a lower precision, the starter's FP32 file spares the tracing, and a board has no torch anyway.
    traced = size_px or max_candidates or (precision == "fp32" and has_torch() and find_spec("onnxscript"))
    path = find_model(model, STARTER_CHECKPOINT if traced else STARTER_FP32)
    read = {"labels": labels_file(labels), "family": family_file(family), "detections": detections}
    _check_output(output, {"model": path} | read)
    imported = open_model(model, path, options)
    count = 2 * _FP32_FRAMES if precision == "fp32" else MAX_FRAMES
    simulated = "simulated:stills" if {"object", "person"} <= set(imported.spec.labels) else "simulated"
    samples = read_samples(data or simulated, imported.spec, count, **source_options)
    check_outputs({"output": output}, {"data": samples.paths})
    graph, parity, lowered = imported.build_graph(), None, None
    _require_supported(graph, target)
    if imported.compare:  # at FP32 in any case: wider limits could hide a fault in tracing
        parity = imported.compare(
            OnnxRuntimeBackend(graph.SerializeToString()), samples.held_out[:_FP32_FRAMES]
        )
        parity.require(f"The fp32 graph differs from {parity.reference}", f"{output} was not written.")
    evidence = imported.check_description(data, source_options) if imported.check_description else None
    if evidence and evidence.unchecked:
        remedy = "more frames" if evidence.found else "labelled frames as `data`, or your own `detections`"
        logger.warning("Not checked: %s. That takes %s.", ", ".join(evidence.unchecked), remedy)
    if precision != "fp32":
        lowered = lower(
            graph, precision, target, samples, max_ap_drop_points, on_progress, own_data=bool(data)
        )
    graph = lowered.graph if lowered else replace_metadata(graph, spec_of(graph).replace(target=target))
    onnx.checker.check_model(graph, full_check=True)
    write_atomic(output, graph.SerializeToString())
    result = _build_engine(output, data, source_options) if engine else ExportResult(output, spec_of(graph))
    return replace(result, parity=parity, lowered=lowered, evidence=evidence)


def _check_output(output: Path, inputs: Mapping[str, Paths]) -> None:
    """An earlier export can be made again. Another program's model may be the only copy."""
    check_outputs({"output": output}, inputs)
    with suppress(ModelError, FileNotFoundError):
        there = read_onnx(output)
        if there.graph.node and METADATA_KEY not in {entry.key for entry in there.metadata_props}:
            raise InputError(f"{output} is a model that rgbd-edge did not write. Give another `output`.")


def _require_supported(graph: onnx.ModelProto, target: Target) -> None:
    """An FP32 file for one target often ends up on another, so what that would refuse is said too."""
    for name, rules in TARGETS.items():
        if faults := rules.unsupported(GraphIndex(graph)):
            more = f", and {len(faults) - _NAMED_FAULTS} more" if len(faults) > _NAMED_FAULTS else ""
            message = f"The {name} target does not take {'; '.join(faults[:_NAMED_FAULTS])}{more}."
            if name == target:
                raise ModelError(f"{message} Write that part of the model another way.")
            logger.warning("%s This file will not run there.", message)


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
