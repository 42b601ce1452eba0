"""KITTI's object layout: image_2/, image_3/, calib/ and label_2/, directly or under training/.

Depth is matched from the two images by SGBM at a frame's first read, and kept in stereo/ of the cache folder
(RGBD_EDGE_CACHE, else ~/.cache/rgbd-edge), which is safe to delete. Without image_3/, there is no depth.
The classes are those that the labels use, in KITTI's order. DontCare is an ignore region for every class.
Each list in ImageSets/ is a split, but for KITTI's own test.txt, whose frames have no labels. Without
ImageSets/, the frames are divided as `splitting` says.
"""

import logging
from collections.abc import Iterable
from pathlib import Path, PureWindowsPath

import numpy as np

from rgbd_edge.capture.frame_files import FrameFiles, FrameReader, images_by_stem, natural_key
from rgbd_edge.capture.stereo.layouts import kitti_folder
from rgbd_edge.capture.stereo.pair_files import PairFiles
from rgbd_edge.core.detections import Truth
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.files import read_text
from rgbd_edge.core.images import image_size_px
from rgbd_edge.datasets.file_dataset import FileDataset, checked_truth
from rgbd_edge.datasets.kitti_labels import CLASSES, DONT_CARE, KittiObject, KittiTruth, read_objects
from rgbd_edge.datasets.problems import report
from rgbd_edge.datasets.splitting import block_of, blocks, in_order, split_name
from rgbd_edge.datasets.stereo_reader import StereoReader

logger = logging.getLogger(__name__)


def splits(location: str) -> list[str]:
    root = kitti_folder(Path(location).expanduser())
    if root is None or not (label_files := text_files(root / "label_2")):
        return []
    return in_order(_image_sets(root) or blocks(len(label_files)))


def open_split(location: str, split: str, depth_units_per_meter: float | None) -> FileDataset:
    root = kitti_folder(Path(location).expanduser())
    assert root is not None
    label_files, calibrations = text_files(root / "label_2"), text_files(root / "calib")
    stated = _image_sets(root)
    stems = stated[split] if stated else block_of(label_files, split, root)
    objects = {stem: read_objects(path) for stem, path in label_files.items()}
    labels = used_labels(objects.values(), root / "label_2")
    left, right = (images_by_stem(root / side) for side in ("image_2", "image_3"))
    if not stated and (bare := sorted(left.keys() - label_files.keys())):
        logger.warning(
            "%d images of %s have no label file and are left out, such as %s.", len(bare), root, bare[0]
        )
    needed = {"label_2": label_files, "image_2": left}
    if right:
        needed |= {"image_3": right, "calib": calibrations}
    else:
        logger.warning("%s has no images, so the frames have no depth.", root / "image_3")
    files, truths, pairs = [], [], {}
    for stem in stems:
        try:
            for folder, found in needed.items():
                if stem not in found:
                    raise InputError(f"{root / folder} has no file for frame {stem}. Restore it.")
            size_px = image_size_px(left[stem])
            if right and image_size_px(right[stem]) != size_px:
                raise InputError(f"{left[stem]} and {right[stem]} differ in size. Restore the originals.")
        except InputError as error:
            report(error)
            continue
        truths.append(truth_of(label_files[stem], objects[stem], labels, size_px))
        files.append(FrameFiles(stem, left[stem], None))
        pairs[stem] = PairFiles(0.0, stem, left[stem], right.get(stem), calibrations.get(stem))
    reader = StereoReader(pairs) if right else FrameReader.for_folder(root, files)
    return FileDataset(labels, reader, files, truths)


def label_folder(location: str) -> Path:
    """The labels of a KITTI folder, with or without images, or the label folder itself."""
    root = Path(location).expanduser()
    for folder in (root / "label_2", root / "training" / "label_2", root):
        if text_files(folder):
            return folder
    raise InputError(f"{location} has no KITTI label files. Give label_2/, or the folder that holds it.")


def split_stems(labels: Path, split: str) -> list[str]:
    """The frames of a split, given the label folder."""
    root, files = labels.resolve().parent, text_files(labels)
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
    return {path.stem: path for path in folder.glob("[!.]*.[tT][xX][tT]")}


def _image_sets(root: Path) -> dict[str, list[str]]:
    top = root.resolve().parent if root.resolve().name == "training" else root
    sets = {}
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
    boxes = np.array([one.box for one in objects]).reshape(-1, 4)
    ids = [0 if one.label == DONT_CARE else labels.index(one.label) for one in objects]
    regions = [one.label == DONT_CARE for one in objects]
    if size_px:
        names = [f"{path}, line {one.line}: the {one.label}" for one in objects]
        truth = checked_truth(boxes, ids, regions, size_px, names)
    else:
        truth = Truth(boxes.astype(np.float32), np.array(ids, np.int64), np.array(regions, bool))
    # AP matches class by class, so each class gets its own copy of a region.
    rows = [
        (row, class_id)
        for row, ignored in enumerate(truth.ignored)
        for class_id in (range(len(labels)) if ignored else [truth.class_ids[row]])
    ]
    kept, class_ids = np.array(rows, np.int64).reshape(-1, 2).T
    return KittiTruth(truth.boxes[kept], class_ids.copy(), truth.ignored[kept], tuple(objects))
