"""Options that several commands share."""

from collections.abc import Callable
from inspect import Parameter, signature
from pathlib import Path
from typing import Annotated

from typer import Option

SourceOption = Annotated[
    str,
    Option(
        "--source",
        metavar="SOURCE",
        help="A camera (realsense, kinect-azure, ...), a recording, a folder, or 'simulated'.",
    ),
]
BackendOption = Annotated[
    str,
    Option(
        "--backend",
        metavar="NAME",
        help="auto; for .onnx, tensorrt, openvino, onnxruntime or onnxruntime-cuda; "
        "for .safetensors, torch or torch-cuda.",
    ),
]
ThreadsOption = Annotated[
    int | None,
    Option("--threads", min=1, help="Threads for the network. Default: the usable cores, up to 4."),
]


def _source_option(name: str, kind: type, metavar: str, text: str) -> Parameter:
    option = Option(f"--{name.replace('_', '-')}", metavar=metavar, help=text)
    return Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind | None, option])


# Fields of SourceOptions.
_SOURCE_OPTIONS = (
    _source_option("calibration", Path, "FILE", "camera.json, or an OpenCV, ROS, Kalibr or KITTI file."),
    _source_option("depth_units_per_meter", float, "N", "The stored value of one meter: 1000 for mm."),
    _source_option("max_skew_ms", float, "N", "The most time between two images that still pair up."),
    _source_option("mode", str, "WxH@FPS", "The mode of a live camera, as in 640x480@30."),
    _source_option("depth_filters", str, "A,B", "RealSense filters: spatial, temporal, hole-filling."),
    _source_option("stereo_quality", str, "NAME", "fast, default or best."),
    _source_option("nearest_m", float, "M", "The nearest distance that stereo must measure."),
    _source_option("color_topic", str, "TOPIC", "Of a ROS source that has several."),
    _source_option("depth_topic", str, "TOPIC", "Of a ROS source that has several."),
)


def with_source_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the source options, which arrive in its `**source_options`. Unset ones are None."""
    own = signature(command)
    named = [one for one in own.parameters.values() if one.kind != Parameter.VAR_KEYWORD]
    command.__signature__ = own.replace(parameters=[*named, *_SOURCE_OPTIONS])  # type: ignore[attr-defined]
    command.__annotations__ |= {one.name: one.annotation for one in _SOURCE_OPTIONS}
    return command
