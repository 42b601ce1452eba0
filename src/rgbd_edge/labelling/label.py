"""Pre-labelling a recording with a model. Needs no torch."""

import logging
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from rgbd_edge.calibrate.camera_json import read_camera
from rgbd_edge.calibrate.rig_files import CAMERA_FILE
from rgbd_edge.capture.frame_files import COLOR_FOLDER, DEPTH_FOLDER, FrameFiles, FrameReader, images_by_stem
from rgbd_edge.capture.pairing import TimedFiles, pair_files
from rgbd_edge.capture.recorder import Recorder
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.files import atomic_path
from rgbd_edge.datasets.folder_writer import CocoFile, new_folder
from rgbd_edge.datasets.formats import is_dataset
from rgbd_edge.labelling.teacher import Teacher
from rgbd_edge.labelling.time_split import TimeSplit
from rgbd_edge.sources import SIMULATED, open_source

logger = logging.getLogger(__name__)

OnProgress = Callable[[str, int, int | None], None]  # what is being done, frames done, frames in all
_COPY_IT = "Give -o NEW_FOLDER to label a copy."


@dataclass
class Counts:
    frames: int = 0
    boxes: int = 0
    ignored: int = 0


def label_recording(
    source: str | Path,
    output: Path | None,
    teacher: Teacher,
    split: TimeSplit,
    *,
    every: int = 1,
    progress: OnProgress = lambda doing, done, total: None,
    **source_options: Any,
) -> dict[str, Counts]:
    """Write one COCO file a split, all or none: with a copy of the frames in `output`, else in `source`."""
    if str(source).partition(":")[0] == SIMULATED:
        raise _endless(source)
    if output is None:
        folder = Path(source).expanduser()
        units_per_meter = source_options.pop("depth_units_per_meter", None)
        _require_plain_recording(folder, source_options)
        timed = _whole_frames(folder)[::every]
        reader = FrameReader.for_folder(folder, [files for _, files in timed], units_per_meter)
        return _label(folder, timed, reader, teacher, split, progress)[0]
    with new_folder(output) as folder:
        # Copying first tells how many frames there are, and finds a bad file before the slow part.
        _copy(source, source_options, folder, every, progress)
        camera = read_camera(folder / CAMERA_FILE)
        reader = FrameReader(camera, camera.depth_units_per_meter)
        counts, used = _label(folder, _whole_frames(folder), reader, teacher, split, progress)
        for sensor in (COLOR_FOLDER, DEPTH_FOLDER):
            for stem, path in images_by_stem(folder / sensor).items():
                if stem not in used:
                    path.unlink()
    return counts


def _endless(source: str | Path) -> InputError:
    return InputError(f"{source} has no end. Record it first: rgbd-run --source {source} --record FOLDER.")


def _require_plain_recording(folder: Path, source_options: dict[str, Any]) -> None:
    if not any((folder / sensor).is_dir() for sensor in (COLOR_FOLDER, DEPTH_FOLDER)) or (
        (folder / "rgb").is_dir()
    ):
        raise InputError(f"{folder} is not a folder with color/ and depth/. {_COPY_IT}")
    if is_dataset(folder):
        raise InputError(f"{folder} has labels already, which are never overwritten. {_COPY_IT}")
    for name, value in source_options.items():
        if value is not None:
            raise InputError(f"Labelling in place cannot apply --{name.replace('_', '-')}. {_COPY_IT}")


def _copy(source: str | Path, options: dict[str, Any], folder: Path, every: int, tell: OnProgress) -> None:
    with open_source(source, **options) as frames, Recorder(folder) as recorder:
        if frames.live:
            raise _endless(source)
        logger.info("%s", frames.description)
        for done, frame in enumerate(islice(frames, 0, None, every)):
            tell("copying", done, None)
            recorder.add(frame)
    if not recorder.written:
        raise InputError(f"{source} has no frames. Give another recording.")


def _whole_frames(folder: Path) -> list[TimedFiles]:
    """In playing order. A dataset cannot hold a frame that lacks a sensor which the others have."""
    color, depth = (images_by_stem(folder / sensor) for sensor in (COLOR_FOLDER, DEPTH_FOLDER))
    timed = pair_files(color, depth, max_skew_ms=0)
    whole = [one for one in timed if not (color and depth) or (one[1].color and one[1].depth)]
    if timed and not whole:
        raise InputError(f"No color image in {folder} has a depth image of the same stem. {_COPY_IT}")
    if len(whole) < len(timed):
        logger.warning("Left out %d frames that lack color or depth.", len(timed) - len(whole))
    return whole


def _label(
    folder: Path,
    timed: list[TimedFiles],
    reader: FrameReader,
    teacher: Teacher,
    split: TimeSplit,
    tell: OnProgress,
) -> tuple[dict[str, Counts], set[str]]:
    """The counts of each split, and the names of the frames in any."""
    rows = split.rows([time_s for time_s, _ in timed])
    frames = [files for _, files in timed]
    _require_a_sensor(frames[0], teacher)
    counts = {name: Counts(len(rows[name])) for name in rows}
    total, used = sum(map(len, rows.values())), set[str]()
    tell("labelling", 0, total)
    with ExitStack() as stack:
        drafts = {name: stack.enter_context(atomic_path(folder / f"{name}.json")) for name in rows}
        for name, draft in drafts.items():
            draft.touch()  # a read-only folder is found now, not after the run
            coco = CocoFile(teacher.labels, _provenance(teacher))
            for files in (frames[row] for row in rows[name]):
                frame = reader.read(files)
                truth, scores = teacher(frame)
                picture = files.color or files.depth
                assert picture is not None
                coco.add(picture.relative_to(folder).as_posix(), frame.size_px, truth, scores)
                counts[name].boxes += int((~truth.ignored).sum())
                counts[name].ignored += int(truth.ignored.sum())
                used.add(files.name)
                tell("labelling", len(used), total)
            draft.write_bytes(coco.encode())
        for name in rows:
            if (folder / f"{name}.json").exists():
                raise InputError(f"{folder / name}.json appeared meanwhile, and is kept. {_COPY_IT}")
    for name in (name for name, count in counts.items() if not count.boxes):
        logger.warning("%s found nothing in %s. Lower --threshold, or draw the boxes.", teacher.name, name)
    return counts, used


def _require_a_sensor(files: FrameFiles, teacher: Teacher) -> None:
    if not ((teacher.spec.uses_color and files.color) or (teacher.spec.uses_depth and files.depth)):
        raise InputError(
            f"{teacher.name} reads {teacher.spec.inputs}, which the recording lacks. Choose another --model."
        )


def _provenance(teacher: Teacher) -> dict[str, Any]:
    return {
        "description": f"Model-labelled by {teacher.name}",
        "labelled_by_model": teacher.name,
        "threshold": teacher.threshold,
        "ignore_from": round(teacher.ignore_from, 6),
    }
