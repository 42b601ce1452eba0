"""Pre-labelling a recording with a model, and splitting it by time."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from rgbd_edge.capture.folder import list_frames
from rgbd_edge.capture.frame_files import COLOR_FOLDER, DEPTH_FOLDER, FrameFiles, FrameReader
from rgbd_edge.capture.frame_names import as_text
from rgbd_edge.capture.options import SourceOptions, check_options
from rgbd_edge.capture.recorder import Recorder, require_unused
from rgbd_edge.core.errors import InputError, require_number
from rgbd_edge.core.files import StrPath, atomic_path, check_outputs
from rgbd_edge.core.model_files import STARTER
from rgbd_edge.core.progress import OnProgress, counted
from rgbd_edge.datasets.folder_writer import CocoFile, new_folder
from rgbd_edge.datasets.formats import is_dataset
from rgbd_edge.datasets.splitting import HELD_OUT_SHARE, blocks, with_gaps
from rgbd_edge.labelling.teacher import DEFAULT_THRESHOLD, Teacher
from rgbd_edge.runtime.detector import Detector
from rgbd_edge.sources import SIMULATED, open_source, source_paths

if TYPE_CHECKING:
    from typing_extensions import Unpack

logger = logging.getLogger(__name__)

_COPY_IT = "Give a new folder as `output`, to label a copy."


@dataclass
class LabelledSplit:
    """The COCO file of one split, and how many frames, boxes and ignore regions it holds."""

    path: Path
    frames: int = 0
    boxes: int = 0
    ignored: int = 0


def label_recording(
    source: StrPath,
    output: StrPath | None = None,
    *,
    model: StrPath = STARTER,
    classes: Sequence[str] | None = None,
    threshold: float = DEFAULT_THRESHOLD,
    ignore_from: float | None = None,
    every: int = 1,
    val_share: float = HELD_OUT_SHARE,
    test_share: float = HELD_OUT_SHARE,
    backend: str = "auto",
    threads: int | None = None,
    on_progress: OnProgress | None = None,
    **source_options: "Unpack[SourceOptions]",
) -> dict[str, LabelledSplit]:
    """Make a dataset of a recording, with a model's detections as its labels. A failed run leaves nothing.

    Args:
        source: A recording, as for `open_source`.
        output: A new folder, for a copy of the frames and their labels. Without it, the labels are written
            into `source`, which must be a folder with color/ and depth/.
        model: An .onnx or .safetensors file, or "starter".
        classes: The model's classes to keep, in the order that the dataset will have. All by default.
        threshold: The least score of a label.
        ignore_from: The least score of an ignore region. By default, 0.6 of the threshold.
        every: Take one frame in this many.
        val_share: The share of the frames, before those of test, that become val. 0 leaves val out.
        test_share: The last share of the frames, which become test. 0 leaves test out.
        backend: As for `Detector`.
        threads: As for `Detector`.
        on_progress: Is told how many frames have been copied, and then labelled.
        **source_options: As for `open_source`.

    Returns:
        What was written for each split, by its name.
    """
    require_number("every", every, 1, whole=True)
    if not (val_share >= 0 and test_share >= 0 and val_share + test_share < 1):
        raise InputError(
            f"`val_share` {val_share:g} and `test_share` {test_share:g} must be 0 or more and add up to less "
            "than 1, as 0.1 and 0.25 do."
        )
    if str(source).partition(":")[0] == SIMULATED:
        raise _endless(source)
    options, shares = check_options(source_options), (val_share, test_share)
    target = Path(source if output is None else output).expanduser()
    if output is None:
        _require_plain_recording(target, options)
    else:
        require_unused(target)
        check_outputs({"output": output}, {"source": source_paths(source, **options), "model": model})
    with Detector(str(model), backend, threshold, threads) as detector:
        teacher = Teacher(detector, as_text(Path(model).name), classes, ignore_from)
        if output is None:
            splits = _divide(_whole_frames(target)[::every], *shares)
            return _label(target, target, splits, teacher, options, on_progress)
        with new_folder(target) as draft:
            # Copying first tells how many frames there are, and finds a bad file before the slow part.
            _copy(source, options, draft, every, on_progress)
            splits = _divide(_whole_frames(draft), *shares)
            used = {files.name for frames in splits.values() for files in frames}
            for path in [path for path in draft.glob("*/*") if path.stem not in used]:
                path.unlink()
            return _label(draft, target, splits, teacher, {}, on_progress)


def _endless(source: StrPath) -> InputError:
    return InputError(f"{source} has no end. Record some of it first, and label the recording.")


def _require_plain_recording(folder: Path, options: SourceOptions) -> None:
    if (folder / "rgb").is_dir() or not any((folder / one).is_dir() for one in (COLOR_FOLDER, DEPTH_FOLDER)):
        raise InputError(f"{folder} is not a folder with color/ and depth/. {_COPY_IT}")
    if is_dataset(folder):
        raise InputError(f"{folder} has labels already, which are never overwritten. {_COPY_IT}")
    for name in sorted(options.keys() - {"depth_units_per_meter"}):
        raise InputError(f"Labelling in place cannot apply `{name}`. {_COPY_IT}")


def _copy(
    source: StrPath, options: SourceOptions, folder: Path, every: int, on_progress: OnProgress | None
) -> None:
    with open_source(source, **options) as frames, Recorder(folder) as recorder:
        if frames.live:
            raise _endless(source)
        logger.info("%s", frames.description)
        for frame in counted(islice(frames, 0, None, every), "copying frame", on_progress):
            recorder.add(frame)
    if not recorder.written:
        raise InputError(f"{source} has no frames. Give another recording.")


def _whole_frames(folder: Path) -> list[FrameFiles]:
    """In playing order. A dataset cannot hold a frame that lacks a sensor which the others have."""
    frames = list_frames(folder)
    both = any(files.color for files in frames) and any(files.depth for files in frames)
    whole = [files for files in frames if not both or (files.color and files.depth)]
    if frames and not whole:
        raise InputError(f"No color image in {folder} has a depth image of the same stem. {_COPY_IT}")
    if len(whole) < len(frames):
        logger.warning("Left out %d frames that lack color or depth.", len(frames) - len(whole))
    return whole


def _divide(frames: list[FrameFiles], val_share: float, test_share: float) -> dict[str, list[FrameFiles]]:
    rows = blocks(len(frames), val_share, test_share)
    if len(rows) < 1 + bool(val_share) + bool(test_share):
        raise InputError(
            f"{len(frames)} frames are too few to split. Record more, or lower `every`, `val_share` or "
            "`test_share`."
        )
    rows = with_gaps(rows, [files.time_s for files in frames])
    return {name: frames[part.start : part.stop] for name, part in rows.items()}


def _label(
    folder: Path,
    final_folder: Path,
    splits: dict[str, list[FrameFiles]],
    teacher: Teacher,
    options: SourceOptions,
    on_progress: OnProgress | None,
) -> dict[str, LabelledSplit]:
    """Write one COCO file a split into `folder`, all or none."""
    first = splits["train"][0]
    if not ((teacher.spec.uses_color and first.color) or (teacher.spec.uses_depth and first.depth)):
        raise InputError(
            f"{teacher.name} reads {teacher.spec.inputs}, which the recording lacks. Choose another `model`."
        )
    rows = [(name, files) for name, frames in splits.items() for files in frames]
    reader = FrameReader([files for _, files in rows], options)
    written = {name: LabelledSplit(final_folder / f"{name}.json", len(splits[name])) for name in splits}
    cocos = {name: CocoFile(teacher.labels, teacher.provenance) for name in splits}
    with ExitStack() as stack:
        drafts = {name: stack.enter_context(atomic_path(folder / f"{name}.json")) for name in splits}
        drafts["train"].touch()  # a read-only folder is found now, not after the run
        for name, files in counted(rows, "labelling frame", on_progress):
            frame = reader.read(files)
            truth, scores = teacher(frame)
            cocos[name].add(files.image.relative_to(folder).as_posix(), frame.size_px, truth, scores.tolist())
            written[name].boxes += int((~truth.ignored).sum())
            written[name].ignored += int(truth.ignored.sum())
        for name, draft in drafts.items():
            if (folder / f"{name}.json").exists():
                raise InputError(f"{folder / name}.json appeared meanwhile, and is kept. {_COPY_IT}")
            draft.write_bytes(cocos[name].encode())
    for name in (name for name, split in written.items() if not split.boxes):
        logger.warning("%s found nothing in %s. Lower `threshold`, or draw the boxes.", teacher.name, name)
    return written
