"""rgbd-run: detect objects in a source's frames."""

import logging
import sys
from contextlib import nullcontext
from functools import partial
from inspect import signature
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Exit, Option

from rgbd_edge.capture.ros.node import take_ros_arguments
from rgbd_edge.cli import options
from rgbd_edge.cli.config import cameras_of, use_config, zones_of
from rgbd_edge.cli.shell import Command, for_terminal, new_app, run_app
from rgbd_edge.core.model_files import STARTER

# Nothing up here may load NumPy, OpenCV or ONNX Runtime: --doctor must start when they are broken.
app = new_app()
_log = logging.getLogger(__name__)
_detection = partial(Option, rich_help_panel="Model")
_place = partial(Option, rich_help_panel="Positions and zones")
_output = partial(Option, rich_help_panel="Outputs")
_view = partial(Option, rich_help_panel="Live view")
_machine = partial(Option, rich_help_panel="This machine")


@app.command(cls=Command)
@options.with_source_options
def run(
    context: Context,
    model: Annotated[str | None, Argument(help="An .onnx or .safetensors file. Default: starter.")] = None,
    source: Annotated[
        list[str] | None,
        Option(
            metavar="[NAME=]SOURCE",
            help="A camera (realsense, kinect-azure, ...), a recording, a folder, or simulated, which is the "
            "default. Repeat it for several cameras.",
            rich_help_panel=options.SOURCE_PANEL,
        ),
    ] = None,
    backend: options.BackendOption = "auto",
    threshold: Annotated[
        float | None, _detection(help="The least score to report, 0 to 1. Default: the model's own.")
    ] = None,
    classes: Annotated[str | None, _detection(metavar="A,B", help="Report only these labels.")] = None,
    frames: Annotated[int | None, Option(min=1, metavar="N", help="Stop after this many frames.")] = None,
    jsonl: Annotated[
        str | None, _output(metavar="FILE|-", help="Add a JSON line per frame; - is standard output.")
    ] = None,
    save: Annotated[
        Path | None, _output(help="Draw into a video (.mp4), a folder, or a .jpg or .png of the last frame.")
    ] = None,
    view: Annotated[bool, _view(help="Serve a live page for a browser.")] = False,
    view_address: Annotated[
        str, _view(metavar="HOST:PORT", help="Where the page listens. Beyond loopback it needs a token.")
    ] = "127.0.0.1:8642",
    view_token: Annotated[
        str | None,
        _view(
            envvar="RGBD_VIEW_TOKEN",
            show_default=False,
            help="The page's secret. Prefer RGBD_VIEW_TOKEN, since other users can read a command line.",
        ),
    ] = None,
    clips: Annotated[
        Path | None, _view(metavar="DIR", help="Where the page saves raw clips. Default: clips.")
    ] = None,
    ros2_topic: Annotated[
        str | None, _output(metavar="TOPIC", help="Publish vision_msgs/Detection3DArray.")
    ] = None,
    mount: Annotated[
        list[str] | None,
        _place(
            metavar="[NAME=]POSE",
            help="Give positions in the robot's frame: 'x y z roll pitch yaw' of the camera, in meters and "
            "degrees, a file with a 4x4 matrix, or auto to take it from the floor. "
            "Repeat it for several cameras.",
        ),
    ] = None,
    zone: Annotated[
        list[str] | None,
        _place(
            metavar="NAME=X1,Y1,X2,Y2",
            help="Watch a rectangle of the floor, given by two opposite corners in meters: x is forward and "
            "y is left. It needs --mount, and is clear only if all of it is in view. Repeat it for more.",
        ),
    ] = None,
    hold_s: Annotated[
        float,
        _place("--zone-hold", metavar="SECONDS", help="How long a zone stays occupied once it is left."),
    ] = 1.0,
    shapes: Annotated[
        bool, _place(help="Add outlines, nearest points and 3D boxes to the JSON lines.")
    ] = False,
    track: Annotated[bool, _place(help="Give ids and velocities.")] = True,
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
        Path | None, _output(metavar="DIR", help="Write the frames, without loss, into a new folder.")
    ] = None,
    record_every: Annotated[int, _output(min=1, metavar="N", help="Record one frame in N.")] = 1,
    list_cameras: Annotated[bool, _machine("--list-cameras", help="List the connected cameras.")] = False,
    threads: options.ThreadsOption = None,
    doctor: Annotated[
        bool,
        _machine("--doctor", help="Check the board, libraries, back ends and cameras, and say what to fix."),
    ] = False,
    **source_options: Any,
) -> None:
    """Detect objects, and give their positions in meters in the camera's optical frame, or the robot's.

    Without --jsonl, --save, --view or --ros2-topic, the detections are printed.
    Ctrl-C ends the run and keeps its results.
    --record alone detects nothing; add a model or an output to do both.
    Arguments for ROS 2, such as a namespace, follow --ros-args.
    """
    if doctor:
        from rgbd_edge.runtime.doctor import diagnose

        _log.info("Trying each library and back end...")
        diagnosis = diagnose()
        print(for_terminal(str(diagnosis)))
        raise Exit(1 if diagnosis.problems else 0)
    if list_cameras:
        from rgbd_edge import sources

        print(*sources.list_cameras(), sep="\n")
        return
    from rgbd_edge import Detector, Pipeline, Tracker
    from rgbd_edge.cli.service import serve
    from rgbd_edge.runtime.outputs.text import print_detections

    cameras, zones = cameras_of(context, source or [], mount or []), zones_of(context, zone or [], hold_s)
    has_output = view or (jsonl, save, ros2_topic) != (None, None, None)
    detector = None
    if record is None or model is not None or has_output or zones:
        detector = Detector(
            STARTER if model is None else model, backend, threshold, threads, classes=classes, shapes=shapes
        )
    with detector or nullcontext():
        settings = {
            name: context.params[name] for name in signature(Pipeline).parameters if name in context.params
        }
        settings |= {"source": cameras, "zones": zones, "protect": {"config": config}}
        pipeline = Pipeline(
            detector=detector, tracker=Tracker() if detector and track else None, **settings | source_options
        )
        if detector and not has_output:
            pipeline.add_output(print_detections, "Standard output")
        serve(pipeline)


def main() -> None:
    sys.argv[1:] = take_ros_arguments(sys.argv[1:])
    run_app(app)
