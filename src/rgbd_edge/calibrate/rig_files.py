"""Reading a rig from any calibration format, and writing ours."""

import logging
import re
from pathlib import Path

from rgbd_edge.calibrate.camera_json import CAMERA_FILE, MAX_BYTES, Camera, read_camera, write_camera
from rgbd_edge.calibrate.formats import kalibr, kitti, opencv, ros
from rgbd_edge.calibrate.formats.documents import read_fields
from rgbd_edge.calibrate.formats.fields import Fields
from rgbd_edge.calibrate.rig import Lens, Rig
from rgbd_edge.core.errors import InputError

logger = logging.getLogger(__name__)

# The first match wins: ROS and OpenCV share key names.
_FORMATS = (kalibr, kitti, ros, opencv)
_SUFFIXES = (".yaml", ".yml", ".xml", ".json", ".npz", ".txt")
_NAMES_IN_A_FOLDER = re.compile(r"left|intrinsic|camchain|calib(?!_(velo|imu))|camera|stereo", re.IGNORECASE)


def read_rig(path: Path | str) -> Rig:
    """Read a file, with its sibling where a rig is two files, or the one calibration in a folder."""
    path = Path(path).expanduser()
    if path.is_dir():
        path = _only_calibration(path)
    fields = read_fields(path, MAX_BYTES)
    reader = next((one for one in _FORMATS if one.matches(fields)), None)
    if path.suffix.lower() == ".json" and (reader is None or "fx" in fields):
        return _own_rig(path)
    if reader is None:
        raise InputError(
            f"{path} holds no camera matrix under a known name. Give a {CAMERA_FILE}, or an OpenCV (M1, D1, "
            "M2, D2, R, T or camera_matrix), ROS camera_info, Kalibr or KITTI calibration."
        )
    if reader is ros:
        if right := _sibling(path, "left", "right"):
            return ros.read_pair((path, fields), right)
        if left := _sibling(path, "right", "left"):
            return ros.read_pair(left, (path, fields))
    if reader is opencv and not (opencv.has_lenses(fields) and opencv.has_pose(fields)):
        other = _sibling(path, "intrinsic", "extrinsic") or _sibling(path, "extrinsic", "intrinsic")
        fields = {**other[1], **fields} if other else fields
    return reader.read(path, fields)


def write_rig(rig: Rig, path: Path) -> None:
    write_camera(Camera(path, rig.first.size_px, rig.first.intrinsics, rig=rig))


def _own_rig(path: Path) -> Rig:
    camera = read_camera(path)
    if camera.intrinsics is None:
        raise InputError(f"{path} lacks fx, fy, cx and cy. Add them.")
    return camera.rig or Rig(Lens(camera.intrinsics, camera.size_px))


def _sibling(path: Path, word: str, other_word: str) -> tuple[Path, Fields] | None:
    """The file beside `path` whose name has `other_word` in place of `word`."""
    if word not in path.name.lower():
        return None
    name = path.name.lower().replace(word, other_word)
    for other in sorted(path.parent.iterdir()):
        if other.name.lower() == name:
            logger.info("Calibration: %s, with %s", path, other.name)
            return other, read_fields(other, MAX_BYTES)
    return None


def _only_calibration(folder: Path) -> Path:
    files = sorted(
        p for p in folder.iterdir() if p.suffix.lower() in _SUFFIXES and not p.name.startswith(".")
    )
    named = [p for p in files if _NAMES_IN_A_FOLDER.search(p.stem)] or files
    firsts = [p for p in named if not re.search("right|extrinsic", p.stem.lower())] or named
    if len(firsts) != 1:
        listed = ", ".join(p.name for p in firsts[:5]) or "none"
        raise InputError(f"{folder} does not hold exactly one calibration (found: {listed}). Name the file.")
    return firsts[0]
