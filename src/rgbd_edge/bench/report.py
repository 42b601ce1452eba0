"""The whole bench: speed, memory, accuracy and parity of several models, as data."""

import logging
import platform
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from rgbd_edge.bench.accuracy import check_labels, evaluate
from rgbd_edge.bench.latency import Latency, measure_latency
from rgbd_edge.bench.memory import measure_peak_memory_mb
from rgbd_edge.bench.protocols import COCO, Result, protocol_named
from rgbd_edge.bench.reference import Comparison, compare, open_reference
from rgbd_edge.bench.scoring import Scores, detect_on, score, score_grid
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.extras import has_torch, require_torch
from rgbd_edge.core.frame import Frame
from rgbd_edge.core.model_files import STARTER, STARTER_CHECKPOINT, is_checkpoint, model_path
from rgbd_edge.core.spec import Precision
from rgbd_edge.datasets.dataset import Dataset, spread
from rgbd_edge.runtime.backends import AUTO, resolve
from rgbd_edge.runtime.backends.threads import default_threads
from rgbd_edge.runtime.detector import Detector

DEFAULT_FRAMES = 100
PARITY_FRAMES = 32
SourceOpener = Callable[[], AbstractContextManager[Iterable[Frame]]]
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ModelReport:
    model: str
    backend: str
    precision: Precision
    input_size_px: tuple[int, int]
    latency: Latency
    peak_memory_mb: float
    accuracy: Scores | None
    result: Result | None  # by the report's protocol
    degradation: dict[str, Result] | None
    parity: Comparison | None


@dataclass(frozen=True)
class Report:
    machine: str
    threads: int
    frame_size_px: tuple[int, int]
    protocol: str
    models: list[ModelReport]


def run_bench(
    models: Sequence[str],
    open_frames: SourceOpener,
    *,
    dataset: Dataset | None = None,
    protocol: str = COCO,
    degradation: bool = False,
    reference: str | None = None,
    backend: str = AUTO,
    frames: int = DEFAULT_FRAMES,
    threads: int | None = None,
) -> Report:
    """Time `frames` frames of a source, which is opened again whenever it ends; then score and compare."""
    rules = protocol_named(protocol)
    if dataset is None and (degradation or protocol != COCO):
        raise InputError("--degradation and --protocol need labelled frames. Add --data DATASET.")
    if dataset is not None and len(dataset) and rules.check_truth:
        rules.check_truth(dataset[0].truth)
    threads = threads or default_threads()
    files = [resolve(model, backend) for model in models]
    references = [
        _reference_of(model, path, reference) for model, (path, _) in zip(models, files, strict=True)
    ]
    with ExitStack() as stack:
        detectors = [stack.enter_context(Detector(path, name, threads=threads)) for path, name in files]
        for row, (own, name) in enumerate(files):
            other = references[row]
            # On another back end than the reference's, one file can give two answers.
            if other and other.samefile(own) and (is_checkpoint(own) or name == "onnxruntime"):
                references[row] = None
        if reference is not None and not any(references):
            raise InputError(
                f"--reference is the model {reference} itself, so parity could not fail. "
                "Give the checkpoint or ONNX file that it was made from."
            )
        if dataset is not None:
            for detector in detectors:
                check_labels(detector.labels, dataset.labels)
        # Timing comes first, while no reference is loaded whose threads could compete.
        with closing(_repeat(open_frames)) as stream:
            first = next(stream)
            latencies = measure_latency(detectors, stream, frames)
        shared = _parity_frames(open_frames, dataset, frames) if any(references) else []
        grids = None
        if degradation and dataset is not None:
            grids = score_grid([detector.backend for detector in detectors], dataset, rules)
        reports = []
        for index, (model, detector) in enumerate(zip(models, detectors, strict=True)):
            scored = result = parity = None
            if dataset is not None:
                found, truths = detect_on(detector.backend, dataset)
                scored = dataset, evaluate(found, truths, dataset.labels)
                result = rules.score(found, truths, dataset.labels)
            if path := references[index]:
                with closing(open_reference(path, detector.spec.size_px, threads)) as original:
                    parity = compare(detector.backend, original, path.name, shared, scored)
            reports.append(
                ModelReport(
                    model=model,
                    backend=detector.backend.name,
                    precision=detector.spec.precision,
                    input_size_px=detector.spec.size_px,
                    latency=latencies[index],
                    peak_memory_mb=measure_peak_memory_mb(*files[index], threads, first),
                    accuracy=score(detector.backend, *scored) if scored else None,
                    result=result,
                    degradation=grids[index] if grids else None,
                    parity=parity,
                )
            )
    return Report(f"{platform.system()} {platform.machine()}", threads, first.size_px, protocol, reports)


def _reference_of(model: str, path: Path, reference: str | None) -> Path | None:
    if reference is not None:
        found = model_path(reference, STARTER_CHECKPOINT)
        if is_checkpoint(found):
            require_torch(f"Comparing with the checkpoint {found}")
        return found
    if model != STARTER or is_checkpoint(path):
        return None
    if not has_torch():
        _log.info("Parity is not checked: the starter's reference needs PyTorch.")
        return None
    return STARTER_CHECKPOINT


def _repeat(open_frames: SourceOpener) -> Generator[Frame, None, None]:
    while True:
        frame = None
        with open_frames() as source:
            for frame in source:
                yield frame
        if frame is None:
            raise InputError("The source gave no frames. Choose another with --source.")


def _parity_frames(open_frames: SourceOpener, dataset: Dataset | None, count: int) -> list[Frame]:
    if dataset is not None:
        return [dataset[index].frame for index in spread(len(dataset), PARITY_FRAMES)]
    with open_frames() as source:
        return list(islice(source, min(count, PARITY_FRAMES)))
