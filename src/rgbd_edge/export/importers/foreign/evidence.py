"""Whether a description is true, by the user's own detections or by labelled frames.

A file that is fed the wrong way still gives plausible boxes. So the description also meets its rivals, which
are the usual other ways to feed a file, and it fails if one of them does clearly better.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Annotated, NamedTuple

import msgspec
import numpy as np

from rgbd_edge.bench.accuracy import Accuracy, evaluate
from rgbd_edge.capture.options import SourceOptions
from rgbd_edge.core.backend import Tensors
from rgbd_edge.core.boxes import EVALUATION_THRESHOLD, box_iou, select
from rgbd_edge.core.detections import Detections
from rgbd_edge.core.errors import InputError, ParityError
from rgbd_edge.core.files import StrPath, read_json
from rgbd_edge.core.frame import Frame
from rgbd_edge.core.images import COLOR_SUFFIXES
from rgbd_edge.core.parity import MATCH_IOU, Interval, loses_ap
from rgbd_edge.core.resize import place
from rgbd_edge.datasets.formats import is_dataset
from rgbd_edge.export.importers.base import Evidence
from rgbd_edge.export.importers.foreign.description import Description
from rgbd_edge.export.importers.foreign.original import Original
from rgbd_edge.export.samples import MAX_SOURCE_FRAMES, Samples, read_samples
from rgbd_edge.sources import open_source

_MAX_FRAMES, _MAX_BOXES, _MAX_BYTES = 64, 100, 2**26
_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_RESIZING = "the way of resizing"
_SURE = 0.25  # the user's weaker boxes are left out
_SAME_BOX = 0.3  # the largest miss, which is 1 - IoU plus the difference in score
_MOST_UNMATCHED = 0.2
_NOISE = 0.001  # of a mean miss
_LEAST_OBJECTS, _LEAST_AP50, _CLEAR_AP_POINTS = 10, 0.05, 1.0
_LEAST_KEPT_AT_NEW_SIZE = 0.25


class _Box(msgspec.Struct):
    label: str
    score: Annotated[float, msgspec.Meta(ge=0, le=1)]
    box: tuple[float, float, float, float]


class _Rival(NamedTuple):
    topic: str
    change: str
    description: Description


def check_description(
    original: Original,
    sized: Original,
    detections: StrPath | None,
    data: StrPath | None,
    source_options: SourceOptions,
) -> Evidence:
    """`original` is the file at its own size, which is where the user's detections come from."""
    if detections is not None:
        if data is None:
            raise InputError("`detections` needs the frames that they were made on. Give those as `data`.")
        return _by_detections(original, sized, _read(Path(detections).expanduser(), data, source_options))
    if data is not None and is_dataset(data):
        samples = read_samples(data, original.spec, **source_options)
        if sum(len(boxes) for _, boxes in _objects(samples, original.spec.labels)) >= _LEAST_OBJECTS:
            return _by_labels(original, sized, samples)
    topics = [
        *(one.topic for one in _rivals(original.description)),
        "how boxes are read",
        "the labels' order",
    ]
    return Evidence(None, (*dict.fromkeys(topics), *["what the new size costs"] * (sized is not original)))


def _rivals(description: Description) -> Iterator[_Rival]:
    if color := description.color:
        order, step = ("bgr", 1) if color.channel_order == "rgb" else ("rgb", -1)
        swaps = [color.replace(channel_order=order), color.reversed()]
        for one in dict.fromkeys(swaps):
            yield _Rival("the channel order", f"`channel_order` {order}", description.replace(color=one))
        usual: tuple[tuple[str, float, object, object], ...] = (
            ("color from 0 to 1", 1, 0, 1),
            ("color from 0 to 255", 255, 0, 1),
            ("color from -1 to 1", 1, 0.5, 0.5),
            ("ImageNet's mean and deviation", 1, _IMAGENET_MEAN[::step], _IMAGENET_STD[::step]),
        )
        for change, scale, mean, std in usual:
            other = color.replace(scale=scale, mean=mean, std=std)
            pairs = zip(other.gain_and_offset, color.gain_and_offset, strict=True)
            if not all(np.allclose(*pair, rtol=0.05) for pair in pairs):
                yield _Rival("the scale of color", change, description.replace(color=other))
    if depth := description.depth:
        if depth.range_m:
            near_m, span_m = depth.range_m[0], depth.range_m[1] - depth.range_m[0]
            ranges = [(near_m, near_m + span_m * factor) for factor in (0.5, 2)]
            others = {f"`depth_range_m` {a:g} to {b:g}": depth.replace(range_m=(a, b)) for a, b in ranges}
        else:
            scales = depth.scale / 1000, depth.scale * 1000
            others = {f"a scale of {one:g} for depth": depth.replace(scale=one) for one in scales}
        for change, scaled in others.items():
            yield _Rival("the scale of depth", change, description.replace(depth=scaled))
    resize = "letterbox" if description.resize == "stretch" else "stretch"
    other_way = description.replace(resize=resize, pad_value=description.pad_value or 0)
    yield _Rival(_RESIZING, f"`resize` {resize}", other_way)


def _selected(original: Original, frame: Frame, candidates: Tensors) -> Detections:
    return select(
        candidates, place(frame.size_px, frame.size_px, "stretch"), original.spec, EVALUATION_THRESHOLD
    )


def _wrong(original: Original, how: str) -> ParityError:
    return ParityError(
        f"The description of {original.path} is not borne out: {how}. Nothing was written. Check `family`, "
        "`labels`, `channel_order` and the scale."
    )


def _require_new_size_works(sized: Original, kept: float, how: str) -> None:
    if kept < _LEAST_KEPT_AT_NEW_SIZE:
        raise ParityError(f"At this `size_px`, {sized.path} {how}. Nothing was written. Try a larger size.")


def _misses(
    frames: Sequence[tuple[Frame, list[_Box]]],
    results: Sequence[Tensors],
    labels: Sequence[str],
    by_score: bool = True,
) -> np.ndarray:
    """Of each box, against all candidates, so that NMS and thresholds do not matter."""
    nearest = []
    for (frame, boxes), found in zip(frames, results, strict=True):
        theirs = np.array([box.box for box in boxes]).reshape(-1, 4).clip(0, frame.size_px * 2)
        table = 1 - box_iou(theirs, found["boxes"][0].clip(0, frame.size_px * 2))
        table += np.array([labels.index(box.label) for box in boxes])[:, None] != found["class_ids"]
        table += np.abs(np.array([box.score for box in boxes])[:, None] - found["scores"]) * by_score
        nearest.append(np.nan_to_num(table, nan=1).min(axis=1, initial=1))
    return np.concatenate(nearest)


def _objects(samples: Samples, labels: Sequence[str]) -> list[tuple[Frame, list[_Box]]]:
    """Each labelled frame, with its objects of these labels as boxes of score 1."""
    frames = []
    for frame, truth in zip(samples.held_out, samples.truths or (), strict=False):
        rows = zip(truth.class_ids[~truth.ignored], truth.boxes[~truth.ignored], strict=True)
        frames.append(
            (frame, [_Box(samples.labels[n], 1, box) for n, box in rows if samples.labels[n] in labels])
        )
    return frames


class _Scored(NamedTuple):
    accuracy: Accuracy
    misses: np.ndarray

    def beats(self, other: "_Scored") -> bool:
        """By AP, and not by chance. On a few frames, each object's miss shows that sooner than AP does."""
        change = other.accuracy.gain_over(self.accuracy, by_frame=True)
        steady = _is_steady(other.misses - self.misses)
        return loses_ap(Interval.exact(change.value) if steady else change, _CLEAR_AP_POINTS)


def _by_labels(original: Original, sized: Original, samples: Samples) -> Evidence:
    labels, objects = original.spec.labels, _objects(samples, original.spec.labels)

    def scored(file: Original, description: Description | None = None) -> _Scored:
        results = [file.candidates(frame, description) for frame in samples.held_out]
        found = [_selected(file, *pair) for pair in zip(samples.held_out, results, strict=True)]
        return _Scored(
            evaluate(found, samples.truths or (), samples.labels), _misses(objects, results, labels)
        )

    own, unchecked = scored(original), [_RESIZING]  # another way of resizing may well score higher
    ours, others = own.accuracy, (one for one in _rivals(original.description) if one.topic != _RESIZING)
    rivals = [(one, scored(original, one.description)) for one in others]
    for rival, theirs in sorted(rivals, key=lambda pair: -pair[1].accuracy.ap):
        if theirs.beats(own):
            raise _wrong(
                original, f"its AP is {ours.ap:.3f}, and {theirs.accuracy.ap:.3f} with {rival.change}"
            )
        if not own.beats(theirs):
            unchecked.append(rival.topic)
    if ours.ap50 < _LEAST_AP50:
        raise _wrong(original, f"its AP50 on the labelled frames is {ours.ap50:.3f}")
    found = f"AP {ours.ap:.3f} on {len(samples.held_out)} labelled frames"
    if sized is not original:
        new = scored(sized).accuracy
        _require_new_size_works(sized, new.ap50 / ours.ap50, f"has AP50 {new.ap50:.3f}, not {ours.ap50:.3f}")
        found += f" at the file's own size, and {new.ap:.3f} at the new one"
    return Evidence(found, tuple(dict.fromkeys(unchecked)))


def _by_detections(
    original: Original, sized: Original, given: Sequence[tuple[Frame, list[_Box]]]
) -> Evidence:
    labels, every = original.spec.labels, [box for _, boxes in given for box in boxes]
    if unknown := {box.label for box in every} - set(labels):
        raise InputError(f"`detections` has a {min(unknown)!r}, which is not among the model's `labels`.")
    least = min(_SURE, max(box.score for box in every) / 2)
    sure = [(frame, [box for box in boxes if box.score >= least][:_MAX_BOXES]) for frame, boxes in given]

    misses = partial(_misses, sure, labels=labels)
    results = [original.candidates(frame) for frame, _ in given]
    ours, unchecked = misses(results), []
    rivals = [
        (one, misses([original.candidates(frame, one.description) for frame, _ in given]))
        for one in _rivals(original.description)
    ]
    for rival, theirs in sorted(rivals, key=lambda pair: pair[1].mean()):
        if _is_nearer(theirs, ours):
            how = (
                f"it misses `detections` by {ours.mean():.3f}, and by {theirs.mean():.3f} with {rival.change}"
            )
            raise _wrong(original, how)
        if not _is_nearer(ours, theirs):
            unchecked.append(rival.topic)
    extra, clearly = 0, max(least, min(box.score for box in every)) + _SAME_BOX
    for (frame, boxes), candidates in zip(given, results, strict=True):
        found = _selected(original, frame, candidates)
        found = found[(found.scores > clearly) & np.isin(found.labels, [box.label for box in every])]
        overlaps = box_iou(found.boxes, np.array([box.box for box in boxes]).reshape(-1, 4))
        extra += int((overlaps.max(axis=1, initial=0) < MATCH_IOU / 2).sum())
    matched = int((ours <= _SAME_BOX).sum())
    summary = (
        f"{matched} of {len(ours)} given boxes on {len(given)} frames, with a mean miss of {ours.mean():.3f}"
    )
    if matched < (1 - _MOST_UNMATCHED) * (len(ours) + extra):
        raise _wrong(original, f"it finds {summary}, and {extra} sure boxes that are not in `detections`")
    if sized is not original:
        results = [sized.candidates(frame) for frame, _ in given]
        results = [
            {name: one[:, found["scores"][0] >= least / 2] for name, one in found.items()}
            for found in results
        ]
        kept = int((misses(results, by_score=False) <= MATCH_IOU).sum())
        _require_new_size_works(sized, kept / matched, f"finds {kept} of the {len(ours)} given boxes")
        summary += f" at the file's own size, and {kept} at the new one"
    return Evidence(summary, tuple(dict.fromkeys(unchecked)))


def _is_steady(gains: np.ndarray) -> bool:
    """Whether their mean lies three standard errors above 0."""
    return bool(len(gains) > 4 and gains.mean() > 3 * gains.std() / len(gains) ** 0.5)


def _is_nearer(misses: np.ndarray, others: np.ndarray) -> bool:
    """By far, or steadily by a fifth."""
    share = 0.8 if _is_steady(others - misses) else 1 / 3
    return bool(misses.mean() < min(share * others.mean(), others.mean() - _NOISE))


def _read(path: Path, data: StrPath, options: SourceOptions) -> list[tuple[Frame, list[_Box]]]:
    """Each frame that the file names, with its boxes, the best first."""
    what = 'of the form {"FRAME": [{"label": "cup", "score": 0.9, "box": [X1, Y1, X2, Y2]}]}'
    listed = list(read_json(path, dict[str, list[_Box]], what, _MAX_BYTES).items())[:_MAX_FRAMES]
    wanted = {_stem(name): sorted(boxes, key=lambda box: -box.score) for name, boxes in listed}
    if len(wanted) < len(listed) or not any(wanted.values()):
        raise InputError(f"{path} has no box, or two frames of one name. List a few frames with objects.")
    given, names = [], []
    with open_source(data, **options) as frames:
        for index, frame in enumerate(islice(frames, 0 if frames.live else MAX_SOURCE_FRAMES)):
            names.append(_stem(frame.name or str(index)))
            if names[-1] in wanted:
                given.append((frame, wanted.pop(names[-1])))
            if not wanted:
                return given
    raise InputError(
        f"{path} names the frame {min(wanted)!r}, which is not among the {len(names)} stored frames "
        f"read from `data`. Their names begin with {names[:3]}."
    )


def _stem(name: str) -> str:
    path = Path(name.replace("\\", "/"))
    return path.stem if path.suffix.lower() in COLOR_SUFFIXES else path.name
