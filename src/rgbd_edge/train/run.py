"""A training run from start to checkpoint: schedule, validation, saving and resuming."""

import itertools
import json
import logging
import time
from collections.abc import Generator
from contextlib import closing, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

import msgspec
import torch

from rgbd_edge.core.errors import InputError
from rgbd_edge.core.progress import OnProgress, Progress
from rgbd_edge.core.system import usable_cores
from rgbd_edge.datasets.dataset import Dataset
from rgbd_edge.models.checkpoint import read_tensors, write_tensors
from rgbd_edge.models.network import Network
from rgbd_edge.train.batches import Batches
from rgbd_edge.train.data import Joined, require_usable
from rgbd_edge.train.outputs import CurveLog, resume_path, save_new
from rgbd_edge.train.ranks import ALONE, Ranks, pick_device
from rgbd_edge.train.recipe import RANDOM, FitResult, Recipe, differences
from rgbd_edge.train.start import initial_network, licence_notice, requested
from rgbd_edge.train.trainer import Trainer
from rgbd_edge.train.validation import Found, detect, set_threshold

_logger = logging.getLogger(__name__)

_SAVE_EVERY_S = 30.0
_LOG_EVERY_STEPS = 10
_FEWEST_STEPS = 100  # the learning rate takes 40 to reach its peak
_TRAINING_FRAMES_JUDGED = 100
_CROPPED_SHARE = 0.8  # of the run trains on crops, which cost 60% of a whole input and hold most objects
_MOST_WORKERS = 12


def train(
    training: Dataset,
    validation: Dataset | None,
    output: Path,
    recipe: Recipe,
    *,
    device: str = "auto",
    resume: bool = False,
    ranks: Ranks = ALONE,
    threshold: float | None = None,
    validations: int = 5,
    task: str = "training",
    on_progress: OnProgress | None = None,
) -> FitResult:
    """Train one network into `output`. Ranks split each batch; their leader validates and touches files."""
    architecture, spec = requested(recipe, training.labels)
    if resume and not ranks.from_leader(resume_path(output).exists):
        raise InputError(f"There is no {resume_path(output)} to resume from. Leave out `resume`.")
    require_usable(training, validation, spec.inputs)
    if not architecture.loss:
        network, result, found = _solve(training, validation, output, recipe, ranks)
        return _finish(network, result, found, training, threshold)
    where = pick_device(device)
    torch.manual_seed(recipe.seed)
    network, freeze = initial_network(recipe, training, resume), recipe.freeze and recipe.init != RANDOM
    trainer = Trainer(network, where, recipe.learning_rate, freeze, ranks, recipe.mixed_precision)
    run = _Run(trainer, training, validation, output, recipe, where, ranks)
    run.begin(resume)
    with closing(run.steps(validations)) as steps:
        for result in steps:
            if on_progress:
                on_progress(
                    Progress(task, run.progress(), 1.0, result.summary(), result.accuracy is not None)
                )
    return ranks.from_leader(lambda: _finish(trainer.averaged, result, run.found, training, threshold))


@dataclass
class _Run:
    """Keeps the clock and the files of a `Trainer`."""

    trainer: Trainer
    training: Dataset
    validation: Dataset | None
    output: Path
    recipe: Recipe
    device: torch.device
    ranks: Ranks
    elapsed_s: float = 0.0
    saved_s: float = 0.0
    found: Found | None = None  # at the latest validation

    def begin(self, resume: bool) -> None:
        trainer, ranks = self.trainer, self.ranks
        if resume:
            tensors, self.elapsed_s = ranks.from_leader(self._load)
            trainer.restore(tensors)
        elif ranks.count > 1:  # machines may draw other first weights from one seed
            trainer.restore(ranks.from_leader(lambda: {k: one.cpu() for k, one in trainer.tensors().items()}))
        ranks.from_leader(self._save)  # a folder that cannot be written is found now, not after the run

    def progress(self, step: int | None = None) -> float:
        return min(1.0, self.recipe.progress(self.trainer.step if step is None else step, self.elapsed_s))

    def steps(self, validations: int) -> Generator[FitResult, None, None]:
        """The state after each step, until the last."""
        trainer, ranks, started_s = self.trainer, self.ranks, time.monotonic() - self.elapsed_s
        validated, losses = int(self.progress() * validations), []
        with closing(CurveLog(self.output, trainer.step + 1)) if ranks.leads else nullcontext() as log:
            for batch in self._loader():
                losses.append(parts := trainer.learn(batch, self.progress()))
                # One clock for all, or ranks would differ on the learning rate and on the last step.
                self.elapsed_s = ranks.from_leader(lambda: time.monotonic() - started_s)
                done, accuracy = self.progress(), None
                if self.validation and ranks.leads and (done == 1 or int(done * validations) > validated):
                    validated, self.found = int(done * validations), detect(trainer.averaged, self.validation)
                    accuracy = self.found.accuracy()
                epochs, loss = trainer.step * self.recipe.batch_size / len(self.training), sum(parts.values())
                result = FitResult(
                    self.output, self.training.labels, trainer.step, epochs, self.elapsed_s, loss, accuracy
                )
                if len(losses) == _LOG_EVERY_STEPS or accuracy or done == 1:
                    if log:
                        log.add(trainer.step, _curves(result, losses, trainer.learning_rate))
                    losses = []
                if log and done < 1 and (accuracy or self.elapsed_s - self.saved_s > _SAVE_EVERY_S):
                    self._save()
                    log.flush()
                yield result
                if done == 1:
                    return

    def _loader(self) -> torch.utils.data.DataLoader:
        spec, on_gpu = self.trainer.network.spec, self.device.type == "cuda"
        # On a CPU, workers would only take cores from the network.
        workers = min(_MOST_WORKERS, max(0, usable_cores() // self.ranks.count_here - 1)) if on_gpu else 0
        return torch.utils.data.DataLoader(
            Batches(self.training, spec, self.recipe, max(workers, 1), self.ranks),
            batch_size=None,
            sampler=((step, self._size_px(step)) for step in itertools.count(self.trainer.step)),
            num_workers=workers,
            pin_memory=on_gpu,
        )

    def _size_px(self, step: int) -> tuple[int, int]:
        whole_px = self.trainer.network.spec.size_px
        width, height = (max(64, round(side * 0.78 / 32) * 32) for side in whole_px)
        return (width, height) if self.progress(step) < _CROPPED_SHARE else whole_px

    def _identity(self) -> dict[str, object]:
        return {"labels": list(self.training.labels), "frames": len(self.training)}

    def _save(self) -> None:
        run = json.dumps(msgspec.to_builtins(self.recipe) | self._identity())
        metadata = {"run": run, "elapsed_s": str(self.elapsed_s)}
        write_tensors(resume_path(self.output), self.trainer.tensors(), metadata)
        self.saved_s = self.elapsed_s

    def _load(self) -> tuple[dict[str, torch.Tensor], float]:
        """The tensors, and the seconds that the run has used."""
        tensors, metadata = read_tensors(path := resume_path(self.output))
        run, data = json.loads(metadata.get("run", "{}")), self._identity()
        before = msgspec.convert(run, Recipe).by_name() | {key: run.get(key) for key in data}
        if changed := differences(before, self.recipe.by_name() | data):
            raise InputError(f"{path} is from another run: {changed}. Repeat its options.")
        return tensors, float(metadata["elapsed_s"])


def _curves(result: FitResult, losses: list[dict[str, float]], learning_rate: float) -> dict[str, float]:
    parts = {f"loss/{name}": fmean(one[name] for one in losses) for name in losses[0]}
    values = parts | {"loss/total": sum(parts.values())}
    values |= {"schedule/epoch": result.epochs, "schedule/learning_rate": learning_rate}
    if accuracy := result.accuracy:
        values |= {"val/ap": accuracy.ap, "val/ap50": accuracy.ap50}
        values |= {f"val_ap_by_class/{label}": ap for label, ap in accuracy.per_class.items()}
    return values


def _solve(
    training: Dataset, validation: Dataset | None, output: Path, recipe: Recipe, ranks: Ranks
) -> tuple[Network, FitResult, Found | None]:
    """For an architecture without a loss. There are no steps, and nothing to resume."""
    name, started_s = recipe.architecture, time.monotonic()
    if ranks.count > 1:
        raise InputError(f"{name} trains in one process. Start it without torchrun.")
    if recipe.gray_as_depth:
        raise InputError(f"`gray_as_depth` does not suit {name}. Leave it out.")
    if isinstance(training, Joined) and not all(part.labelled.all() for part in training.parts):
        raise InputError(f"{name} needs datasets that all label the same classes. Train on one of them.")
    if recipe.steps or recipe.minutes:
        _logger.warning("%s trains until it is solved, whatever `steps` and `minutes` say.", name)
    network = initial_network(recipe, training)
    found = detect(network, validation) if validation else None
    accuracy, elapsed_s = found.accuracy() if found else None, time.monotonic() - started_s
    return network, FitResult(output, training.labels, 0, 0.0, elapsed_s, None, accuracy), found


def _finish(
    network: Network, result: FitResult, found: Found | None, training: Dataset, threshold: float | None
) -> FitResult:
    """Choose the threshold, write the checkpoint, and say what is wrong with the run."""
    split, warnings = "val" if found else "train", []
    found = found or detect(network, training, _TRAINING_FRAMES_JUDGED)
    if not set_threshold(network, found, threshold):
        warnings.append(
            f"The model has learned nothing of use: at no threshold does it find the objects of the {split} "
            "split. Train for longer, and look at the labels with rgbd-train check."
        )
    if 0 < result.steps < _FEWEST_STEPS:
        warnings.append(
            f"{result.steps} steps are far too few: a model needs hundreds. Raise `minutes` or `steps`."
        )
    elif 0 < result.epochs < 1:
        warnings.append(
            f"The run ended after {result.epochs:.2f} epochs, so it left frames unused. "
            "Raise `minutes` or `steps`."
        )
    path = save_new(network, result.path)
    resume_path(result.path).unlink(missing_ok=True)
    result = replace(result, path=path, threshold=network.spec.threshold, warnings=tuple(warnings))
    return replace(result, licence_notice=licence_notice(network.spec))
