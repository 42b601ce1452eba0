"""What a model is compared with: the file that it was made from, or that file's saved detections."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path

import numpy as np

from rgbd_edge.bench.accuracy import Accuracy, evaluate
from rgbd_edge.bench.saved import lowest_score, names_and_truths, parse_lines
from rgbd_edge.bench.scoring import accuracy_on
from rgbd_edge.core.backend import Backend
from rgbd_edge.core.candidates import TOLERANCES, Errors
from rgbd_edge.core.detections import Detections
from rgbd_edge.core.errors import InputError, printable
from rgbd_edge.core.files import StrPath, read_text
from rgbd_edge.core.frame import Frame
from rgbd_edge.core.model_files import (
    STARTER,
    STARTER_CHECKPOINT,
    STARTER_FP32,
    function_file,
    is_checkpoint,
    model_path,
)
from rgbd_edge.core.parity import (
    MATCH_IOU,
    ComparedFrame,
    Parity,
    compare_backends,
    compared_from,
    conclude,
    overlaps_by_label,
)
from rgbd_edge.core.progress import OnProgress, counted
from rgbd_edge.core.resize import place
from rgbd_edge.core.spec import DEFAULT_THRESHOLD, ModelSpec
from rgbd_edge.core.system import has_torch, require_torch
from rgbd_edge.datasets.dataset import Dataset, spread
from rgbd_edge.runtime.backends import open_backend, pytorch
from rgbd_edge.runtime.detector import Detector

_SAVED_SUFFIXES = (".jsonl", ".json", ".ndjson")
_WHOLE_CURVE_SCORE = 0.05  # a file whose scores reach this low was not cut by a threshold that costs AP


def reference_path(model: str, path: Path, backend: str, reference: StrPath | None) -> Path | None:
    """The starter has a reference by default. None where the model would only be compared with itself."""
    if reference is None and model != STARTER:
        return None
    if reference and (is_saved(Path(reference)) or function_file(reference)):
        return Path(reference).expanduser()
    found = model_path(str(reference or STARTER), STARTER_CHECKPOINT if has_torch() else STARTER_FP32)
    if is_checkpoint(found):
        require_torch(f"Comparing with the checkpoint {found}")
    # On another back end than the reference's, one file can give two answers.
    return None if found.samefile(path) and backend in ("torch", "onnxruntime") else found


class ModelReference:
    """A model file, which is loaded only while it is compared, or a module named as FILE.py:FUNCTION."""

    def __init__(
        self, path: Path, frames: Sequence[Frame], dataset: Dataset | None, threads: int | None = None
    ) -> None:
        self._path, self._frames, self._dataset, self._threads = path, frames, dataset, threads
        self._module = None
        if function_file(path):
            require_torch(f"Comparing with {path}")
            from rgbd_edge.models.user_module import load_module

            self._module = load_module(path).eval()
        self._accuracies: dict[tuple[int, int], Accuracy] = {}  # by input size, as models share a reference

    def compare(
        self, model: Backend, accuracy: Accuracy | None, on_progress: OnProgress | None = None
    ) -> Parity:
        size_px = model.spec.size_px
        with closing(self._open(model.spec)) as original:
            parity = compare_backends(original, model, self._frames, name=self._path.name)
            if self._dataset is None or accuracy is None:
                return parity
            if size_px not in self._accuracies:
                self._accuracies[size_px] = accuracy_on(original, self._dataset, on_progress=on_progress)
        return parity.with_ap(
            self._accuracies[size_px].ap, accuracy.gain_over(self._accuracies[size_px], by_frame=True)
        )

    def _open(self, spec: ModelSpec) -> Backend:
        """A checkpoint is built for the model's input size, which its export may have changed."""
        if self._module is not None:
            from rgbd_edge.models.user_module import UserNetwork

            return pytorch.TorchBackend(UserNetwork(self._module, spec.replace(precision="fp32")))
        if is_checkpoint(self._path):
            return pytorch.load(self._path, self._threads, spec.size_px)
        return open_backend(self._path, "onnxruntime", self._threads)


class SavedReference:
    """The JSON lines of rgbd-run, for a board that cannot run the original."""

    def __init__(self, path: Path, frames: Mapping[int, Frame], dataset: Dataset | None) -> None:
        self._name, self._frames, text = path.name, frames, read_text(path)
        # A frame without a name, such as a simulated one, is known by its number.
        keys = [number if one.name is None else one.name for number, one in frames.items()]
        self._expected = parse_lines(path, text, keys)
        if not any(map(len, self._expected)):
            raise InputError(f"{path} has no box on these frames. Save it with a threshold of 0.005.")
        self._accuracy = None
        if dataset is not None:
            names, truths = names_and_truths(dataset)
            detections = parse_lines(path, text, names)
            if lowest_score(detections) < _WHOLE_CURVE_SCORE:
                self._accuracy = evaluate(detections, truths, dataset.labels)

    def compare(
        self, model: Backend, accuracy: Accuracy | None, on_progress: OnProgress | None = None
    ) -> Parity:
        spec, expected, threshold = model.spec, self._expected, compared_from(model.spec)
        # Where the reference is sure of nothing, its best guesses are compared.
        least = min(threshold, 0.75 * max(float(one.scores.max(initial=0)) for one in expected))
        detector, compared = Detector(model, threshold=max(0, least / 2)), []
        for (number, frame), theirs in zip(
            counted(self._frames.items(), "comparing", on_progress), expected, strict=True
        ):
            ours = detector(frame)
            scale = place(frame.size_px, spec.size_px, spec.resize).scale
            errors = _errors(theirs[theirs.scores >= least], ours, scale)
            if not all(np.isfinite(output).all() for output in model.run().values()):  # on the same frame
                errors = Errors(finite=False)
            compared.append(ComparedFrame(printable(frame.name or f"frame {number}"), errors, theirs, ours))
        # What scores just over the file's threshold here may have scored just under it there.
        noise = min(TOLERANCES[spec.precision].score, threshold / 2)
        least_owed = max(threshold, min(lowest_score(expected), DEFAULT_THRESHOLD) + noise)
        parity = conclude(self._name, spec.precision, compared, least_owed, threshold)
        if self._accuracy is None or accuracy is None:
            return parity
        return parity.with_ap(self._accuracy.ap, accuracy.gain_over(self._accuracy, by_frame=True))


def is_saved(path: Path) -> bool:
    return path.suffix.lower() in _SAVED_SUFFIXES


def varied_frames(frames: Iterable[Frame], count: int) -> dict[int, Frame]:
    """At most `count` frames by their numbers, evenly spaced over a stream of unknown length."""
    kept, every = {}, 1
    for number, frame in enumerate(frames):
        if number % every == 0:
            kept[number] = frame
        if len(kept) == 2 * count:
            kept, every = dict(islice(kept.items(), 0, None, 2)), 2 * every
    numbers = list(kept)
    return {numbers[row]: kept[numbers[row]] for row in spread(len(numbers), count)}


def _errors(theirs: Detections, ours: Detections, to_input: np.ndarray) -> Errors:
    """Over the boxes that have a counterpart. The others are counted apart."""
    overlaps = overlaps_by_label(theirs, ours)
    rows = np.flatnonzero(overlaps.max(axis=1, initial=0) >= MATCH_IOU)
    if not len(rows):
        return Errors()
    partners, scores = overlaps[rows].argmax(axis=1), theirs.scores[rows]
    score_errors = np.abs(scores - ours.scores[partners])
    share_errors = np.zeros(len(rows))
    if theirs.contributions is not None and ours.contributions is not None:
        share_errors = np.abs(theirs.contributions[rows] - ours.contributions[partners]).max(axis=1)
    return Errors(
        share_error_sum=float(scores @ share_errors),
        compared=len(rows),
        box_error_px=float((np.abs(theirs.boxes[rows] - ours.boxes[partners]) * to_input).max()),
        score_error=float(score_errors.max()),
        score_sum=float(scores.sum()),
        score_error_sum=float(score_errors.sum()),
        weight_sum=float(scores.sum()),
        weighted_iou_sum=float(scores @ overlaps[rows, partners]),
    )
