"""Frames of rectified stereo pairs, with depth that is matched once and then kept in the cache folder."""

import logging
import zipfile
import zlib
from dataclasses import dataclass
from functools import cache
from hashlib import sha256
from pathlib import Path

import cv2
import numpy as np

from rgbd_edge.calibrate.rectification import Rectification
from rgbd_edge.calibrate.rig_files import read_rig
from rgbd_edge.capture.frame_files import FrameFiles
from rgbd_edge.capture.stereo import matching
from rgbd_edge.capture.stereo.pair_files import PairFiles
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.files import atomic_path
from rgbd_edge.core.frame import Frame
from rgbd_edge.core.images import read_color
from rgbd_edge.core.system import FOLDER_VARIABLE, cache_folder

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class StereoReader:
    """`pairs` is keyed by frame name. The default quality is a live source's, so training sees the same."""

    pairs: dict[str, PairFiles]
    quality: str = "default"

    def read(self, files: FrameFiles) -> Frame:
        pair = self.pairs[files.name]
        assert pair.left and pair.right and pair.calibration
        color = read_color(pair.left)
        size_px = color.shape[1], color.shape[0]
        rig = read_rig(pair.calibration)
        try:
            view = Rectification(rig, size_px)
        except InputError as error:
            raise InputError(f"{pair.calibration}: {error}") from error
        path = self._cache_path(pair.left, pair.right, pair.calibration)
        depth_m = _load(path)
        if depth_m is None:
            left, right = pair.read()
            if view.rectify(left, right)[0] is not left:
                raise InputError(
                    f"{pair.calibration} describes cameras that are not rectified, and rectifying would "
                    "misplace the boxes. Label rectified images."
                )
            depth_m = matching.StereoDepth(view.intrinsics, view.baseline_m, size_px, self.quality)(
                left, right
            )
            _store(path, depth_m)
        return Frame(color, depth_m, view.intrinsics, 0.0, files.name)

    def _cache_path(self, *inputs: Path) -> Path:
        key = sha256(f"{self.quality} {cv2.__version__}".encode())
        # The matcher's settings are constants of its module.
        for path in (*inputs, Path(matching.__file__)):
            try:
                key.update(sha256(path.read_bytes()).digest())
            except OSError as error:
                raise InputError(f"{path} cannot be read ({error.strerror}). Restore the file.") from error
        return cache_folder() / "stereo" / f"{key.hexdigest()[:32]}.npz"


def _load(path: Path) -> np.ndarray | None:
    """None if the file is missing or damaged, which the archive's checksum tells."""
    try:
        with zipfile.ZipFile(path) as archive, archive.open("depth_m.npy") as stored:
            return np.lib.format.read_array(stored)
    except (OSError, ValueError, KeyError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error):
        return None


def _store(path: Path, depth_m: np.ndarray) -> None:
    try:
        with atomic_path(path) as scratch:
            np.savez_compressed(scratch, depth_m=depth_m)
    except OSError as error:
        _warn_once(path.parent, error.strerror)


@cache
def _warn_once(folder: Path, cause: str) -> None:
    logger.warning(
        "Cannot write to %s (%s), so depth is matched at every read. Set %s to a writable folder.",
        *(folder, cause, FOLDER_VARIABLE),
    )
