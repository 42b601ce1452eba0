"""rgbd-run: detect objects in a source's frames."""

import logging
import signal
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from rgbd_edge.cli import options
from rgbd_edge.cli.shell import new_app, run_app
from rgbd_edge.core.model_files import STARTER

# Nothing up here may load NumPy, OpenCV or ONNX Runtime: --doctor must start when they are broken.
if TYPE_CHECKING:
    from rgbd_edge.core.frame import Frame
    from rgbd_edge.core.spec import ModelSpec
    from rgbd_edge.runtime.outputs import Sink

app = new_app()
_log = logging.getLogger(__name__)


@app.command()
@options.with_source_options
def run(
    model: Annotated[str, Argument(help="An .onnx or .safetensors file, or 'starter'.")] = STARTER,
    source: options.SourceOption = "simulated",
    backend: options.BackendOption = "auto",
    threshold: Annotated[float, Option(help="The least score to report, 0 to 1.")] = 0.4,
    frames: Annotated[int | None, Option(min=1, help="Stop after this many frames.")] = None,
    jsonl: Annotated[
        str | None, Option(metavar="FILE|-", help="Write a JSON line per frame; - is standard output.")
    ] = None,
    save: Annotated[
        Path | None, Option(help="Draw the last frame into a .jpg or .png, or every frame into a folder.")
    ] = None,
    threads: options.ThreadsOption = None,
    doctor: Annotated[
        bool,
        Option("--doctor", help="Check the board, libraries, back ends and cameras, and say what to fix."),
    ] = False,
    **source_options: Any,
) -> None:
    """Detect objects, and give their positions in meters in the camera's optical frame.

    Without --jsonl or --save, the detections are printed. Ctrl-C ends the run and keeps its results.
    """
    if doctor:
        raise Exit(_doctor())
    from rgbd_edge.capture.sources import open_source
    from rgbd_edge.runtime.detector import Detector
    from rgbd_edge.runtime.outputs.pictures import saved_pictures
    from rgbd_edge.runtime.outputs.text import json_lines, print_detections

    with ExitStack() as stack:
        detector = stack.enter_context(Detector(model, backend, threshold, threads))
        stream = stack.enter_context(
            open_source(source, depth_detail_px=detector.spec.size_px, **source_options)
        )
        sinks: list[Sink] = []
        if jsonl is not None:
            sinks.append(stack.enter_context(json_lines(jsonl)))
        if save is not None:
            sinks.append(stack.enter_context(saved_pictures(save.expanduser())))
        done = 0
        try:
            for frame in islice(stream, frames):
                if not done:
                    _explain_gaps(detector.spec, frame)
                found = detector(frame)
                for sink in sinks or [print_detections]:
                    sink(done, frame, found)
                done += 1
        except KeyboardInterrupt:
            if not done:  # nothing worth replacing an earlier run's files with
                raise
    _log.info("Frames: %d. Unpaired images skipped: %d.", done, stream.unpaired)


def _doctor() -> int:
    """Print the report, and return the exit status."""
    from rgbd_edge.runtime.doctor import examine
    from rgbd_edge.runtime.doctor.findings import as_text, count_problems

    _log.info("Trying each library and back end...")
    sections = examine()
    print(as_text(sections))
    return 1 if count_problems(sections) else 0


def _explain_gaps(spec: "ModelSpec", frame: "Frame") -> None:
    """Empty results and null positions would otherwise look like an empty scene."""
    if spec.inputs != "both" and getattr(frame, spec.inputs) is None:
        _log.warning("The model reads only %s, and sees nothing while the source has none.", spec.inputs)
    if frame.depth is not None and frame.intrinsics is None:
        _log.warning("No positions: the source states no fx, fy, cx and cy. Give them with --calibration.")


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # a service manager's stop is a Ctrl-C
    run_app(app)
