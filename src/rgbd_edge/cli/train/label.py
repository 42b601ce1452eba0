"""rgbd-train label"""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from rgbd_edge.cli.options import BackendOption, ThreadsOption, with_source_options
from rgbd_edge.cli.progress import ProgressLine
from rgbd_edge.core.model_files import STARTER
from rgbd_edge.labelling.label import label_recording
from rgbd_edge.labelling.teacher import DEFAULT_THRESHOLD, Teacher
from rgbd_edge.labelling.time_split import TimeSplit
from rgbd_edge.runtime.detector import Detector

_DEFAULTS = TimeSplit()


@with_source_options
def label(
    source: Annotated[str, Argument(help="A recording: a folder, a bag or an .mkv file.")],
    output: Annotated[
        Path | None, Option("--output", "-o", help="A new dataset folder. [default: label in place]")
    ] = None,
    model: Annotated[str, Option(help="An .onnx or .safetensors file, or 'starter'.")] = STARTER,
    classes: Annotated[str | None, Option(metavar="A,B", help="The classes to keep. [default: all]")] = None,
    threshold: Annotated[float, Option(help="The least score of a label.")] = DEFAULT_THRESHOLD,
    ignore_from: Annotated[
        float | None,
        Option(help="The least score of an ignore region. [default: 0.6 of the threshold]"),
    ] = None,
    every: Annotated[int, Option(min=1, metavar="N", help="Take one frame in N.")] = 1,
    val_share: Annotated[float, Option(help="The share of frames before test.")] = _DEFAULTS.val_share,
    test_share: Annotated[float, Option(help="The last share of the frames.")] = _DEFAULTS.test_share,
    backend: BackendOption = "auto",
    threads: ThreadsOption = None,
    **source_options: Any,
) -> None:
    """Pre-label a recording with a model, and split it by time."""
    split = TimeSplit(val_share, test_share)
    names = None if classes is None else [name.strip() for name in classes.split(",") if name.strip()]
    with Detector(model, backend, threshold, threads) as detector, ProgressLine() as line:
        teacher = Teacher(detector, Path(model).name, names, ignore_from)
        counts = label_recording(
            source, output, teacher, split, every=every, progress=line.count, **source_options
        )
    for name, count in counts.items():
        print(
            f"{Path(output or source) / name}.json: {count.frames} frames, {count.boxes} boxes, "
            f"{count.ignored} ignore regions, model-labelled by {teacher.name}"
        )
