"""rgbd-export"""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from rgbd_edge.cli.options import CalibrationOption, DepthUnitsOption, MaxSkewOption
from rgbd_edge.cli.shell import new_app, run_app
from rgbd_edge.core.model_files import STARTER
from rgbd_edge.core.spec import parse_size_px

app = new_app()


@app.command()
def export(
    output: Annotated[Path, Option("--output", "-o", help="The .onnx file to write.")],
    model: Annotated[str, Argument(help="A checkpoint, an FP32 .onnx file, or 'starter'.")] = STARTER,
    precision: Annotated[Literal["fp32", "int8"], Option(help="Of the network's body.")] = "fp32",
    target: Annotated[Literal["cpu"], Option(help="What will run the file.")] = "cpu",
    data: Annotated[str | None, Option(help="A dataset or a recording, to calibrate and check on.")] = None,
    size: Annotated[
        str | None, Option(metavar="WxH", help="Another input size than the model's own.")
    ] = None,
    calibration: CalibrationOption = None,
    depth_units_per_meter: DepthUnitsOption = None,
    max_skew_ms: MaxSkewOption = None,
) -> None:
    """Write a model as one ONNX file, after checking that it gives the same detections."""
    from rgbd_edge.export.exporter import export

    done = export(
        model,
        output,
        precision=precision,
        data=data,
        size_px=parse_size_px(size) if size else None,
        calibration=calibration,
        depth_units_per_meter=depth_units_per_meter,
        max_skew_ms=max_skew_ms,
    )
    width, height = done.spec.size_px
    print(f"{output}: {precision} for {target}, {width}x{height}, {output.stat().st_size / 1e6:.1f} MB")
    print(f"Against {done.reference} on {len(done.parity.frames)} frames: {done.parity.total}")


def main() -> None:
    run_app(app)
