"""The table of sources: which kind a name or path is, which options it takes, and how it is opened."""

import sqlite3
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from rgbd_edge.capture.attached import USB3_ADVICE, usb_cameras, video_devices
from rgbd_edge.capture.options import SourceOptions, check_options
from rgbd_edge.capture.source import ORDINARY_VIDEO, Source
from rgbd_edge.capture.stereo import is_stereo
from rgbd_edge.core.errors import InputError, RgbdError
from rgbd_edge.core.files import StrPath
from rgbd_edge.core.system import ROOT

if TYPE_CHECKING:
    from typing_extensions import Unpack

SIMULATED = "simulated"


@dataclass(frozen=True)
class SourceKind:
    """One row of the table.

    Attributes:
        usage: What to give for it, as messages list it.
        driver: Its `Source` below rgbd_edge, imported only when chosen, and called with the name and options.
        options: The `SourceOptions` that it takes.
        matches: Whether a path is of this kind. Without it, the source goes by the first word of `usage`.
    """

    usage: str
    driver: str
    options: tuple[str, ...]
    matches: Callable[[str], bool] | None = None

    def is_named_by(self, name: str) -> bool:
        return self.matches(name) if self.matches else name.partition(":")[0] == self.usage.partition("[")[0]

    def load(self) -> type[Source]:
        return resolve_name(f"rgbd_edge.{self.driver}")


def is_realsense_recording(name: str) -> bool:
    """Tells it from other ROS bags, with no SDK and without reading its images."""
    path = Path(name).expanduser()
    with suppress(OSError, ValueError, sqlite3.Error):  # the reader of ROS bags says what is wrong
        if _is_file(name, ".db3"):
            address = f"{path.resolve().as_uri()}?mode=ro&immutable=1"
            with closing(sqlite3.connect(address, uri=True)) as database:
                query = "SELECT 1 FROM topics WHERE name GLOB '/device_0/sensor_*'"
                return bool(database.execute(query).fetchone())
        if _is_file(name, ".bag"):
            # The SDK's own topic is listed in the index. A file that was cut short still starts with it.
            with path.open("rb") as file:
                head = file.read(8192)
                file.seek(int.from_bytes(head.partition(b"index_pos=")[2][:8], "little"))
                return b"topic=/file_version" in head + file.read(2**20)
    return False


def _is_bag(name: str) -> bool:
    path = Path(name).expanduser()
    if path.is_dir() or path.name == "metadata.yaml":
        folder = path if path.is_dir() else path.parent
        is_listed = (folder / "metadata.yaml").is_file()
        return is_listed and any([*folder.glob("*.db3*"), *folder.glob("*.mcap*")])
    return _is_file(name, ".bag", ".db3", ".mcap")


def _is_mkv(name: str) -> bool:
    return _is_file(name, ".mkv")


def _is_file(name: str, *suffixes: str) -> bool:
    return name.lower().endswith(suffixes) and Path(name).expanduser().is_file()


def _is_folder_or_labels(name: str) -> bool:
    from rgbd_edge.capture.frame_files import IMAGE_SUFFIXES  # a camera starts without Pillow

    is_folder = bool(name) and Path(name).expanduser().is_dir()
    return is_folder or _is_file(name, ".json", ".yaml", ".yml", ".data", ".xml", *IMAGE_SUFFIXES)


_PAIRS = ("calibration", "calibration_unit", "max_skew_ms")
_RGBD = (*_PAIRS, "depth_units_per_meter")
_CAMERA = (*_RGBD, "mode")
_ROS = (*_RGBD, "color_topic", "depth_topic")
_STEREO = (*_PAIRS, "mode", "rate_hz", "stereo_quality", "nearest_m")
_FILES = SourceKind(
    "a folder of images, one picture, or a dataset",
    "datasets.playback:FolderSource",
    (*_RGBD, "rate_hz", "split", "stereo_quality", "nearest_m"),
    _is_folder_or_labels,
)

# The first match wins, so names come before paths.
SOURCE_KINDS = (
    SourceKind("simulated[:stills]", "capture.simulated:SimulatedSource", ()),
    SourceKind("realsense[:SERIAL]", "capture.realsense:RealSenseSource", (*_CAMERA, "depth_filters")),
    SourceKind("kinect-azure[:N]", "capture.kinect.azure:AzureKinectSource", _CAMERA),
    SourceKind("kinect-v1[:N]", "capture.kinect.v1:KinectV1Source", _CAMERA),
    SourceKind("kinect-v2[:N]", "capture.kinect.v2:KinectV2Source", _CAMERA),
    SourceKind("ros2[:NAMESPACE]", "capture.ros.live:Ros2Source", _ROS),
    SourceKind(
        "a RealSense .bag or .db3",
        "capture.realsense:RealSenseRecording",
        (*_RGBD, "depth_filters"),
        is_realsense_recording,
    ),
    SourceKind("stereo:0,1 or a KITTI folder", "capture.stereo.source:StereoSource", _STEREO, is_stereo),
    SourceKind("an Azure Kinect .mkv", "capture.kinect.azure:AzureMkvSource", _RGBD, _is_mkv),
    SourceKind("a ROS bag", "capture.ros.bag:BagSource", _ROS, _is_bag),
    _FILES,
)

_EXPORT = "Export its color and depth images into the folders color/ and depth/, and give their parent."
_OTHER_FILES = {
    ".mp4 .m4v .mov .avi .webm .wmv .mpg .mpeg .ts .h264 .h265 .hevc .mjpeg .mjpg": ORDINARY_VIDEO,
    ".svo .svo2": f"a ZED recording, which only the ZED SDK reads. {_EXPORT}",
    ".oni": f"an OpenNI recording, which is not read. {_EXPORT}",
    ".xef .xed": f"a Kinect Studio recording, which is not read. {_EXPORT}",
    ".sens .klg .r3d .vrs .h5 .hdf5": f"a container of frames that is not read. {_EXPORT}",
    ".ply .pcd .las .laz .e57": f"a point cloud, which has lost its images. {_EXPORT}",
    ".bag.active": "a ROS 1 bag that was not closed. Run rosbag reindex on it, and rename it to end in .bag.",
    ".db3.zstd .mcap.zstd": "a compressed part of a ROS 2 bag. Give its folder, which holds metadata.yaml.",
    ".zip .tar .tgz .gz .xz .bz2 .7z .rar": "an archive. Unpack it, and give what it holds.",
    ".onnx .safetensors .pt .engine": "a model. A source is a camera, a recording or a folder of frames.",
    ".jsonl": "a list of results, which holds no images. Give the recording that it was made from.",
}


def open_source(source: StrPath = SIMULATED, **options: "Unpack[SourceOptions]") -> Source:
    """Open a camera, a recording or a dataset, to read its frames.

    Args:
        source: A camera's name such as "realsense" or "ros2", a file or folder, or "simulated".
        **options: Those of `SourceOptions` that this kind of source takes. Any other is refused.

    Returns:
        An iterator of frames, to be closed or used in a `with` block.

    Raises:
        InputError: There is no such source, or an option does not fit it.
        CameraError: The camera is absent or does not start.
        BackendError: The library that this source needs is not installed.
    """
    name, kind, given = _identify(source, options)
    opened = kind.load()(name, given)  # type: ignore[call-arg]
    opened.name, opened.options = name, given
    return opened


def source_paths(source: StrPath, **options: "Unpack[SourceOptions]") -> list[Path]:
    """Every file or folder that `open_source` would read for the same arguments. No camera is opened."""
    from rgbd_edge.calibrate.rig_files import rig_paths

    name, kind, given = _identify(source, options)
    calibration = rig_paths(path) if (path := given.get("calibration")) else []
    return calibration + (kind.load().paths(name, given) if kind.matches else [])


def _identify(source: StrPath, options: SourceOptions) -> tuple[str, SourceKind, SourceOptions]:
    name, given = str(source), check_options(options)
    kind = next((kind for kind in SOURCE_KINDS if kind.is_named_by(name)), None)
    if kind and "split" in given and (_FILES.is_named_by(name) or kind.usage.startswith(SIMULATED)):
        kind = _FILES  # a KITTI folder and the simulation are datasets too
    if kind is None:
        raise InputError(_why_no_source(name))
    if unused := sorted(given.keys() - {*kind.options, "depth_detail_px"}):
        taken = ", ".join(f"`{option}`" for option in kind.options) or "no options"
        raise InputError(f"The source {name} has no use for `{unused[0]}`. Leave it out. It takes {taken}.")
    if "calibration_unit" in given and "calibration" not in given and not is_stereo(name):
        raise InputError("`calibration_unit` is the unit of the file given as `calibration`. Give that too.")
    return name, kind, given


def _why_no_source(name: str) -> str:
    path, choices = Path(name).expanduser(), "; ".join(kind.usage for kind in SOURCE_KINDS)
    if name.isdecimal() or name.startswith(("/dev/video", "/dev/v4l/")):
        return (
            f"{name} names an ordinary camera, which gives no depth. Give stereo:{name} if it sends a stereo "
            "pair side by side, stereo:LEFT,RIGHT for two cameras, or a name such as realsense."
        )
    if "://" in name:
        return f"{name} is a network address, and those are not read. Give one of: {choices}."
    if not name or not path.exists():
        return f"There is no source '{name}', and no such file or folder. Give one of: {choices}."
    for suffixes, what in _OTHER_FILES.items():
        if name.lower().endswith(tuple(suffixes.split())):
            return f"{name} is {what}"
    return f"{name} is not a kind of source. Give one of: {choices}."


def list_cameras(root: Path = ROOT) -> list[str]:
    """A line for each attached camera, with the name that opens it. No stream is started."""
    from rgbd_edge.capture.realsense import list_devices

    rows = []
    with suppress(RgbdError, RuntimeError):  # without its SDK, a RealSense is listed from USB below
        rows = list_devices()
    on_usb = [camera for camera in usb_cameras(root) if not (rows and camera.source == "realsense")]
    for index, camera in enumerate(on_usb):
        source = camera.source or "-"
        if source.startswith("kinect"):
            source += f":{sum(earlier.source == source for earlier in on_usb[:index])}"
        rows.append((source, f"{camera.family}, {camera.state}" + f". {USB3_ADVICE}" * camera.slow))
    rows += [(f"/dev/{node.name}", name) for node, name in video_devices(root).items()]
    lines = [f"{source:<24} {state}".rstrip() for source, state in rows]
    return lines or ["No camera found. Check the cable; in a container, pass /dev/bus/usb and /dev/video*."]
