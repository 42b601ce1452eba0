"""Opening a source by its name or path."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from rgbd_edge.capture.realsense.files import is_realsense_recording
from rgbd_edge.capture.ros.files import is_bag
from rgbd_edge.capture.source import Source, SourceOptions
from rgbd_edge.capture.stereo import is_stereo
from rgbd_edge.core.errors import InputError

SIMULATED = "simulated"


@dataclass(frozen=True)
class SourceKind:
    """`driver` is imported only when chosen, and called with the source's text and its SourceOptions."""

    usage: str
    matches: Callable[[str], bool]
    driver: str


def _camera(name: str, which: str, driver: str) -> SourceKind:
    return SourceKind(f"'{name}[:{which}]'", lambda text: text.partition(":")[0] == name, driver)


# The first match wins, so names come before paths.
SOURCE_KINDS = (
    _camera(SIMULATED, "stills", "rgbd_edge.capture.simulated:SimulatedSource"),
    _camera("realsense", "SERIAL", "rgbd_edge.capture.realsense.live:RealSenseSource"),
    _camera("kinect-azure", "N", "rgbd_edge.capture.kinect.azure_live:AzureKinectSource"),
    _camera("kinect-v1", "N", "rgbd_edge.capture.kinect.v1:KinectV1Source"),
    _camera("kinect-v2", "N", "rgbd_edge.capture.kinect.v2:KinectV2Source"),
    _camera("ros2", "NAMESPACE", "rgbd_edge.capture.ros.live:Ros2Source"),
    SourceKind(
        "a RealSense .bag or .db3",
        is_realsense_recording,
        "rgbd_edge.capture.realsense.playback:RealSenseRecording",
    ),
    SourceKind("'stereo:0,1', a KITTI folder", is_stereo, "rgbd_edge.capture.stereo.source:StereoSource"),
    SourceKind(
        "an Azure Kinect .mkv",
        lambda text: text.lower().endswith(".mkv") and Path(text).expanduser().is_file(),
        "rgbd_edge.capture.kinect.azure_mkv:AzureMkvSource",
    ),
    SourceKind("a ROS bag", is_bag, "rgbd_edge.capture.ros.bag:BagSource"),
    SourceKind(
        "a folder with color/ and depth/",
        lambda text: bool(text) and Path(text).expanduser().is_dir(),
        "rgbd_edge.capture.folder:FolderSource",
    ),
)


def open_source(source: str | Path = SIMULATED, **options: Any) -> Source:
    """Open a source. The keywords are the fields of SourceOptions; None stands for the default."""
    known = [field.name for field in fields(SourceOptions)]
    if unknown := sorted(options.keys() - known):
        raise InputError(f"{unknown[0]} is not a source option. Choose from: {', '.join(known)}.")
    settings = SourceOptions(**{name: value for name, value in options.items() if value is not None})
    text = str(source)
    for kind in SOURCE_KINDS:
        if kind.matches(text):
            return resolve_name(kind.driver)(text, settings)
    cause = f"{text} is not a kind of source" if Path(text).is_file() else f"There is no source '{text}'"
    raise InputError(f"{cause}. Give {', or '.join(kind.usage for kind in SOURCE_KINDS)}.")
