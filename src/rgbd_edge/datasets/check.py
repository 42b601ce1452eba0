"""Reading a whole dataset, to find every problem before a training finds the first."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from rgbd_edge.capture.depth_units import PLAUSIBLE_MEDIAN_M
from rgbd_edge.capture.frame_files import images_in
from rgbd_edge.capture.options import check_options
from rgbd_edge.core.detections import LabelledFrame
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.files import StrPath, atomic_path, check_outputs
from rgbd_edge.core.images import depth_picture, depth_range_m
from rgbd_edge.core.progress import OnProgress, counted
from rgbd_edge.datasets.dataset import SENSORS, Dataset, collecting, paths_of, reported, sensors_in, spread
from rgbd_edge.datasets.formats import dataset_splits, open_split

MIN_SIDE_PX = 4
MAX_HOLE_SHARE = 0.7
_UNIT_JUMP = 100  # a scene does not get this much nearer or further, but meters saved as millimeters do
_NAMED = 5
# Of the contact sheet.
TILE_PX = (320, 240)
_TITLE_PX, _MARGIN_PX = 16, 6
_PAIRS_ACROSS, _FRAMES_PER_SPLIT, _MAX_SPLITS = 3, 6, 8
_PAGE, _BOX, _IGNORED = "#303030", "#40ff70", "#ff70ff"


@dataclass
class SplitSummary:
    """Of the frames that could be read. The lists have an entry for each frame with depth."""

    frames: int = 0
    empty_frames: int = 0
    ignored: int = 0
    boxes: Counter[str] = field(default_factory=Counter)
    sizes_px: Counter[tuple[int, int]] = field(default_factory=Counter)
    sensors: Counter[str] = field(default_factory=Counter)
    medians_m: list[tuple[str, float]] = field(default_factory=list)  # with the frame's name
    hole_shares: list[float] = field(default_factory=list)


@dataclass
class Findings:
    """`errors` stop a training or a benchmark. `warnings` make their results worse, or untrue."""

    datasets: dict[str, Dataset] = field(default_factory=dict)
    splits: dict[str, SplitSummary] = field(default_factory=dict)
    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    sheet: Path | None = None  # once it is written

    @property
    def labels(self) -> list[str]:
        return list(dict.fromkeys(label for dataset in self.datasets.values() for label in dataset.labels))


def check_dataset(
    dataset: StrPath,
    *,
    sheet: StrPath | None = None,
    depth_units_per_meter: float | None = None,
    on_progress: OnProgress | None = None,
) -> Findings:
    """Read every frame of every split, and list every problem.

    Args:
        dataset: A dataset in any format that `open_dataset` reads.
        sheet: A .jpg or .png file to write, which shows some frames' boxes on color and on depth.
        depth_units_per_meter: The stored value of one meter, such as 1000. It wins over the dataset's own.
        on_progress: Is told how many frames have been read.

    Returns:
        Figures for each split, with the errors and warnings. The dataset is fit to train on without errors.
    """
    sheet = None if sheet is None else Path(sheet).expanduser()
    if sheet and sheet.suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise InputError(f"Cannot write a contact sheet as {sheet}. End its name in .jpg or .png.")
    options = check_options({"depth_units_per_meter": depth_units_per_meter})
    findings, names, scan = Findings(), dataset_splits(dataset), _Scan()
    with collecting() as problems:
        for name in names:
            with reported():
                findings.datasets[name] = open_split(dataset, name, options)
                findings.splits[name] = SplitSummary()
        _require_place_apart(sheet, dataset, findings)
        # A frame that a reader skipped is in no split, and would be taken for an orphan.
        orphans = [] if problems else _orphans(list(findings.datasets.values()))
        rows = [(name, one, index) for name, one in findings.datasets.items() for index in range(len(one))]
        for name, split, index in counted(rows, "reading frame", on_progress):
            with reported():
                scan.add(name, index, split[index], split.labels, findings.splits[name])
    findings.errors = list(dict.fromkeys(map(str, problems)))
    findings.warnings += [text for one in findings.datasets.values() for text in getattr(one, "notes", ())]
    _judge_splits(findings, names)
    scan.flag_odd_distances(findings.splits)
    if orphans:
        scan.flagged["Images in no split, which nothing reads"] = orphans
    findings.warnings += [f"{what} ({len(found)}): {_some(found)}" for what, found in scan.flagged.items()]
    if sheet and any(summary.frames for summary in findings.splits.values()):
        write_contact_sheet(sheet, findings.datasets)
        findings.sheet = sheet
    return findings


def _require_place_apart(sheet: Path | None, dataset: StrPath, findings: Findings) -> None:
    """The sheet may lie at the top of a dataset whose images are all in folders below, and replace itself."""
    if sheet is None:
        return
    top, datasets = Path(dataset).expanduser(), findings.datasets.values()
    frames = [files for one in datasets for files in getattr(one, "files", ())]
    folders = {files.image.parent.resolve() for files in frames}
    inputs = [top, *(path for one in datasets for path in paths_of(one))]
    if frames and top.is_dir() and top.resolve() not in folders and sheet.parent.resolve() == top.resolve():
        inputs = [
            path
            for path in (*inputs, *top.iterdir())
            if path.resolve() != top.resolve() and (path.name != sheet.name or path.is_symlink())
        ]
    check_outputs({"sheet": sheet}, {"dataset": inputs})


class _Scan:
    """Gathers the names of suspect frames, by what is suspect about them."""

    def __init__(self) -> None:
        self.flagged: dict[str, list[str]] = defaultdict(list)
        self._first_seen: dict[bytes, tuple[str, str]] = {}

    def add(
        self, split: str, index: int, labelled: LabelledFrame, labels: Sequence[str], summary: SplitSummary
    ) -> None:
        frame, truth = labelled.frame, labelled.truth
        name = f"{split}/{frame.name or index}"
        boxes, class_ids = truth.boxes[~truth.ignored], truth.class_ids[~truth.ignored]
        sensors = sensors_in(frame)
        summary.frames += 1
        summary.empty_frames += not len(boxes)
        summary.ignored += int(truth.ignored.sum())
        summary.boxes.update(labels[class_id] for class_id in class_ids)
        summary.sizes_px[frame.size_px] += 1
        summary.sensors.update(sensors)
        if (boxes[:, 2:] - boxes[:, :2] < MIN_SIDE_PX).any():
            self.flagged[f"Frames with a box under {MIN_SIDE_PX} px, often a stray click"].append(name)
        if len(np.unique(np.column_stack([boxes.round(), class_ids]), axis=0)) < len(boxes):
            self.flagged["Frames with the same box twice"].append(name)
        if frame.color is not None and "color" not in sensors:
            self.flagged["Frames whose color is black"].append(name)
        if frame.depth is not None:
            known = frame.depth > 0
            summary.hole_shares.append(1 - float(known.mean()))
            if summary.hole_shares[-1] > MAX_HOLE_SHARE:
                self.flagged[f"Frames with over {MAX_HOLE_SHARE:.0%} of their depth missing"].append(name)
            if "depth" in sensors:
                summary.medians_m.append((name, float(np.median(frame.depth[known][::7]))))
        if sensors:
            pixels = frame.color if "color" in sensors else frame.depth
            assert pixels is not None
            digest = hashlib.sha256(pixels.tobytes()).digest()
            first_split, first_name = self._first_seen.setdefault(digest, (split, name))
            if first_split != split:
                what = f"Frames in both {first_split} and {split}, which make the scores too high"
                self.flagged[what].append(f"{first_name} = {name}")

    def flag_odd_distances(self, splits: dict[str, SplitSummary]) -> None:
        medians_m = [one for summary in splits.values() for one in summary.medians_m]
        if not medians_m:
            return
        usual_m = float(np.median([median_m for _, median_m in medians_m]))
        near_m = max(PLAUSIBLE_MEDIAN_M[0], usual_m / _UNIT_JUMP)
        far_m = min(PLAUSIBLE_MEDIAN_M[1], usual_m * _UNIT_JUMP)
        for name, median_m in medians_m:
            if not near_m <= median_m <= far_m:
                self.flagged["Frames whose depth may be in another unit"].append(
                    f"{name} at {median_m:.3g} m"
                )


def _judge_splits(findings: Findings, names: list[str]) -> None:
    if "train" not in names:
        findings.errors.append(f"There is no train split, only {', '.join(names)}. Training needs one.")
    if "val" not in names:
        findings.warnings.append("There is no val split, so training will not measure accuracy.")
    train, val = (findings.splits.get(name, SplitSummary()).boxes for name in ("train", "val"))
    if train and val and not train.keys() & val.keys():
        findings.errors.append(
            f"No class of val ({_some(list(val))}) has a box in train ({_some(list(train))}). Give the "
            "splits the same class names."
        )
    for name, summary in findings.splits.items():
        if not summary.boxes:
            found = findings.errors if name in ("train", "val") else findings.warnings
            found.append(f"The {name} split has no labelled object. Label some of its frames.")
        elif name == "train" and (unseen := [one for one in findings.labels if not summary.boxes[one]]):
            findings.warnings.append(f"Classes with no box in train ({len(unseen)}): {_some(unseen)}")
        for sensor, other in zip(SENSORS, SENSORS[::-1], strict=True):
            if summary.frames and not summary.sensors[sensor]:
                findings.warnings.append(
                    f"The {name} split has no {sensor}. It serves only `inputs` {other}."
                )


def _orphans(datasets: list[Dataset]) -> list[str]:
    """Images that lie beside a split's own and belong to none."""
    frames = [files for dataset in datasets for files in getattr(dataset, "files", ())]
    used = {path for files in frames for path in (files.color, files.depth) if path}
    folders = dict.fromkeys(sorted(path.parent for path in used))
    return [str(path) for folder in folders for path in images_in(folder) if path not in used]


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:_NAMED]) + ", ..." * (len(names) > _NAMED)


def write_contact_sheet(path: Path, splits: Mapping[str, Dataset]) -> None:
    """Evenly spaced frames of each split. Those that cannot be read are left out."""
    pairs = []
    for split, dataset in list(splits.items())[:_MAX_SPLITS]:
        for index in spread(len(dataset), _FRAMES_PER_SPLIT):
            with suppress(InputError):
                labelled = dataset[index]
                pairs.append(_pair(labelled, dataset.labels, f"{split}/{labelled.frame.name or index}"))
    width, height = 2 * TILE_PX[0] + _MARGIN_PX, _TITLE_PX + TILE_PX[1] + _MARGIN_PX
    rows = -(-len(pairs) // _PAIRS_ACROSS) or 1
    sheet = Image.new("RGB", (min(len(pairs) or 1, _PAIRS_ACROSS) * width, rows * height), _PAGE)
    for place, pair in enumerate(pairs):
        sheet.paste(pair, (place % _PAIRS_ACROSS * width, place // _PAIRS_ACROSS * height))
    with atomic_path(path) as scratch:
        sheet.save(scratch, quality=90)


def _pair(labelled: LabelledFrame, labels: Sequence[str], title: str) -> Image.Image:
    frame, truth = labelled.frame, labelled.truth
    pair = Image.new("RGB", (2 * TILE_PX[0], _TITLE_PX + TILE_PX[1]), _PAGE)
    depth, legend = None, "no depth"
    if frame.depth is not None and (range_m := depth_range_m(frame.depth)):
        depth, missing = depth_picture(frame.depth, range_m), 1 - (frame.depth > 0).mean()
        legend = f"{range_m[0]:.2f} m (red) to {range_m[1]:.2f} m (blue), {missing:.0%} missing"
    for left, picture, text in (0, frame.color, title), (TILE_PX[0], depth, legend):
        ImageDraw.Draw(pair).text((left + 2, 2), text[:56], "white")
        if picture is None:
            continue
        tile = ImageOps.contain(Image.fromarray(picture), TILE_PX)
        draw = ImageDraw.Draw(tile)
        boxes = (truth.boxes * (tile.width / frame.size_px[0])).tolist()
        for box, class_id, ignored in zip(boxes, truth.class_ids, truth.ignored, strict=True):
            draw.rectangle(box, outline=_IGNORED if ignored else _BOX, width=1 if ignored else 2)
            if not ignored:
                corner = box[0] + 3, box[1] + 2
                draw.text(corner, labels[class_id], "white", stroke_width=1, stroke_fill="black")
        pair.paste(tile, (left, _TITLE_PX))
    return pair
