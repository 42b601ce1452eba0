"""rgbd-run: detect objects in a source's frames."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from rgbd_edge.cli import options
from rgbd_edge.cli.config import use_config
from rgbd_edge.cli.shell import Command, new_app, run_app
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.model_files import STARTER

# Nothing up here may load NumPy, OpenCV or ONNX Runtime: --doctor must start when they are broken.
if TYPE_CHECKING:
    from rgbd_edge.capture.recorder import Recorder
    from rgbd_edge.core.frame import Frame

app = new_app()
_log = logging.getLogger(__name__)


@app.command(cls=Command)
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
        Path | None, Option(help="Draw into a video (.mp4), a folder, or a .jpg or .png of the last frame.")
    ] = None,
    view: Annotated[bool, Option(help="Serve a live page for a browser.")] = False,
    view_address: Annotated[
        str, Option(metavar="HOST:PORT", help="Where the page listens. Beyond loopback it needs a token.")
    ] = "127.0.0.1:8642",
    view_token: Annotated[
        str | None,
        Option(
            envvar="RGBD_VIEW_TOKEN",
            show_default=False,
            help="The page's secret. Other users can read a command line, so prefer the variable.",
        ),
    ] = None,
    clips: Annotated[Path, Option(metavar="DIR", help="Where the page saves raw clips.")] = Path("clips"),
    ros2_topic: Annotated[
        str | None, Option(metavar="TOPIC", help="Publish vision_msgs/Detection3DArray.")
    ] = None,
    mount: Annotated[
        str | None,
        Option(
            metavar="POSE|FILE",
            help="Give positions in the robot's frame: 'x y z roll pitch yaw' of the camera, in meters and "
            "degrees, or a file with a 4x4 matrix.",
        ),
    ] = None,
    track: Annotated[bool, Option(help="Give ids and velocities.")] = True,
    config: Annotated[
        Path | None,
        Option(
            metavar="FILE.toml",
            is_eager=True,
            callback=use_config,
            help="Read these options from a file. The command line wins.",
        ),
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
    """Detect objects, and give their positions in meters in the camera's optical frame, or the robot's.

    Without --jsonl, --save, --view or --ros2-topic, the detections are printed.
    Ctrl-C ends the run and keeps its results.
    --record alone detects nothing; add a model or an output to do both.
    """
    if doctor:
        raise Exit(_doctor())
    if list_cameras:
        from rgbd_edge.capture import listing

        print(*listing.list_cameras(), sep="\n")
        return
    if record is None and record_every != 1:
        raise InputError("--record-every needs --record DIR.")
    from rgbd_edge.cli.service import serve
    from rgbd_edge.runtime.outputs.text import json_lines, print_detections
    from rgbd_edge.runtime.pipeline import Pipeline

    has_output = view or (jsonl, save, ros2_topic) != (None, None, None)
    with ExitStack() as stack:
        recorder = detector = tracker = None
        if record is not None:
            from rgbd_edge.capture.recorder import Recorder

            recorder = stack.enter_context(Recorder(record, record_every))
        if recorder is None or model is not None or has_output:
            from rgbd_edge.runtime.detector import Detector
            from rgbd_edge.runtime.mount import Mount
            from rgbd_edge.runtime.tracker import Tracker

            chosen, pose = STARTER if model is None else model, None if mount is None else Mount.parse(mount)
            detector = stack.enter_context(Detector(chosen, backend, threshold, threads, mount=pose))
            tracker = Tracker() if track else None
        detail_px = detector.spec.size_px if detector and not recorder else None
        pipeline = Pipeline(
            source, detector, tracker, frames=frames, pace=view, depth_detail_px=detail_px, **source_options
        )
        if recorder:
            pipeline.add_frame_output(_recording(recorder), "--record")
        if jsonl is not None:
            pipeline.add_output(json_lines(jsonl), "--jsonl")
        if save is not None:
            from rgbd_edge.runtime.outputs.pictures import saved_pictures

            pipeline.add_output(saved_pictures(save.expanduser()), "--save")
        if ros2_topic is not None:
            from rgbd_edge.runtime.outputs.ros2 import detections_topic

            pipeline.add_output(detections_topic(ros2_topic), "--ros2-topic")
        if view:
            from rgbd_edge.runtime.view import viewer

            page = viewer(view_address, pipeline.controls, pipeline.stats, clips.expanduser(), view_token)
            pipeline.add_output(page, "--view")  # its sink never blocks, and a clip needs every result
        if detector and not has_output:
            pipeline.add_output(print_detections, "Standard output")
        serve(pipeline)
    if recorder:
        _log.info("Frames recorded in %s: %d.", recorder.folder, recorder.written)


@contextmanager
def _recording(recorder: "Recorder") -> Iterator[Callable[["Frame"], None]]:
    """Has the pipeline finish the recording, so that it is whole even if the process must leave early."""
    with recorder:
        yield recorder.add


def _doctor() -> int:
    """Print the report, and return the exit status."""
    from rgbd_edge.runtime.doctor import examine
    from rgbd_edge.runtime.doctor.findings import as_text, count_problems

    _log.info("Trying each library and back end...")
    sections = examine()
    print(as_text(sections))
    return 1 if count_problems(sections) else 0


def main() -> None:
    run_app(app)
