"""The starter's figures on real frames, beside those of published detectors, which see only color.

    rgbd-export facebook/detr-resnet-50 --size 640x480 -o detr.onnx
    python benchmarks/people.py DATA --teacher detr.onnx --peers yolox_nano.onnx FastestDet.onnx

DATA holds the sets `people`, `rooms`, `tabletop` and `table` that docs/results.md describes. `people` has no
labels, so the teacher labels it, once, into a file beside itself. The peers are published COCO detectors.
With --development, only frames that may guide a design are read.
"""

import argparse
import json
import time
from collections.abc import Callable
from dataclasses import replace
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
from published_detectors import Published

from rgbd_edge import Detections, Detector, Frame, open_source
from rgbd_edge.bench.accuracy import evaluate
from rgbd_edge.core.boxes import EVALUATION_THRESHOLD, box_iou, select
from rgbd_edge.core.detections import LabelledFrame, Truth
from rgbd_edge.core.resize import InputWriter
from rgbd_edge.datasets.formats import open_dataset

Model = Callable[[Frame], Detections]
PEER_THRESHOLD = 0.4  # the starter has its own
RANGES_M = ((0, 2), (2, 4), (4, 99))
TEACHER_SURE, TEACHER_UNSURE = 0.9, 0.6  # between these scores, a box is an ignore region
DEVELOPMENT_FRAMES = 74  # the first third of `people`


class People(list):
    """Labelled frames, as a dataset."""

    labels = ("person",)


def usual_threshold(model: Model) -> float:
    return model.spec.threshold if isinstance(model, Detector) else PEER_THRESHOLD


def only(found: Detections, label: str, threshold: float = 0.0) -> Detections:
    return found[(np.array(found.labels, str) == label) & (found.scores >= threshold)]


def one_class(boxes: np.ndarray, ignored: np.ndarray) -> Truth:
    return Truth(boxes, np.zeros(len(boxes), np.int64), ignored)


def read_people(folder: Path, teacher: Path, development: bool) -> list[LabelledFrame]:
    """Every second frame."""
    with open_source(str(folder)) as source:
        frames = list(islice(source, 0, None, 2))
    kept = teacher.with_suffix(".people.json")
    if not kept.exists():
        with Detector(teacher, threshold=TEACHER_UNSURE) as detector:
            found = [only(detector(frame), "person") for frame in frames]
        kept.write_text(json.dumps([np.c_[one.boxes, one.scores].tolist() for one in found]))
    tables = [np.array(rows, np.float32).reshape(-1, 5) for rows in json.loads(kept.read_text())]
    truths = [one_class(table[:, :4], table[:, 4] < TEACHER_SURE) for table in tables]
    return list(map(LabelledFrame, frames, truths))[: DEVELOPMENT_FRAMES // 2 if development else None]


def read_split(folder: Path, split: str, label: str | None = None) -> list[LabelledFrame]:
    """With the boxes of one label, or with all boxes as one class."""
    dataset, samples = open_dataset(str(folder), split), []
    for sample in map(dataset.__getitem__, range(len(dataset))):
        truth = sample.truth
        rows = truth.class_ids == dataset.labels.index(label) if label else slice(None)
        samples.append(LabelledFrame(sample.frame, one_class(truth.boxes[rows], truth.ignored[rows])))
    return samples


def with_some_empty(samples: list[LabelledFrame]) -> list[LabelledFrame]:
    """Each frame with a person, and every eighth of the rest."""
    empty = [sample for sample in samples if not len(sample.truth.boxes)]
    return [sample for sample in samples if len(sample.truth.boxes)] + empty[::8]


def changed(samples: list[LabelledFrame], condition: str) -> list[Frame]:
    rng = np.random.default_rng(0)

    def dark(color: np.ndarray) -> np.ndarray:
        return (color * 0.04 + 2 * rng.standard_normal(color.shape)).round().clip(0, 255).astype(np.uint8)

    change = {
        "lit": lambda frame: frame,
        "dark": lambda frame: replace(frame, color=dark(frame.color)),
        "no color": lambda frame: replace(frame, color=np.zeros_like(frame.color)),
        "no depth": lambda frame: replace(frame, depth=np.zeros_like(frame.depth)),
    }[condition]
    return [change(sample.frame) for sample in samples]


def was_found(truth: Truth, found: Detections) -> np.ndarray:
    return (box_iou(truth.boxes, found.boxes) >= 0.5).any(axis=1)[~truth.ignored]


def ranges_m(sample: LabelledFrame) -> list[float]:
    """The lower quartile of the depth in each box, since most of the rest is behind the person."""
    boxes = sample.truth.boxes[~sample.truth.ignored].round().astype(int)
    windows = (sample.frame.depth[y1:y2, x1:x2] for x1, y1, x2, y2 in boxes)
    return [np.percentile(window[window > 0], 25) if window.any() else np.nan for window in windows]


def report(
    name: str, model: Model, samples: list[LabelledFrame], label: str, *conditions: str
) -> dict[str, float]:
    """Returns the AP under each condition."""
    truths, aps = [sample.truth for sample in samples], {}
    away_m = np.concatenate([ranges_m(sample) for sample in samples])
    for condition in conditions:
        found = [model(frame) for frame in changed(samples, condition)]
        accuracy = evaluate(found, truths, (label,))
        hits = np.concatenate(
            [was_found(t, only(f, label, usual_threshold(model))) for t, f in zip(truths, found, strict=True)]
        )
        bands = {f"from {near} m": hits[(away_m >= near) & (away_m < far)] for near, far in RANGES_M}
        by_range = ", ".join(f"{band} {some.sum()}/{len(some)}" for band, some in bands.items() if len(some))
        scores = f"AP {accuracy.ap:.3f}  AP50 {accuracy.ap50:.3f}"
        print(f"  {name:15}{condition:10}{scores}  found {hits.sum()}/{len(hits)} ({by_range})")
        aps[condition] = accuracy.ap
    return aps


def report_false_people(model: Model, samples: list[LabelledFrame]) -> None:
    empty = [sample.frame for sample in samples if not len(sample.truth.boxes)]
    false = sum(len(only(model(frame), "person", usual_threshold(model))) > 0 for frame in empty)
    print(f"  a false person in {false} of {len(empty)} empty frames ({false / len(empty):.1%})")


def frame_times_ms(models: dict[str, Model], frames: list[Frame]) -> dict[str, float]:
    """Processor time from a frame to its boxes, taking turns so that all meet the same machine."""
    spent_s = np.zeros((len(frames), len(models)))
    for row, frame in enumerate(frames):
        for column, model in enumerate(models.values()):
            model(frames[row - 1])  # brings the model back into the processor's cache
            started_s = time.process_time()
            model(frame)
            spent_s[row, column] = time.process_time() - started_s
    return dict(zip(models, 1000 * np.median(spent_s, axis=0), strict=True))


def boxes_only(detector: Detector) -> Model:
    writer = InputWriter(detector.spec, detector.backend.inputs)

    def boxes(frame: Frame) -> Detections:
        placement = writer.write(frame)
        return select(detector.backend.run(), placement, detector.spec, detector.threshold)

    return boxes


def plot(aps: dict[str, dict[str, float]], times_ms: dict[str, float], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.4), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for axes, (condition, title) in zip(
        panels, {"lit": "In the light", "dark": "In the dark"}.items(), strict=True
    ):
        axes.set(title=title, xscale="log", xlabel="milliseconds a frame, on one CPU core", ylim=(0, 1))
        axes.set_xticks(ticks := [3, 10, 30, 100], map(str, ticks))
        axes.set_xlim(2.5, 200)
        axes.grid(alpha=0.3)
        for number, (name, by_condition) in enumerate(aps.items()):
            point, color = (times_ms[name], by_condition[condition]), "gray" if number else "tab:green"
            axes.plot(*point, "o", color=color, markersize=6 if number else 10)
            near = [other for other in aps if abs(np.log(times_ms[other] / point[0])) < 0.3]
            away = (0, -14 if any(aps[other][condition] > point[1] for other in near) else 8)
            axes.annotate(name, point, away, textcoords="offset points", ha="center", fontsize=9)
    panels[0].set_ylabel("AP for people")
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--teacher", type=Path, required=True)
    parser.add_argument("--peers", type=Path, nargs="+", default=[], help="the first meets the rooms too")
    parser.add_argument("--model", default="starter")
    parser.add_argument("--backend", default="openvino")
    parser.add_argument("--development", action="store_true")
    parser.add_argument("--plot", type=Path, help="a picture of AP on `people` against time")
    options = parser.parse_args()
    cv2.setNumThreads(1)

    data, development = options.data, options.development
    people = read_people(data / "people", options.teacher, development)
    rooms = [one for split in ("train", "val") for one in read_split(data / "rooms", split, "person")]
    unseen_rooms = [] if development else read_split(data / "rooms", "test", "person")
    ours = Detector(options.model, options.backend, EVALUATION_THRESHOLD, threads=1)
    peers = [Published(path, options.backend, EVALUATION_THRESHOLD) for path in options.peers]
    models, aps = {options.model: ours} | {peer.name: peer for peer in peers}, {}
    for name, model in models.items():
        print(name)
        conditions = ["lit", "dark", *["no depth"] * (model is ours)]
        aps[name] = report("people", model, people, "person", *conditions)
        if model in (ours, *peers[:1]):
            report("rooms", model, with_some_empty(rooms + unseen_rooms), "person", *conditions)
            if unseen_rooms:
                report("rooms, test", model, unseen_rooms, "person", *conditions)
            report_false_people(model, unseen_rooms or rooms[::3])
    splits = ("train", "val") if development else ("test",)
    tabletop = [one for split in splits for one in read_split(data / "tabletop", split)]
    print(options.model)
    report("tabletop", ours, tabletop, "object", "lit", "no color", "no depth")
    if not development:
        report("table", ours, read_split(data / "table", "test"), "object", "lit")
    for model in models.values():
        model.threshold = usual_threshold(model)
    times_ms = frame_times_ms({"boxes alone": boxes_only(ours)} | models, [one.frame for one in people[::4]])
    for name, time_ms in times_ms.items():
        print(f"{name}: {time_ms:.2f} ms, {time_ms / times_ms['boxes alone']:.1f} times our boxes alone")
    if options.plot:
        plot(aps, times_ms, options.plot)


if __name__ == "__main__":
    main()
