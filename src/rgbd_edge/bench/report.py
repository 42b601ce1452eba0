"""The whole bench: speed, memory, accuracy and parity of several models, as data."""

import logging
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from datetime import datetime, timezone
from functools import partial
from itertools import islice
from pathlib import Path

from rgbd_edge.bench import saved_reference
from rgbd_edge.bench.accuracy import Accuracy, check_labels, evaluate
from rgbd_edge.bench.latency import Latency, measure_latency
from rgbd_edge.bench.limits import REPORT_VERSION, Check
from rgbd_edge.bench.machine import machine_facts
from rgbd_edge.bench.protocols import COCO, Result, labels_digest, protocol_named
from rgbd_edge.bench.reference import Comparison, compare, open_reference
from rgbd_edge.bench.scoring import Scores, accuracy_on, detect_on, score, score_grid
from rgbd_edge.bench.startup import Startup, measure_startups
from rgbd_edge.bench.sustained import SourceOpener, Sustained, measure_sustained, repeated
from rgbd_edge.capture.source import NOMINAL_RATE_HZ, Source
from rgbd_edge.core.errors import BackendError, InputError, printable
from rgbd_edge.core.frame import Frame
from rgbd_edge.core.model_files import STARTER, STARTER_CHECKPOINT, STARTER_FP32, is_checkpoint, model_path
from rgbd_edge.core.spec import Precision
from rgbd_edge.core.system import has_torch, require_torch
from rgbd_edge.datasets.dataset import Dataset, spread
from rgbd_edge.runtime.backends import AUTO, BACKENDS, resolve
from rgbd_edge.runtime.board import default_threads
from rgbd_edge.runtime.detector import Detector

DEFAULT_FRAMES = 100
DEFAULT_SECONDS = 2.0
PARITY_FRAMES = 32
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ModelReport:
    model: str
    backend: str
    precision: Precision
    input_size_px: tuple[int, int]
    latency: Latency
    sustained: Sustained | None
    startup: Startup
    accuracy: Scores | None
    result: Result | None  # by the report's protocol
    degradation: dict[str, Result] | None
    parity: Comparison | None

    @property
    def name(self) -> str:
        return f"{self.model} · {self.backend} {self.precision}"


@dataclass(frozen=True)
class Report:
    created: str
    machine: dict[str, str]
    threads: int
    source: str
    frame_size_px: tuple[int, int]
    protocol: str
    labels_digest: str | None
    models: list[ModelReport]
    checks: list[Check] = field(default_factory=list)
    format_version: int = REPORT_VERSION


def run_bench(
    models: Sequence[str],
    open_source: Callable[..., Source],
    *,
    dataset: Dataset | None = None,
    protocol: str = COCO,
    degradation: bool = False,
    reference: str | None = None,
    backends: Sequence[str] = (AUTO,),
    frames: int = DEFAULT_FRAMES,
    seconds: float = DEFAULT_SECONDS,
    rate_hz: float = NOMINAL_RATE_HZ,
    threads: int | None = None,
) -> tuple[Report, list[Frame]]:
    """The report, and the frames on which parity was checked. A source is opened again whenever it ends."""
    rules = protocol_named(protocol)
    if dataset is None and (degradation or protocol != COCO):
        raise InputError("--degradation and --protocol need labelled frames. Add --data DATASET.")
    if dataset is not None and len(dataset) and rules.check_truth:
        rules.check_truth(dataset[0].truth)
    threads = threads or default_threads()
    names, files = _pair_up(models, backends, threads)
    references = [_reference_of(name, *file, reference) for name, file in zip(names, files, strict=True)]
    if reference is not None and not any(references):
        raise InputError(
            f"--reference is the model {reference} itself, so parity could not fail. "
            "Give the checkpoint or ONNX file that it was made from."
        )
    with ExitStack() as stack:
        detectors = [stack.enter_context(Detector(path, name, threads=threads)) for path, name in files]
        if dataset is not None:
            for detector in detectors:
                check_labels(detector.labels, dataset.labels)
        # As rgbd-run asks for it.
        widths, heights = zip(*(detector.spec.size_px for detector in detectors), strict=True)
        open_frames = partial(open_source, depth_detail_px=(max(widths), max(heights)))
        shared = _parity_frames(open_frames, dataset, frames) if any(references) else []
        saved = None
        if references[0] and references[0].suffix.lower() in saved_reference.SUFFIXES:
            saved = saved_reference.SavedReference.read(references[0], shared, dataset)

        # Timing comes first, while no reference is loaded whose threads could compete.
        _log.info("Timing %d frames.", frames)
        with closing(repeated(open_frames, source := open_frames())) as stream:
            first = next(stream)
            latencies = measure_latency(detectors, stream, frames)
        runs = [
            measure_sustained(one, open_frames, seconds, rate_hz) if seconds else None for one in detectors
        ]
        startups = measure_startups(files, threads, first)

        grids = digest = None
        if degradation and dataset is not None:
            grids = score_grid([detector.backend for detector in detectors], dataset, rules)
        reports = []
        expected: dict[tuple[Path, tuple[int, int]], Accuracy] = {}  # models often share a reference
        for index, detector in enumerate(detectors):
            accuracy = scores = result = parity = None
            if dataset is not None:
                found, truths = detect_on(detector.backend, dataset)
                accuracy, digest = evaluate(found, truths, dataset.labels), labels_digest(truths)
                result = rules.score(found, truths, dataset.labels)
                scores = score(detector.backend, dataset, accuracy)
            if saved is not None:
                parity = saved.compare(detector.backend, accuracy)
            elif path := references[index]:
                key = path, detector.spec.size_px
                with closing(open_reference(*key, threads)) as original:
                    if dataset is not None and key not in expected:
                        expected[key] = accuracy_on(original, dataset)
                    accuracies = (expected[key], accuracy) if accuracy else None
                    parity = compare(detector.backend, original, path.name, shared, accuracies)
            reports.append(
                ModelReport(
                    model=printable(names[index]),
                    backend=detector.backend.name,
                    precision=detector.spec.precision,
                    input_size_px=detector.spec.size_px,
                    latency=latencies[index],
                    sustained=runs[index],
                    startup=startups[index],
                    accuracy=scores,
                    result=result,
                    degradation=grids[index] if grids else None,
                    parity=parity,
                )
            )
    created = datetime.now(timezone.utc).isoformat(timespec="seconds")
    machine = machine_facts(name for _, name in files)
    return Report(
        created, machine, threads, printable(source.description), first.size_px, protocol, digest, reports
    ), shared


def _pair_up(
    models: Sequence[str], backends: Sequence[str], threads: int
) -> tuple[list[str], list[tuple[Path, str]]]:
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
    names, files = zip(*dict.fromkeys(pairs), strict=True)
    return list(names), list(files)


def _reference_of(model: str, path: Path, backend: str, reference: str | None) -> Path | None:
    if reference is None and model != STARTER:
        return None
    if reference and Path(reference).suffix.lower() in saved_reference.SUFFIXES:
        return Path(reference).expanduser()
    found = model_path(reference or STARTER, STARTER_CHECKPOINT if has_torch() else STARTER_FP32)
    if is_checkpoint(found):
        require_torch(f"Comparing with the checkpoint {found}")
    # On another back end than the reference's, one file can give two answers.
    return None if found.samefile(path) and backend in ("torch", "onnxruntime") else found


def _parity_frames(open_frames: SourceOpener, dataset: Dataset | None, count: int) -> list[Frame]:
    if dataset is not None:
        return [dataset[index].frame for index in spread(len(dataset), PARITY_FRAMES)]
    with open_frames() as source:
        return list(islice(source, min(count, PARITY_FRAMES)))
