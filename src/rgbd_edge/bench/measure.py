"""Measuring several models side by side: speed first, then accuracy and parity."""

import os
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

from rgbd_edge.bench.accuracy import Accuracy, evaluate
from rgbd_edge.bench.machine import machine_facts
from rgbd_edge.bench.outcomes import at_threshold
from rgbd_edge.bench.protocols import PROTOCOLS, labels_digest
from rgbd_edge.bench.references import ModelReference, SavedReference, is_saved, reference_path, varied_frames
from rgbd_edge.bench.report.schema import ApSummary, ModelReport, Report
from rgbd_edge.bench.saved import lines_of_last_run
from rgbd_edge.bench.scoring import BLANKED, CLEAN, GRID, SomeClasses, classes_to_score, detect_damaged
from rgbd_edge.bench.speed import SourceOpener, measure_latency, measure_sustained, repeated
from rgbd_edge.bench.startup import measure_startups
from rgbd_edge.capture.options import SourceOptions
from rgbd_edge.core.boxes import EVALUATION_THRESHOLD
from rgbd_edge.core.errors import BackendError, InputError, printable
from rgbd_edge.core.files import StrPath
from rgbd_edge.core.frame import Frame
from rgbd_edge.core.model_files import STARTER, is_checkpoint
from rgbd_edge.core.progress import OnProgress, counted
from rgbd_edge.datasets.dataset import Dataset, spread
from rgbd_edge.runtime.backends import BACKENDS, resolve
from rgbd_edge.runtime.detector import Detector
from rgbd_edge.sources import SIMULATED, open_source

PARITY_FRAMES = 32
_RECORDED_REACH, _LIVE_REACH = 1000, 150  # how many frames they are chosen from


@dataclass(frozen=True)
class Contender:
    """A model as the user named it, on one back end."""

    name: str
    path: Path
    backend: str
    reference: Path | None


def line_up(
    given: StrPath | Sequence[StrPath], backend: str | Sequence[str], reference: StrPath | None, threads: int
) -> list[Contender]:
    """Each model on each back end that reads its kind of file. Neither may go without the other."""
    models = [os.fspath(one) for one in ([given] if isinstance(given, str | os.PathLike) else given)]
    backends = [
        one.strip() for one in (backend if isinstance(backend, str) else ",".join(backend)).split(",")
    ]

    def reads(backend: str, model: str) -> bool:
        row = BACKENDS.get(backend)
        return row is None or model == STARTER or row.reads_checkpoints == is_checkpoint(Path(model))

    idle = [name for name in backends if not any(reads(name, model) for model in models)]
    if idle and len(backends) > 1:  # for a lone one, `resolve` names the remedy
        raise BackendError(f"The {idle[0]} back end can run none of these models. Leave it out.")
    pairs = [
        (model, resolve(model, backend, threads))
        for model in models
        for backend in [name for name in backends if reads(name, model)]
        or backends[:1]  # which then says why
    ]
    contenders = [
        Contender(model, *file, reference_path(model, *file, reference))
        for model, file in dict.fromkeys(pairs)
    ]
    if reference is not None and not any(one.reference for one in contenders):
        raise InputError(
            f"`reference` is the model {reference} itself, so parity could not fail. "
            "Give the checkpoint or ONNX file that it was made from."
        )
    return contenders


@dataclass(frozen=True, kw_only=True)
class Bench:
    """The conditions that all models meet alike. The fields are the arguments of `benchmark`."""

    source: StrPath
    source_options: SourceOptions
    dataset: Dataset | None
    classes: tuple[str, ...] | None
    threshold: float | None
    protocol: str
    degradation: bool
    frames: int
    seconds: float
    rate_hz: float
    threads: int
    on_progress: OnProgress | None

    def measure(self, contenders: Sequence[Contender]) -> tuple[Report, list[Frame]]:
        """The report, and the frames on which parity was checked."""
        with ExitStack() as stack:
            detectors = [
                stack.enter_context(self._open(one))
                for one in counted(contenders, "loading", self.on_progress)
            ]
            dataset = self._shared_classes(detectors)
            # As rgbd-run asks for it.
            widths, heights = zip(*(detector.spec.size_px for detector in detectors), strict=True)
            options: SourceOptions = {"depth_detail_px": (max(widths), max(heights)), **self.source_options}
            open_frames = partial(open_source, self.source, **options)
            paths = {one.reference for one in contenders if one.reference}
            compared = self._parity_frames(open_frames, next(filter(is_saved, paths), None)) if paths else {}
            frames = list(compared.values())
            references = {
                path: SavedReference(path, compared, dataset)
                if is_saved(path)
                else ModelReference(path, frames, dataset, self.threads)
                for path in paths
            }
            # Timing comes first, while no reference is loaded whose threads could compete.
            report = self._time(contenders, detectors, open_frames)
            accuracies = (
                [None] * len(detectors) if dataset is None else self._score(report, detectors, dataset)
            )
            for contender, detector, model, accuracy in zip(
                contenders, detectors, report.models, accuracies, strict=True
            ):
                if contender.reference:
                    reference = references[contender.reference]
                    model.parity = reference.compare(detector.backend, accuracy, self.on_progress)
        return report, frames

    def _open(self, one: Contender) -> Detector:
        return Detector(one.path, one.backend, self.threshold, self.threads, classes=self.classes)

    def _shared_classes(self, detectors: Sequence[Detector]) -> SomeClasses | None:
        """The dataset as it will be scored. Its faults show here, before the long work."""
        if (whole := self.dataset) is None:
            return None
        if len(whole) and (check_truth := PROTOCOLS[self.protocol].check_truth):
            check_truth(whole[0].truth)
        return SomeClasses(
            whole, classes_to_score(whole.labels, self.classes, [one.labels for one in detectors])
        )

    def _parity_frames(self, open_frames: SourceOpener, saved: Path | None) -> dict[int, Frame]:
        """Frames that differ, by their numbers. Neighbors in a video would show one scene many times."""
        if self.dataset is not None:
            indices = spread(len(self.dataset), PARITY_FRAMES)
            return {
                index: self.dataset[index].frame
                for index in counted(indices, "choosing frames", self.on_progress)
            }
        count = min(self.frames, PARITY_FRAMES)
        stills = self.source == SIMULATED and not saved
        with open_source(f"{SIMULATED}:stills") if stills else open_frames() as source:
            reach = _LIVE_REACH if source.live else _RECORDED_REACH
            if saved:
                reach = min(reach, max(count, lines_of_last_run(saved)))
            elif str(self.source).partition(":")[0] == SIMULATED:
                reach = count
            return varied_frames(counted(islice(source, reach), "choosing frames", self.on_progress), count)

    def _time(
        self, contenders: Sequence[Contender], detectors: Sequence[Detector], open_frames: SourceOpener
    ) -> Report:
        with closing(repeated(open_frames, source := open_frames())) as stream:
            first = next(stream)
            latencies = measure_latency(detectors, stream, self.frames, self.on_progress)
        sustain = partial(
            measure_sustained, seconds=self.seconds, rate_hz=self.rate_hz, on_progress=self.on_progress
        )
        runs = [sustain(one, open_frames) if self.seconds else None for one in detectors]
        files = [(one.path, one.backend) for one in contenders]
        startups = measure_startups(files, self.threads, first, self.on_progress)
        return Report(
            machine=machine_facts(one.backend for one in contenders),
            threads=self.threads,
            source=printable(source.description),
            frame_size_px=first.size_px,
            protocol=self.protocol,
            models=[
                ModelReport(
                    printable(one.name),
                    one.backend,
                    detector.spec.precision,
                    detector.spec.size_px,
                    latency,
                    startup,
                    run,
                    inputs=detector.spec.inputs,
                    threshold=detector.threshold,
                )
                for one, detector, latency, startup, run in zip(
                    contenders, detectors, latencies, startups, runs, strict=True
                )
            ],
        )

    def _score(self, report: Report, detectors: Sequence[Detector], dataset: SomeClasses) -> list[Accuracy]:
        """Add each model's accuracy to the report, in one pass. COCO's are returned, for parity."""
        low = [Detector(one.backend, threshold=EVALUATION_THRESHOLD) for one in detectors]
        # Blanking a sensor that no model reads would change nothing.
        color, depth = (any(one.spec.inputs != other for one in detectors) for other in ("depth", "color"))
        blanked = {
            name: one for name, one in BLANKED.items() if one.no_color <= color and one.no_depth <= depth
        }
        conditions, labels = GRID if self.degradation else blanked, dataset.labels
        by_model, truths = detect_damaged(low, dataset, conditions, on_progress=self.on_progress)
        report.labels_digest, report.frames, report.classes = labels_digest(truths), len(truths), list(labels)
        report.skipped_classes = [label for label in dataset.whole.labels if label not in labels]
        score, accuracies = (
            PROTOCOLS[self.protocol].score,
            [evaluate(found[CLEAN], truths, labels) for found in by_model],
        )
        best = max(accuracies, key=lambda accuracy: accuracy.ap)
        for row in counted(range(len(detectors)), "resampling", self.on_progress):
            model, found, clean = report.models[row], by_model[row], accuracies[row]
            no_color, no_depth = (
                evaluate(found.get(name, found[CLEAN]), truths, labels).ap
                for name in BLANKED
                if name != CLEAN
            )
            gap = None if clean is best else clean.gain_over(best)
            model.accuracy = ApSummary(
                clean.frames, *clean.intervals(), clean.per_class, no_color, no_depth, gap
            )
            model.result = score(found[CLEAN], truths, labels)
            model.at_threshold = at_threshold(
                found[CLEAN],
                truths,
                labels,
                lambda index: dataset[index].frame.name,
                detectors[row].threshold,
            )
            if self.degradation:
                model.degradation = {name: score(found[name], truths, labels) for name in GRID}
        return accuracies
