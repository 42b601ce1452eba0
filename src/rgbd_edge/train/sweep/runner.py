"""Training a sweep's runs. Processes share them out through the locks in its folder."""

import hashlib
import logging
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from filelock import Timeout
from msgspec.structs import replace

from rgbd_edge.core.errors import InputError
from rgbd_edge.core.spec import ModelSpec
from rgbd_edge.datasets.dataset import Dataset, sensors_in, spread
from rgbd_edge.models import yolov2
from rgbd_edge.models.checkpoint import load_checkpoint
from rgbd_edge.models.compact import network as compact
from rgbd_edge.train.fit import Status, fit, require_objects
from rgbd_edge.train.frame_cache import MEMORY_SHARE, FrameCache
from rgbd_edge.train.initial_network import build_requested, requested_spec, starting_checkpoint
from rgbd_edge.train.ranks import ALONE, Ranks, pick_device
from rgbd_edge.train.run_state import resume_path
from rgbd_edge.train.settings import Recipe
from rgbd_edge.train.sweep.folder import COLOR_ONLY, DEPTH_ONLY, Candidate, Conditions, Run, SweepFolder
from rgbd_edge.train.validation import validate

logger = logging.getLogger(__name__)

LEVELS = {"compact": compact.LEVELS, "yolov2": yolov2.LEVELS}
_SAMPLED_FRAMES = 32
_VAL_MEMORY_SHARE = 0.1


def run_sweep(
    training: Dataset,
    validation: Dataset,
    folder: SweepFolder,
    recipe: Recipe,
    levels: Sequence[int] | None,
    variants: Sequence[str],
    seeds: int,
    *,
    stream_steps: int = 0,
    device: str = "auto",
    ranks: Ranks = ALONE,
    report: Callable[[str, Status], None] = lambda name, status: None,
) -> None:
    """Train what is missing, a whole seed at a time. On the leading rank, all is finished on return.

    With `stream_steps`, each sensor is first trained alone, once, and every run's streams start from those.
    """
    where = pick_device(device)
    spec = requested_spec(recipe, training.labels, starting_checkpoint(recipe))
    candidates = _candidates(spec, recipe, levels, variants)
    if stream_steps and (spec.architecture != "yolov2" or "depth-colors" in variants):
        raise InputError("--stream-steps is for --model yolov2, and not with depth-colors. Leave it out.")
    digest = _check_and_digest({"train": training, "val": validation})
    folder.begin(Conditions(recipe, training.labels, len(training), len(validation), digest, stream_steps))
    plan = [(candidate, seed) for seed in range(seeds) for candidate in candidates]
    if all(folder.is_finished(*run) for run in plan):
        return
    frames = FrameCache(training, spec, MEMORY_SHARE / ranks.count_here)
    validation = FrameCache(validation, None, _VAL_MEMORY_SHARE / ranks.count_here)
    frames.fill()

    def fit_or_resume(path: Path, chosen: Recipe, title: str) -> Status:
        resume, show = resume_path(path).exists(), partial(report, title)
        return fit(frames, None, path, chosen, device=device, resume=resume, report=show)

    if stream_steps:
        # Neighboring ranks begin with different sensors, and then wait for each other.
        for baseline in (COLOR_ONLY, DEPTH_ONLY)[:: -1 if ranks.rank % 2 else 1]:
            with folder.lock(path := folder.stream(baseline)):
                if not path.exists():
                    alone = replace(baseline.recipe(recipe, 0), steps=stream_steps)
                    fit_or_resume(path, alone, f"The {baseline.inputs} stream")

    def train(candidate: Candidate, seed: int, title: str) -> None:
        path, chosen = folder.checkpoint(candidate, seed), candidate.recipe(recipe, seed)
        last = fit_or_resume(path, _from_streams(chosen, folder) if stream_steps else chosen, title)
        accuracy = validate(load_checkpoint(path).to(where), validation)
        folder.finish(Run(candidate, seed, accuracy.ap, accuracy.ap50, accuracy.frames, last.elapsed_s))
        logger.info("%s: val AP %.3f, AP50 %.3f, %.0f s", title, accuracy.ap, accuracy.ap50, last.elapsed_s)

    # In its second pass the leader waits for the others, and takes over any run whose process died.
    for wait in (False, True) if ranks.leads else (False,):
        for number, (candidate, seed) in enumerate(plan, 1):
            try:
                held = folder.lock(folder.checkpoint(candidate, seed))
                held.acquire(blocking=wait)
            except Timeout:
                continue
            try:
                if not folder.is_finished(candidate, seed):
                    train(candidate, seed, f"Run {number} of {len(plan)}, {candidate.name}, seed {seed}")
            finally:
                held.release()


def _from_streams(recipe: Recipe, folder: SweepFolder) -> Recipe:
    color, depth = (str(folder.stream(baseline)) for baseline in (COLOR_ONLY, DEPTH_ONLY))
    if recipe.inputs == "both":
        return replace(recipe, init=color, depth_from=depth)
    return replace(recipe, init=color if recipe.inputs == "color" else depth)


def _candidates(
    spec: ModelSpec, recipe: Recipe, levels: Sequence[int] | None, variants: Sequence[str]
) -> list[Candidate]:
    """A level or an option that the architecture lacks is refused now, not hours into the sweep."""
    known = LEVELS[spec.architecture]
    if wrong := [level for level in levels or () if level not in known]:
        raise InputError(f"{spec.architecture} fuses at a level from 0 to {known[-1]}, not {wrong[0]}.")
    levels = sorted(set(levels or known))
    for variant in variants:
        options = Candidate("both", levels[0], variant).recipe(recipe, 0).options
        build_requested(spec.replace(options=spec.options | options, inputs="both"))
    fused = [Candidate("both", level, variant) for variant in dict.fromkeys(variants) for level in levels]
    return [COLOR_ONLY, DEPTH_ONLY, *fused]


def _check_and_digest(splits: dict[str, Dataset]) -> str:
    """Tells datasets of one size apart by their labels, since decoders may differ between machines."""
    digest = hashlib.sha256()
    for split, dataset in splits.items():
        require_objects(dataset, split)
        absent = {"color", "depth"}
        for index in spread(len(dataset), _SAMPLED_FRAMES):
            sample = dataset[index]
            absent -= sensors_in(sample.frame)
            digest.update(sample.truth.boxes.round().astype("<i4").tobytes())
        if absent:
            raise InputError(
                f"The {split} split has no {' or '.join(sorted(absent))}. "
                "A sweep compares both sensors, so add those images."
            )
    return digest.hexdigest()[:16]
