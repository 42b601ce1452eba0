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
from rgbd_edge.core.errors import InputError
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
    model: Annotated[str | None, Argument(help="An .onnx or .safetensors file. Default: starter.")] = None,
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
    record: Annotated[
        Path | None, Option(metavar="DIR", help="Write the frames, without loss, into a new folder.")
    ] = None,
    record_every: Annotated[int, Option(min=1, metavar="N", help="Record one frame in N.")] = 1,
    list_cameras: Annotated[bool, Option("--list-cameras", help="List the connected cameras.")] = False,
    threads: options.ThreadsOption = None,
    doctor: Annotated[
        bool,
        Option("--doctor", help="Check the board, libraries, back ends and cameras, and say what to fix."),
    ] = False,
    **source_options: Any,
) -> None:
    """Detect objects, and give their positions in meters in the camera's optical frame.

    Without --jsonl or --save, the detections are printed. Ctrl-C ends the run and keeps its results.
    --record alone detects nothing; add a model, --jsonl or --save to do both.
    """
    if doctor:
        raise Exit(_doctor())
    if list_cameras:
        from rgbd_edge.capture import listing

        print(*listing.list_cameras(), sep="\n")
        return
    if record is None and record_every != 1:
        raise InputError("--record-every needs --record DIR.")
    from rgbd_edge.capture.sources import open_source
    from rgbd_edge.runtime.outputs.pictures import saved_pictures
    from rgbd_edge.runtime.outputs.text import json_lines, print_detections

    with ExitStack() as stack:
        recorder = detector = None
        if record is not None:
            from rgbd_edge.capture.recorder import Recorder

            recorder = stack.enter_context(Recorder(record, record_every))
        if recorder is None or (model, jsonl, save) != (None, None, None):
            from rgbd_edge.runtime.detector import Detector

            chosen = STARTER if model is None else model
            detector = stack.enter_context(Detector(chosen, backend, threshold, threads))
        detail_px = detector.spec.size_px if detector and not recorder else None
        stream = stack.enter_context(open_source(source, depth_detail_px=detail_px, **source_options))
        _log.info("Source: %s", stream.description)
        sinks: list[Sink] = []
        if jsonl is not None:
            sinks.append(stack.enter_context(json_lines(jsonl)))
        if save is not None:
            sinks.append(stack.enter_context(saved_pictures(save.expanduser())))
        done = 0
        try:
            for frame in islice(stream, frames):
                if recorder:
                    recorder.add(frame)
                if detector:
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
    if recorder:
        _log.info("Frames recorded in %s: %d.", recorder.folder, recorder.written)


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
