"""A training run from start to checkpoint: schedule, validation, saving and resuming."""

import itertools
import logging
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec
import torch

from rgbd_edge.bench.accuracy import Accuracy
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.model_files import is_checkpoint
from rgbd_edge.core.spec import ModelSpec
from rgbd_edge.core.system import import_sdk
from rgbd_edge.datasets.dataset import Dataset, require_sensors
from rgbd_edge.models.checkpoint import save_checkpoint
from rgbd_edge.train.batches import Batches
from rgbd_edge.train.gray_as_depth import GrayAsDepth
from rgbd_edge.train.initial_network import initial_network
from rgbd_edge.train.ranks import ALONE, Ranks, pick_device
from rgbd_edge.train.run_state import check_resume, load_state, resume_path, save_state
from rgbd_edge.train.settings import Recipe
from rgbd_edge.train.trainer import Trainer
from rgbd_edge.train.validation import validate

logger = logging.getLogger(__name__)

_SAVE_EVERY_S = 30.0
_VALIDATIONS = 5
_CROPPED_SHARE = 0.8  # of the run trains on crops, which cost 60% of a whole input and hold most objects


@dataclass(frozen=True)
class Status:
    step: int
    progress: float
    elapsed_s: float
    loss: float
    accuracy: Accuracy | None  # set on the steps that validate

    @property
    def left_s(self) -> float:
        return self.elapsed_s * max(0.0, 1 / self.progress - 1)


def fit(
    training: Dataset,
    validation: Dataset | None,
    output: Path,
    recipe: Recipe,
    *,
    device: str = "auto",
    resume: bool = False,
    color_source: Dataset | None = None,
    ranks: Ranks = ALONE,
    report: Callable[[Status], None] = lambda status: None,
) -> Status:
    """Train, and write the averaged weights to `output`. Until the end, the state is kept beside it.

    `color_source` holds color images from which `combo-hod` learns to read depth. Joined `ranks` split
    each batch, and only their leader validates and touches files.
    """
    state_path = resume_path(output)
    if not is_checkpoint(output):
        raise InputError(f"The checkpoint's name must end in .safetensors, and {output} does not.")
    if ranks.count > 1 and recipe.architecture == "combo-hod":
        raise InputError("combo-hod trains in one process. Start it without torchrun.")
    if recipe.batch_size % ranks.count or (ranks.count > 1 and recipe.batch_size < 2 * ranks.count):
        raise InputError(
            f"{ranks.count} ranks split each batch. Make --batch-size a multiple of that, "
            f"and at least {2 * ranks.count}."
        )
    ranks.from_leader(lambda: check_resume(state_path, resume))
    for split, dataset in ("train", training), ("val", validation):
        if dataset is not None:
            require_objects(dataset, split)
    if recipe.architecture == "combo-hod":
        return _fit_svms(training, validation, output, recipe, color_source)
    if color_source is not None:
        raise InputError("--adapt-from is for --model combo-hod. For compact, use --gray-as-depth.")
    if recipe.gray_as_depth:
        require_sensors(training, "train", "color")
        training, validation = GrayAsDepth(training), GrayAsDepth(validation) if validation else None
    where = pick_device(device)
    torch.manual_seed(recipe.seed)
    network = initial_network(recipe, training, resume)
    require_sensors(training, "train", network.spec.inputs)
    if validation:
        require_sensors(validation, "val", network.spec.inputs)
    trainer = Trainer(network, where, recipe.learning_rate, recipe.freeze and recipe.init != "random", ranks)
    identity = msgspec.to_builtins(recipe) | {"labels": training.labels, "frames": len(training)}
    elapsed_s = 0.0
    if resume:
        tensors, elapsed_s = ranks.from_leader(lambda: load_state(state_path, identity))
        trainer.restore(tensors)
        del tensors
    elif ranks.count > 1:  # machines may draw other first weights from one seed
        trainer.restore(ranks.from_leader(lambda: {key: one.cpu() for key, one in trainer.tensors().items()}))
    started_s = time.monotonic() - elapsed_s

    def progress(step: int) -> float:
        return recipe.progress(step, elapsed_s)

    def save() -> float:
        save_state(state_path, trainer.tensors(), identity, elapsed_s)
        return time.monotonic()

    def finish() -> None:
        save_checkpoint(trainer.averaged, output)
        state_path.unlink()

    saved_s = ranks.from_leader(save)  # a folder that cannot be written is found now, not after the run
    if ranks.leads:
        places = str(where) if ranks.count == 1 else f"{ranks.count} ranks ({where.type})"
        logger.info("Training %s on %d frames, on %s.", network.spec.architecture, len(training), places)
    # On a CPU, workers would only take cores from the network.
    workers = min(12, max(0, (os.cpu_count() or 1) // ranks.count_here - 1)) if where.type == "cuda" else 0
    loader = torch.utils.data.DataLoader(
        Batches(training, network.spec, recipe, max(workers, 1), ranks),
        batch_size=None,
        sampler=_batch_keys(trainer.step, network.spec, progress),
        num_workers=workers,
        pin_memory=where.type == "cuda",
    )
    validations = int(progress(trainer.step) * _VALIDATIONS)
    for batch in loader:
        loss = trainer.learn(batch, min(1.0, progress(trainer.step)))
        # One clock for all, or ranks would differ on the learning rate and on the last step.
        elapsed_s = ranks.from_leader(lambda: time.monotonic() - started_s)
        done, accuracy = progress(trainer.step), None
        if validation and ranks.leads and (done >= 1 or int(done * _VALIDATIONS) > validations):
            validations, accuracy = int(done * _VALIDATIONS), validate(trainer.averaged, validation)
        status = Status(trainer.step, min(done, 1.0), time.monotonic() - started_s, loss, accuracy)
        if done < 1 and ranks.leads and (accuracy or time.monotonic() - saved_s > _SAVE_EVERY_S):
            saved_s = save()
        report(status)
        if done >= 1:
            break
    ranks.from_leader(finish)
    return status


def require_objects(dataset: Dataset, split: str) -> None:
    if not any(len(dataset[index].truth.boxes) for index in range(len(dataset))):
        raise InputError(f"The {split} split has no labelled object. Label some of its frames.")


def _fit_svms(
    training: Dataset, validation: Dataset | None, output: Path, recipe: Recipe, color_source: Dataset | None
) -> Status:
    """There are no steps and no loss, and nothing to resume."""
    import_sdk("sklearn", "combo-hod", 'In the rgbd-edge checkout, run: pip install ".[train]"')
    from rgbd_edge.train.combo_hod import fit_combo_hod

    started_s = time.monotonic()
    if validation:
        require_sensors(validation, "val", recipe.inputs or "both")
    network = fit_combo_hod(training, recipe, color_source)
    save_checkpoint(network, output)
    accuracy = validate(network, validation) if validation else None
    return Status(0, 1.0, time.monotonic() - started_s, float("nan"), accuracy)


def _batch_keys(
    first_step: int, spec: ModelSpec, progress: Callable[[int], float]
) -> Iterator[tuple[int, tuple[int, int]]]:
    width, height = (max(64, round(side * 0.78 / 32) * 32) for side in spec.size_px)
    for step in itertools.count(first_step):
        yield step, (width, height) if progress(step) < _CROPPED_SHARE else spec.size_px
