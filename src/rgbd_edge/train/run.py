"""A training run from start to checkpoint: schedule, validation, saving and resuming."""

import itertools
import json
import logging
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec
import torch

from rgbd_edge.bench.accuracy import Accuracy, evaluate
from rgbd_edge.core.backend import OUTPUT_NAMES
from rgbd_edge.core.boxes import EVALUATION_THRESHOLD, select
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.progress import OnProgress, Progress
from rgbd_edge.core.resize import frame_inputs
from rgbd_edge.core.system import usable_cores
from rgbd_edge.datasets.dataset import Dataset, require_sensors
from rgbd_edge.models.checkpoint import read_tensors, save_checkpoint, write_tensors
from rgbd_edge.models.network import Network
from rgbd_edge.train.batches import Batches
from rgbd_edge.train.data import GrayAsDepth, require_usable
from rgbd_edge.train.ranks import ALONE, Ranks, pick_device
from rgbd_edge.train.recipe import RANDOM, FitResult, Recipe, differences, resume_path
from rgbd_edge.train.start import initial_network, requested
from rgbd_edge.train.trainer import Trainer

_logger = logging.getLogger(__name__)

_SAVE_EVERY_S = 30.0
_VALIDATIONS = 5
_VALIDATED_FRAMES = 500  # evenly spaced; more would take time from training and add little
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
    task: str = "training",
    on_progress: OnProgress | None = None,
) -> FitResult:
    """Train one network into `output`. Ranks split each batch; their leader validates and touches files."""
    architecture, spec = requested(recipe, training.labels)
    if not architecture.loss and (ranks.count > 1 or recipe.gray_as_depth):
        raise InputError(f"{spec.architecture} is solved in one process, and without `gray_as_depth`.")
    ranks.from_leader(lambda: _check_resume(resume_path(output), resume))
    if recipe.gray_as_depth:
        require_sensors(training, "train", "color")
        training, validation = GrayAsDepth(training), GrayAsDepth(validation) if validation else None
    require_usable(training, validation, spec.inputs)
    if not architecture.loss:
        return _solve(training, validation, output, recipe)
    where = pick_device(device)
    torch.manual_seed(recipe.seed)
    network, freeze = initial_network(recipe, training, resume), recipe.freeze and recipe.init != RANDOM
    trainer = Trainer(network, where, recipe.learning_rate, freeze, ranks)
    run = _Run(trainer, training, validation, output, recipe, where, ranks)
    run.begin(resume)
    for result in run.steps():
        if on_progress:
            on_progress(Progress(task, run.progress(), 1.0, result.summary(), result.accuracy is not None))
    return ranks.from_leader(lambda: run.finish(result))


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

    def steps(self) -> Iterator[FitResult]:
        """The state after each step, until the last."""
        trainer, ranks, started_s = self.trainer, self.ranks, time.monotonic() - self.elapsed_s
        validations = int(self.progress() * _VALIDATIONS)
        for batch in self._loader():
            losses = trainer.learn(batch, self.progress())
            # One clock for all, or ranks would differ on the learning rate and on the last step.
            self.elapsed_s = ranks.from_leader(lambda: time.monotonic() - started_s)
            done, accuracy = self.progress(), None
            if self.validation and ranks.leads and (done == 1 or int(done * _VALIDATIONS) > validations):
                validations, accuracy = int(done * _VALIDATIONS), validate(trainer.averaged, self.validation)
            if done < 1 and ranks.leads and (accuracy or self.elapsed_s - self.saved_s > _SAVE_EVERY_S):
                self._save()
            loss = sum(losses.values())
            yield FitResult(self.output, self.training.labels, trainer.step, self.elapsed_s, loss, accuracy)
            if done == 1:
                return

    def finish(self, result: FitResult) -> FitResult:
        save_checkpoint(self.trainer.averaged, self.output)
        resume_path(self.output).unlink()
        return result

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


def _check_resume(path: Path, resume: bool) -> None:
    if resume and not path.exists():
        raise InputError(f"There is no {path} to resume from. Leave out `resume`.")
    if not resume and path.exists():
        raise InputError(f"{path} holds an unfinished run. Go on with `resume`, or delete it to start over.")


def _solve(training: Dataset, validation: Dataset | None, output: Path, recipe: Recipe) -> FitResult:
    """For an architecture without a loss. There are no steps, and nothing to resume."""
    if recipe.steps or recipe.minutes:
        _logger.warning("%s trains until it is solved, whatever the budget is.", recipe.architecture)
    started_s = time.monotonic()
    network = initial_network(recipe, training)
    save_checkpoint(network, output)
    accuracy = validate(network, validation) if validation else None
    return FitResult(output, training.labels, 0, time.monotonic() - started_s, None, accuracy)


@torch.no_grad()
def validate(network: Network, dataset: Dataset) -> Accuracy:
    """Through the resizing and selection that a robot uses."""
    device = next(network.parameters()).device
    found, truths = [], []
    for index in range(0, len(dataset), -(-len(dataset) // _VALIDATED_FRAMES)):
        sample = dataset[index]
        inputs, placement = frame_inputs(sample.frame, network.spec)
        outputs = network(**{name: torch.from_numpy(array).to(device) for name, array in inputs.items()})
        arrays = {name: tensor.cpu().numpy() for name, tensor in zip(OUTPUT_NAMES, outputs, strict=False)}
        found.append(select(arrays, placement, network.spec, EVALUATION_THRESHOLD))
        truths.append(sample.truth)
    return evaluate(found, truths, dataset.labels)
