"""Imported ONNX files beside their authors' own decoding: boxes, AP, checks, builds, precisions and speed.

    python benchmarks/imports.py FOLDER DATA --teacher detr.onnx

FOLDER holds the published files that docs/results.md lists and what ultralytics_four_channels.py writes, and
gets the imports. DATA and the teacher are those of people.py. Run it on one core, as with `taskset -c 0`.
"""

import argparse
import json
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import onnx
from people import People, read_people, read_split
from published_detectors import Published, detections

from rgbd_edge import Detections, Detector, Frame, export_model
from rgbd_edge.bench.accuracy import evaluate
from rgbd_edge.core.boxes import EVALUATION_THRESHOLD
from rgbd_edge.core.detections import LabelledFrame
from rgbd_edge.core.errors import RgbdError
from rgbd_edge.core.spec import DEFAULT_THRESHOLD
from rgbd_edge.datasets.folder_writer import write_dataset
from rgbd_edge.export.graph import GraphIndex
from rgbd_edge.export.precision.fp16 import emulated, to_fp16
from rgbd_edge.export.precision.int8 import lay_out, quantize
from rgbd_edge.runtime.backends.onnx_runtime import OnnxRuntimeBackend
from rgbd_edge.runtime.backends.tensorrt.builder import build_plan

Model = Callable[[Frame], Detections]
FOUR_CHANNELS = "four_channels"
# A wrong channel order and a wrong scale for each file.
FILES = {
    "FastestDet": ("rgb", 255),
    "nanodet_m": ("rgb", 1),
    "yolox_nano": ("rgb", 1),
    "yolov5n": ("bgr", 255),
    FOUR_CHANNELS: ("rgb", 255),
}
FAMILIES = {"nanodet_m": "nanodet", "yolox_nano": "yolox", "yolov5n": "yolov5", FOUR_CHANNELS: "ultralytics"}
STEPS = ("boxes", "checks", "size", "builds", "fp16", "int8", "speed")


@dataclass
class Case:
    """One file, with the frames that score it and the `data` that its exports see."""

    name: str
    folder: Path
    data: Path
    samples: Sequence[LabelledFrame]
    label: str = "person"
    options: dict[str, Any] = field(default_factory=lambda: {"labels": "coco"})

    def description(self, scale: float | None = None) -> Path:
        if self.name in FAMILIES:
            text = f'family = "{FAMILIES[self.name]}"\n' + (f"[color]\nscale = {scale}" if scale else "")
        else:
            manual = (Path(__file__).parents[1] / "docs/importing.md").read_text()
            text = re.search(r"```toml\n(# fastestdet.*?)```", manual, re.DOTALL)[1]
            text = text.replace("scale = 1", f"scale = {scale or 1}")
        (path := self.folder / f"{self.name}.{scale}.toml").write_text(text)
        return path

    def path(self, kind: str) -> Path:
        return self.folder / f"{self.name}.{kind}.onnx"

    def export(self, kind: str, **options: Any) -> Any:
        given = {"family": self.description(), "data": self.data} | self.options | options
        return export_model(self.folder / f"{self.name}.onnx", self.path(kind), **given)

    def theirs(self, threshold: float) -> Model:
        """The FP32 file on ONNX Runtime with NumPy around it, or what Ultralytics' `predict` found."""
        if self.name != FOUR_CHANNELS:
            return Published(self.folder / f"{self.name}.onnx", "onnxruntime", threshold)
        stored = json.loads((self.folder / f"{self.name}.json").read_text())

        def predicted(frame: Frame) -> Detections:
            rows = np.float32([[*one["box"], one["score"]] for one in stored[frame.name]]).reshape(-1, 5)
            found = detections(frame, rows[:, :4], rows[:, 4], np.zeros(len(rows), int), (self.label,))
            return found[found.scores >= threshold]

        return predicted

    def ap(self, found: Sequence[Detections]) -> float:
        return 100 * evaluate(found, [one.truth for one in self.samples], (self.label,)).ap

    def run(self, model: Model) -> list[Detections]:
        return [
            model(Frame(one.frame.color, None) if self.label == "person" else one.frame)
            for one in self.samples
        ]


def ours(model: Any, backend: str = "onnxruntime") -> Detector:
    return Detector(model, backend, EVALUATION_THRESHOLD, threads=1)


def boxes(case: Case) -> str:
    expected = case.run(case.theirs(EVALUATION_THRESHOLD))
    found, errors = case.run(ours(case.export("fp32").path)), []
    for theirs, own in zip(expected, found, strict=True):
        for box, score in zip(theirs.boxes, theirs.scores, strict=True):
            if score >= DEFAULT_THRESHOLD:
                row = (gaps_px := np.abs(own.boxes - box).max(axis=1)).argmin()
                errors.append((gaps_px[row], abs(own.scores[row] - score)))
    box_px, score = np.max(errors, axis=0)
    agreement = f"their {len(errors)} boxes within {box_px:.2g} px and {score:.2g} of score"
    return f"AP {case.ap(found):.2f}, theirs {case.ap(expected):.2f}; {agreement}"


def checks(case: Case) -> str:
    """The true description and two wrong ones, by the other code's detections on 4 frames, and by labels."""
    theirs, listed, units, few = case.theirs(0.25), {}, {}, case.folder / f"{case.label}.few"
    if case.label == "person":
        labelled = case.folder / "person.labelled"
        for folder, samples in (few, case.samples[20:100:20]), (labelled, case.samples):
            if not folder.exists():
                write_dataset(folder, {"val": People(samples)})
        frames = [one.frame for one in read_split(few, "val")]
    else:
        units = {"depth_units_per_meter": 1000}
        labelled, frames = case.data, [one.frame for one in case.samples[:4]]
        for frame in frames:  # under the names that `predict` knew them by
            for kind, image in (
                ("color", frame.color[..., ::-1]),
                ("depth", np.rint(frame.depth * 1000).astype("u2")),
            ):
                (few / kind).mkdir(parents=True, exist_ok=True)
                cv2.imwrite(str(few / kind / f"{Path(frame.name).stem}.png"), image)
    for frame in frames:
        rows = zip((found := theirs(frame)).labels, found.scores.tolist(), found.boxes.tolist(), strict=True)
        listed[frame.name] = [dict(zip(("label", "score", "box"), row, strict=True)) for row in rows]
    (file := case.folder / f"{case.name}.found.json").write_text(json.dumps(listed))
    order, scale = FILES[case.name]
    tries = {"true": {}, "swapped": {"channel_order": order}, "scaled": {"family": case.description(scale)}}
    lines = []
    for by, reference in {
        "detections": {"data": few, "detections": file} | units,
        "labels": {"data": labelled},
    }.items():
        for name, options in tries.items():
            try:
                outcome = f"passes: {case.export('tried', **reference, **options).evidence}"
            except RgbdError as error:
                outcome = f"fails: {error}"
            lines.append(f"\n  {name} by {by} {outcome}")
    return "".join(lines)


def size(case: Case) -> str:
    """The four-channel model is also held to Ultralytics' own export at the other size."""
    if case.name != FOUR_CHANNELS:
        return f"AP {case.ap(case.run(ours(case.export('320x256', size_px=(320, 256)).path))):.2f} at 320x256"
    wide = Case(f"{case.name}_wide", case.folder, case.data, case.samples, case.label, case.options)
    export_model(case.folder / f"{wide.name}.onnx", wide.path("fp32"), **case.options)
    paths = case.export("wide", size_px=(192, 128)).path, wide.path("fp32")
    resized, native = (np.vstack([one.boxes for one in case.run(ours(path))]) for path in paths)
    return f"{len(native)} boxes within {np.abs(resized - native).max():.2g} px of its own export at 192x128"


def builds(case: Case) -> str:
    """INT8's ranges do not matter to the builder, so all are 0 to 1."""
    import tensorrt_rtx

    model = onnx.load(case.path("fp32"))
    ranges = dict.fromkeys(lay_out(GraphIndex(model), "tensorrt").tensors, (0.0, 1.0))
    graphs = {"fp32": model, "fp16": to_fp16(model), "int8": to_fp16(quantize(model, "tensorrt", ranges))}
    sizes = {name: len(build_plan(tensorrt_rtx, one.SerializeToString())) for name, one in graphs.items()}
    return ", ".join(f"{name} {size / 1e6:.1f} MB" for name, size in sizes.items())


def fp16(case: Case) -> str:
    """With FP16's rounding done by arithmetic, as a CPU would run the file in FP32."""
    rounding = emulated(to_fp16(onnx.load(case.path("fp32"))))
    return f"AP {case.ap(case.run(ours(OnnxRuntimeBackend(rounding.SerializeToString())))):.2f}"


def int8(case: Case) -> str:
    done = export_model(case.path("fp32"), case.path("int8"), precision="int8", data=case.data)
    kept = f"{done.lowered.float_work_share:.0%} of the multiplications in float"
    return f"AP {case.ap(case.run(ours(done.path, 'openvino'))):.2f}, {kept}"


def speed(case: Case) -> str:
    """Processor time from a frame to its boxes, taking turns so that all meet the same machine."""
    if case.name == FOUR_CHANNELS:
        return "see versus_ultralytics.py"
    models: dict[str, Model] = {"theirs": case.theirs(DEFAULT_THRESHOLD)}
    for kind, backend in ("fp32", "onnxruntime"), ("fp32", "openvino"), ("int8", "openvino"):
        if case.path(kind).exists():
            models[f"{kind} on {backend}"] = Detector(case.path(kind), backend, threads=1)
    frames = [Frame(one.frame.color, None) for one in case.samples[20:100:8]]
    spent_s = np.zeros((len(frames), len(models)))
    for row, frame in enumerate(frames):
        for column, model in enumerate(models.values()):
            model(frame)  # brings the model back into the processor's cache
            started_s = time.process_time()
            model(frame)
            spent_s[row, column] = time.process_time() - started_s
    times_ms = dict(zip(models, 1000 * np.median(spent_s, axis=0), strict=True))
    return ", ".join(f"{name} {ms:.1f} ms ({times_ms['theirs'] / ms:.2f}x)" for name, ms in times_ms.items())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--teacher", type=Path, required=True)
    parser.add_argument("--files", nargs="+", choices=FILES, default=list(FILES))
    parser.add_argument("--steps", nargs="+", choices=STEPS, default=STEPS, help="the others need `boxes`")
    options = parser.parse_args()
    cv2.setNumThreads(1)
    try:
        export_model(options.folder / "yolov8n_int8.onnx", options.folder / "refused.onnx")
    except RgbdError as error:
        print(error)
    people = read_people(options.data / "people", options.teacher, development=False)
    for name in options.files:
        case = Case(name, options.folder, options.data / "people", people)
        if name == FOUR_CHANNELS:
            data, stated = options.data / "tabletop", {"depth_range_m": (0.4, 1.6)}
            case = Case(name, options.folder, data, read_split(data, "test"), "object", stated)
        for step in options.steps:
            started_s = time.process_time()
            try:
                result = globals()[step](case)
            except RgbdError as error:
                result = f"fails: {error}"
            print(f"{name}, {step} ({time.process_time() - started_s:.0f} s): {result}", flush=True)


if __name__ == "__main__":
    main()
