"""rgbd-train label"""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option

from rgbd_edge.cli.options import BackendOption, ThreadsOption, with_source_options
from rgbd_edge.cli.progress import ProgressLine
from rgbd_edge.cli.shell import for_terminal
from rgbd_edge.core.model_files import STARTER
from rgbd_edge.datasets.splitting import HELD_OUT_SHARE
from rgbd_edge.labelling.label import label_recording
from rgbd_edge.labelling.teacher import DEFAULT_THRESHOLD


def _option(subject: str, text: str, *flags: str, **more: Any) -> Any:
    return Option(*flags, help=text, rich_help_panel=subject, **more)


@with_source_options
def label(
    context: Context,
    source: Annotated[str, Argument(help="A recording: a folder, a bag or an .mkv file.")],
    output: Annotated[
        Path | None, _option("Dataset", "A new dataset folder. [default: label in place]", "--output", "-o")
    ] = None,
    every: Annotated[int, _option("Dataset", "Take one frame in N.", metavar="N")] = 1,
    val_share: Annotated[
        float, _option("Dataset", "The share of frames for val, just before test.")
    ] = HELD_OUT_SHARE,
    test_share: Annotated[
        float, _option("Dataset", "The share of frames for test, taken from the end.")
    ] = HELD_OUT_SHARE,
    model: Annotated[str, _option("Model", "An .onnx or .safetensors file, or 'starter'.")] = STARTER,
    classes: Annotated[
        str | None, _option("Model", "The classes to keep. [default: all]", metavar="A,B")
    ] = None,
    threshold: Annotated[float, _option("Model", "The least score of a label.")] = DEFAULT_THRESHOLD,
    ignore_from: Annotated[
        float | None,
        _option(
            "Model",
            "Boxes from this score up to the threshold become ignore regions, which count as neither "
            "object nor background. [default: 0.6 of the threshold]",
        ),
    ] = None,
    backend: BackendOption = "auto",
    threads: ThreadsOption = None,
    **source_options: Any,
) -> None:
    """Pre-label a recording with a model, and split it by time."""
    names = None if classes is None else [name.strip() for name in classes.split(",") if name.strip()]
    arguments: dict[str, Any] = context.params | {"classes": names}
    with ProgressLine() as line:
        splits = label_recording(**arguments, on_progress=line)
    for split in splits.values():
        counts = f"{split.frames} frames, {split.boxes} boxes, {split.ignored} ignore regions"
        print(for_terminal(f"{split.path}: {counts}, model-labelled by {Path(model).name}"))
