"""rgbd-export"""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from rgbd_edge.cli import options
from rgbd_edge.cli.shell import Command, new_app, run_app
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.model_files import STARTER
from rgbd_edge.core.spec import Precision, Target, parse_size_px
from rgbd_edge.export.importers.lightnet_settings import ChannelOrder, LightnetSettings, parse_anchors

if TYPE_CHECKING:
    from rgbd_edge.export.exporter import Exported

app = new_app()
_lightnet_option = partial(Option, rich_help_panel="For a Lightnet .pt file")


@app.command(cls=Command)
@options.with_source_options
def export(
    model: Annotated[
        str,
        Argument(
            help="A checkpoint, an FP32 export, an Ultralytics .onnx file, a Hugging Face detector's folder "
            "or OWNER/NAME, a Lightnet YoloFusion .pt file, or 'starter'."
        ),
    ] = STARTER,
    output: Annotated[Path | None, Option("--output", "-o", help="The .onnx file to write.")] = None,
    precision: Annotated[Precision, Option(help="Of the network's body.")] = "fp32",
    target: Annotated[
        Target | None, Option(help="What will run it. [default: cpu; tensorrt for fp16]")
    ] = None,
    data: Annotated[str | None, Option(help="A dataset or a recording, to calibrate and check on.")] = None,
    size: Annotated[
        str | None, Option(metavar="WxH", help="Another input size than the model's own.")
    ] = None,
    max_ap_drop: Annotated[float, Option(help="The AP points that fp16 or int8 may lose.")] = 1.0,
    engine: Annotated[
        bool, Option("--engine", help="Build and check the TensorRT engine, on this GPU.")
    ] = False,
    labels: Annotated[str | None, _lightnet_option(metavar="A,B", help="The classes, in order.")] = None,
    depth_range: Annotated[
        tuple[float, float] | None,
        _lightnet_option(metavar="MIN MAX", help="The meters that map to 0 and 1."),
    ] = None,
    anchors: Annotated[
        str | None, _lightnet_option(metavar="W,H,...", help="In cells of 32 pixels, if not Lightnet's own.")
    ] = None,
    channel_order: Annotated[
        ChannelOrder | None, _lightnet_option(help="Of the training images, if not rgb.")
    ] = None,
    fuse_at: Annotated[int | None, _lightnet_option(help="The level, where the file leaves it open.")] = None,
    **source_options: Any,
) -> None:
    """Write a model as one ONNX file, after checking that it gives the same detections."""
    if output is None and (not engine or precision != "fp32" or size):
        raise InputError(
            "Name the file to write with -o OUT.onnx. --engine alone builds MODEL.onnx as it is."
        )
    if output is not None:
        from rgbd_edge.export.exporter import export

        done = export(
            model,
            output,
            precision=precision,
            target=target or ("tensorrt" if engine else None),
            data=data,
            size_px=parse_size_px(size) if size else None,
            max_ap_drop_points=max_ap_drop,
            lightnet=LightnetSettings(
                labels=None if labels is None else tuple(name.strip() for name in labels.split(",")),
                depth_range_m=depth_range,
                anchors=None if anchors is None else parse_anchors(anchors),
                channel_order=channel_order,
                fuse_at=fuse_at,
            ),
            **source_options,
        )
        _print_export(output, done)
    if engine:
        from rgbd_edge.export.engine import build_ahead

        plan, parity = build_ahead(output or model, data, **source_options)
        print(f"{plan}\nAgainst its ONNX file on {len(parity.frames)} frames: {parity.total}")


def _print_export(output: Path, done: "Exported") -> None:
    spec, lowered, size_mb = done.spec, done.lowered, output.stat().st_size / 1e6
    print(
        f"{output}: {spec.precision} for {spec.target}, {spec.size_px[0]}x{spec.size_px[1]}, {size_mb:.1f} MB"
    )
    if done.parity:
        print(f"fp32 against {done.reference} on {len(done.parity.frames)} frames: {done.parity.total}")
    if lowered is None:
        return
    parity = lowered.verdict.parity
    print(f"{spec.precision} against fp32 on {len(parity.frames)} frames: {parity.total}")
    print(f"By {'the labels' if lowered.labelled else 'the fp32 detections'}, {lowered.verdict}")
    if spec.precision == "int8":
        print(f"Ranges: {lowered.method}")
    if lowered.float_layers:
        names = ", ".join(lowered.float_layers)
        print(f"Kept at higher precision, {lowered.float_work_share:.0%} of the multiplications: {names}")


def main() -> None:
    run_app(app)
