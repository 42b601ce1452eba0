"""Measuring several models side by side: speed first, then accuracy and parity."""

import logging
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

from rgbd_edge.bench.accuracy import Accuracy, check_labels, evaluate
from rgbd_edge.bench.machine import machine_facts
from rgbd_edge.bench.protocols import PROTOCOLS, labels_digest
from rgbd_edge.bench.references import open_reference, reference_path
from rgbd_edge.bench.report.schema import ApSummary, ModelReport, Report
from rgbd_edge.bench.scoring import BLANKED, CLEAN, GRID, detect_damaged
from rgbd_edge.bench.speed import SourceOpener, measure_latency, measure_sustained, repeated
from rgbd_edge.bench.startup import measure_startups
from rgbd_edge.capture.source import Source
from rgbd_edge.core.boxes import EVALUATION_THRESHOLD
from rgbd_edge.core.errors import BackendError, InputError, printable
from rgbd_edge.core.files import StrPath
from rgbd_edge.core.frame import Frame
from rgbd_edge.core.model_files import STARTER, is_checkpoint
from rgbd_edge.core.progress import OnProgress
from rgbd_edge.datasets.dataset import Dataset, spread
from rgbd_edge.runtime.backends import BACKENDS, resolve
from rgbd_edge.runtime.detector import Detector

PARITY_FRAMES = 32
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Contender:
    """A model as the user named it, on one back end."""

    name: str
    path: Path
    backend: str
    reference: Path | None


def line_up(
    models: Sequence[str], backends: Sequence[str], reference: StrPath | None, threads: int
) -> list[Contender]:
    """Each model on each back end that reads its kind of file. Neither may go without the other."""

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

    open_source: Callable[..., Source]  # called again whenever the source has ended
    dataset: Dataset | None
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
                stack.enter_context(Detector(one.path, one.backend, threads=self.threads))
                for one in contenders
            ]
            self._check_labels(detectors)
            # As rgbd-run asks for it.
            widths, heights = zip(*(detector.spec.size_px for detector in detectors), strict=True)
            open_frames = partial(self.open_source, depth_detail_px=(max(widths), max(heights)))
            paths = {one.reference for one in contenders if one.reference}
            compared = self._parity_frames(open_frames) if paths else []
            references = {path: open_reference(path, compared, self.dataset, self.threads) for path in paths}

            # Timing comes first, while no reference is loaded whose threads could compete.
            report = self._time(contenders, detectors, open_frames)
            accuracies = self._score(report, detectors, self.dataset) if self.dataset is not None else {}
            for row, (contender, detector) in enumerate(zip(contenders, detectors, strict=True)):
                if contender.reference:
                    compare = references[contender.reference].compare
                    report.models[row].parity = compare(
                        detector.backend, accuracies.get(row), self.on_progress
                    )
        return report, compared

    def _check_labels(self, detectors: Sequence[Detector]) -> None:
        """Before the long work."""
        if self.dataset is None:
            return
        if len(self.dataset) and (check_truth := PROTOCOLS[self.protocol].check_truth):
            check_truth(self.dataset[0].truth)
        for detector in detectors:
            check_labels(detector.labels, self.dataset.labels)

    def _parity_frames(self, open_frames: SourceOpener) -> list[Frame]:
        if self.dataset is not None:
            return [self.dataset[index].frame for index in spread(len(self.dataset), PARITY_FRAMES)]
        with open_frames() as source:
            return list(islice(source, min(self.frames, PARITY_FRAMES)))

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
                    printable(one.name), one.backend, detector.spec.precision, detector.spec.size_px, *times
                )
                for one, detector, *times in zip(
                    contenders, detectors, latencies, startups, runs, strict=True
                )
            ],
        )

    def _score(self, report: Report, detectors: Sequence[Detector], dataset: Dataset) -> dict[int, Accuracy]:
        """Add each model's accuracy to the report, in one pass. COCO's are returned by row, for parity."""
        low = [Detector(one.backend, threshold=EVALUATION_THRESHOLD) for one in detectors]
        conditions = GRID if self.degradation else BLANKED
        by_model, truths = detect_damaged(low, dataset, conditions, on_progress=self.on_progress)
        report.labels_digest, report.frames = labels_digest(truths), len(truths)
        score, accuracies = PROTOCOLS[self.protocol].score, {}
        for row, (model, found) in enumerate(zip(report.models, by_model, strict=True)):
            clean, *blanked = (evaluate(found[name], truths, dataset.labels) for name in BLANKED)
            if unknown := [repr(label) for label in clean.per_class if label not in detectors[row].labels]:
                _log.warning("The model has no class %s, so each counts as AP 0.", ", ".join(unknown))
            model.accuracy = ApSummary(
                clean.frames, *clean.intervals(), clean.per_class, blanked[0].ap, blanked[1].ap
            )
            model.result, accuracies[row] = score(found[CLEAN], truths, dataset.labels), clean
            if self.degradation:
                model.degradation = {name: score(found[name], truths, dataset.labels) for name in GRID}
        return accuracies
