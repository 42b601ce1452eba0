"""KITTI's object layout, whose depth is matched from the two images once, and then cached."""

import logging
import math
import zipfile
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from hashlib import sha256
from pathlib import Path, PureWindowsPath

import cv2
import numpy as np

from rgbd_edge.calibrate.rectification import Rectification
from rgbd_edge.calibrate.rig_files import read_rig, rig_paths
from rgbd_edge.capture.frame_files import FrameFiles, FrameReader, entries, images_by_stem, stated_rigs
from rgbd_edge.capture.frame_names import natural_key
from rgbd_edge.capture.options import SourceOptions
from rgbd_edge.capture.stereo import kitti_folder, matching
from rgbd_edge.core.detections import Truth
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.files import atomic_path, read_text
from rgbd_edge.core.frame import Frame
from rgbd_edge.core.images import image_size_px, read_color
from rgbd_edge.core.system import FOLDER_VARIABLE, cache_folder
from rgbd_edge.datasets.dataset import report, reported
from rgbd_edge.datasets.formats.label_files import (
    MAX_LABEL_BYTES,
    Box,
    Split,
    as_truth,
    checked_truth,
    require_one_spelling,
    warn_of_unlabelled,
)
from rgbd_edge.datasets.splitting import block_of, blocks, in_order, split_name

logger = logging.getLogger(__name__)


CLASSES = ("Car", "Van", "Truck", "Pedestrian", "Person_sitting", "Cyclist", "Tram", "Misc")
DONT_CARE = "DontCare"
_SPELLINGS = {name.lower(): name for name in (*CLASSES, DONT_CARE)}  # KITTI's own tools ignore case
_FIELDS = 15


@dataclass(frozen=True, slots=True)
class KittiObject:
    """One line. DontCare lines hold placeholders (-1, -1000) in all but the box.

    Attributes:
        truncation: The share that lies outside the image.
        occlusion: 0 visible, 1 partly hidden, 2 largely hidden, 3 unknown.
        box: x1, y1, x2, y2 in pixels.
        location_m: The bottom center of the object, in the camera's frame.
    """

    line: int
    label: str
    truncation: float
    occlusion: int
    box: tuple[float, float, float, float]
    location_m: tuple[float, float, float]
    score: float | None


@dataclass(frozen=True, eq=False)
class KittiTruth(Truth):
    """Also the lines as written, from which KITTI's protocol takes each object's difficulty."""

    objects: tuple[KittiObject, ...]


def splits(location: Path) -> list[str]:
    root = kitti_folder(location)
    if root is None or not (label_files := text_files(root / "label_2")):
        return []
    return list(_image_sets(root) or blocks(len(label_files)))


def read_split(location: Path, split: str, options: SourceOptions) -> Split:
    root = kitti_folder(location)
    assert root is not None
    label_files, calibrations = text_files(root / "label_2"), text_files(root / "calib")
    objects = {stem: read_objects(path) for stem, path in label_files.items()}
    labels = used_labels(objects.values(), root / "label_2")
    require_one_spelling(labels, root)
    left, right = (images_by_stem(root / side) for side in ("image_2", "image_3"))
    if not _image_sets(root):
        warn_of_unlabelled([path for stem, path in left.items() if stem not in label_files])
    needed = {"label_2": label_files, "image_2": left}
    if right:
        needed |= {"image_3": right, "calib": calibrations}
    else:
        logger.warning("%s has no images, so the frames have no depth.", root / "image_3")
    frames: list[tuple[FrameFiles, Truth]] = []
    rigs = stated_rigs(root)
    for stem in _stems(root, label_files, split):
        with reported():
            for folder, found in needed.items():
                if stem not in found:
                    raise InputError(f"{root / folder} has no file for frame {stem}. Restore it.")
            size_px = image_size_px(left[stem])
            if right and image_size_px(right[stem]) != size_px:
                raise InputError(f"{left[stem]} and {right[stem]} differ in size. Restore the originals.")
            truth = truth_of(label_files[stem], objects[stem], labels, size_px)
            frames.append((FrameFiles(stem, left[stem], None, None, rigs), truth))
    reader = partial(StereoReader, right, calibrations) if right else FrameReader
    return Split(root, labels, frames, [root, _top(root) / "ImageSets"], reader)


def label_folder(location: str) -> Path:
    """The labels of a KITTI folder, with or without images, or the label folder itself."""
    root = Path(location).expanduser()
    for folder in (root / "label_2", root / "training" / "label_2", root):
        if text_files(folder):
            return folder
    raise InputError(f"{location} has no KITTI label files. Give label_2/, or the folder that holds it.")


def split_stems(labels: Path, split: str) -> list[str]:
    """The frames of a split, given the label folder."""
    return _stems(labels.resolve().parent, text_files(labels), split)


def _stems(root: Path, files: dict[str, Path], split: str) -> list[str]:
    stated = _image_sets(root)
    if split not in (known := in_order(stated or blocks(len(files)))):
        raise InputError(f"{root} has no split {split!r}. Choose from: {', '.join(known)}.")
    return stated[split] if stated else block_of(files, split, root)


def used_labels(frames: Iterable[list[KittiObject]], folder: Path) -> tuple[str, ...]:
    used = {one.label for found in frames for one in found} - {DONT_CARE}
    if not used:
        raise InputError(f"{folder} labels no objects. Export the labels again.")
    return (*(name for name in CLASSES if name in used), *sorted(used - set(CLASSES), key=natural_key))


def text_files(folder: Path) -> dict[str, Path]:
    return {path.stem: path for path in entries(folder, ".txt")}


def _top(root: Path) -> Path:
    return root.resolve().parent if root.resolve().name == "training" else root


def _image_sets(root: Path) -> dict[str, list[str]]:
    top, sets = _top(root), {}
    for name, path in (text_files(root / "ImageSets") or text_files(top / "ImageSets")).items():
        lines = (line.strip() for line in read_text(path).splitlines())
        if stems := list(dict.fromkeys(PureWindowsPath(line).stem for line in lines if line)):
            sets[split_name(name)] = stems
    # KITTI's test.txt lists the unlabelled frames of testing/, whose numbers repeat those of training/.
    learned = {*sets.get("train", ()), *sets.get("val", ())}
    if (top / "testing").is_dir() or not learned.isdisjoint(sets.get("test", ())):
        sets.pop("test", None)
    return sets


def truth_of(
    path: Path, objects: list[KittiObject], labels: tuple[str, ...], size_px: tuple[int, int] | None = None
) -> KittiTruth:
    """With the image's size, the boxes are checked against it."""
    boxes = [
        Box(one.box, class_id, one.label == DONT_CARE, f"{path}, line {one.line}: the {one.label}")
        for one in objects
        # AP matches class by class, so each class gets its own copy of a region.
        for class_id in (range(len(labels)) if one.label == DONT_CARE else [labels.index(one.label)])
    ]
    truth = checked_truth(boxes, size_px) if size_px else as_truth(boxes)
    return KittiTruth(truth.boxes, truth.class_ids, truth.ignored, tuple(objects))


def read_objects(path: Path) -> list[KittiObject]:
    objects = []
    for line, text in enumerate(read_text(path, MAX_LABEL_BYTES).splitlines(), 1):
        if fields := text.split():
            try:
                objects.append(_parse(line, fields))
            except ValueError as error:
                report(f"{path}, line {line}: {error}. Correct or remove the line.")
    return objects


def _parse(line: int, fields: list[str]) -> KittiObject:
    if len(fields) not in (_FIELDS, _FIELDS + 1):
        raise ValueError(
            f"it has {len(fields)} fields, where KITTI objects have {_FIELDS} parted by spaces, "
            "or one more for a score"
        )
    label = _SPELLINGS.get(fields[0].lower(), fields[0])
    if not label.isprintable():
        raise ValueError(f"the class name {label!r} has control characters")
    numbers = [float(field) for field in fields[1:]]
    if not all(map(math.isfinite, numbers)):
        raise ValueError("a number is not finite")
    truncation, occlusion, _, x1, y1, x2, y2, _, _, _, x, y, z, _, *score = numbers
    return KittiObject(
        line, label, truncation, int(occlusion), (x1, y1, x2, y2), (x, y, z), score[0] if score else None
    )


class StereoReader(FrameReader):
    """Files are keyed by frame name. The default quality is a live source's, so training sees the same."""

    def __init__(
        self,
        right: dict[str, Path],
        calibrations: dict[str, Path],
        frames: Sequence[FrameFiles],
        options: SourceOptions,
    ) -> None:
        self._right, self._calibrations, self._options = right, calibrations, options
        self._settings = options.get("stereo_quality") or "default", options.get("nearest_m")

    def read(self, files: FrameFiles) -> Frame:
        calibration = Path(self._options.get("calibration") or self._calibrations[files.name])
        left = read_color(files.image)
        rig = read_rig(calibration, unit=self._options.get("calibration_unit"))
        size_px = left.shape[1], left.shape[0]
        try:
            view = Rectification(rig, size_px)
        except InputError as error:
            raise InputError(f"{calibration}: {error}") from error
        # The matcher's other settings are constants of its module.
        inputs = files.image, self._right[files.name], *rig_paths(calibration), Path(matching.__file__)
        key = [self._settings, cv2.__version__, *(sha256(one.read_bytes()).digest() for one in inputs)]
        path = cache_folder() / "stereo" / f"{sha256(repr(key).encode()).hexdigest()[:32]}.npz"
        depth_m = _load(path)
        if depth_m is None:
            right = read_color(self._right[files.name])
            if view.rectify(left, right)[0] is not left:
                raise InputError(
                    f"{calibration} describes cameras that are not rectified, and rectifying would "
                    "misplace the boxes. Label rectified images."
                )
            depth_m = matching.StereoDepth(view.intrinsics, view.baseline_m, size_px, *self._settings)(
                left, right
            )
            _store(path, depth_m)
        return Frame(left, depth_m, view.intrinsics, name=files.name)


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
