"""rgbd-export"""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from rgbd_edge.cli import options
from rgbd_edge.cli.progress import ProgressLine
from rgbd_edge.cli.shell import Command, new_app, run_app, say_each_message_once
from rgbd_edge.core.errors import printable
from rgbd_edge.core.model_files import STARTER
from rgbd_edge.core.spec import ChannelOrder, Inputs, Precision, Resize, Target, parse_size_px

if TYPE_CHECKING:
    from rgbd_edge.export.exporter import ExportResult

app = new_app()
_result = partial(Option, rich_help_panel="Result")
_check = partial(Option, rich_help_panel="Checks")
_imported = partial(Option, rich_help_panel="What an imported model does not record")


@app.command(cls=Command)
@options.with_source_options
def export(
    model: Annotated[
        str,
        Argument(
            help="A checkpoint, an FP32 export, FILE.py:FUNCTION that returns a PyTorch module, an "
            ".onnx file from elsewhere, a Hugging Face detector's folder or OWNER/NAME, a Lightnet .pt file, "
            "or 'starter'."
        ),
    ] = STARTER,
    output: Annotated[Path | None, _result("--output", "-o", help="The .onnx file to write.")] = None,
    precision: Annotated[Precision, _result(help="The precision of the network's body.")] = "fp32",
    target: Annotated[
        Target | None, _result(help="What will run it. [default: cpu; tensorrt for fp16 or --engine]")
    ] = None,
    size_px: Annotated[
        str | None, _result("--size", metavar="WxH", help="The input size. [default: the model's own]")
    ] = None,
    max_candidates: Annotated[
        int | None,
        _result(
            "--top-k",
            metavar="K",
            help="How many candidate boxes the graph outputs. An object takes about 10.",
        ),
    ] = None,
    engine: Annotated[
        bool, _result("--engine", help="Build and check the TensorRT engine, on this GPU.")
    ] = False,
    data: Annotated[
        str | None, _check(help="A dataset or a recording, to calibrate and check on. [default: simulated]")
    ] = None,
    detections: Annotated[
        Path | None,
        _check(help="A JSON file of what an imported .onnx file finds in a few frames of --data."),
    ] = None,
    max_ap_drop_points: Annotated[
        float | None,
        _check("--max-ap-drop", help="The AP points that may be lost. [default: 0.5 for fp16, 1 for int8]"),
    ] = None,
    family: Annotated[
        str | None,
        _imported(
            metavar="NAME|FILE",
            help="How an .onnx file is fed and read: yolov5, yolov7, yolox, nanodet, nanodet-plus, detr, "
            "ultralytics, or a TOML file that describes it.",
        ),
    ] = None,
    labels: Annotated[str | None, _imported(metavar="A,B|coco|FILE", help="The classes, in order.")] = None,
    inputs: Annotated[
        Inputs | None, _imported(help="The sensors to give a module. [default: all that it reads]")
    ] = None,
    resize: Annotated[Resize | None, _imported(help="How training fitted a frame into the input.")] = None,
    pad_value: Annotated[int | None, _imported(help="The gray of a letterbox's margins, 0 to 255.")] = None,
    nms_iou: Annotated[float | None, _imported(help="The overlap that suppresses a weaker box.")] = None,
    depth_range_m: Annotated[
        tuple[float, float] | None,
        _imported("--depth-range", metavar="MIN MAX", help="The meters that map to 0 and 1."),
    ] = None,
    channel_order: Annotated[
        ChannelOrder | None, _imported(help="The channel order of the training images.")
    ] = None,
    anchors: Annotated[
        str | None,
        _imported(
            metavar="W,H,...", help="Lightnet: anchors in cells of 32 pixels. [default: its five for VOC]"
        ),
    ] = None,
    fuse_at: Annotated[
        int | None, _imported(help="Lightnet: the fusion level, where the file leaves it open.")
    ] = None,
    **source_options: Any,
) -> None:
    """Write a model as one ONNX file, after checking that it gives the same detections."""
    arguments: dict[str, Any] = (
        locals() | source_options | {"size_px": parse_size_px(size_px) if size_px else None}
    )
    del arguments["source_options"]
    from rgbd_edge.export.exporter import export_model

    say_each_message_once()
    with ProgressLine() as progress:
        result = export_model(**arguments, on_progress=progress)
    if output:
        _print_export(result)
    if parity := result.engine_parity:
        print(f"{result.engine_path}\nAgainst its ONNX file on {parity.frames} frames: {parity}")


def _print_export(result: "ExportResult") -> None:
    spec, lowered, size_mb = result.spec, result.lowered, result.path.stat().st_size / 1e6
    kind = f"{spec.precision} for {spec.target}, {spec.size_px[0]}x{spec.size_px[1]}"
    print(f"{printable(str(result.path))}: {kind}, {size_mb:.1f} MB")
    if parity := result.parity:
        print(f"fp32 against {parity.reference} on {parity.frames} frames: {parity}")
    if result.evidence and result.evidence.found:
        print(f"From picture to boxes: {result.evidence.found}")
    if lowered is None:
        return
    parity = lowered.parity
    print(f"{spec.precision} against fp32 on {parity.frames} frames: {parity}")
    drops = ", ".join(f"{drop:.2f} {condition}" for condition, drop in parity.ap_drops_points.items())
    lost = f"AP points lost: {drops}" if drops else "too few objects in these frames to measure AP"
    print(f"By {'the labels' if lowered.labelled else 'the fp32 detections'}, {lost}")
    if spec.precision == "int8":
        print(f"Ranges: {lowered.method}")
    if lowered.float_layers:
        names = printable(", ".join(lowered.float_layers))
        print(f"Kept at higher precision, {lowered.float_work_share:.0%} of the multiplications: {names}")


def main() -> None:
    run_app(app)
