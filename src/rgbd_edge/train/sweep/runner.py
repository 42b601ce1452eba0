"""Training and timing a sweep's runs. Processes share them out through the locks in its folder."""

import hashlib
import logging
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from time import perf_counter

import torch
from filelock import Timeout

from rgbd_edge.core.errors import InputError
from rgbd_edge.core.frame import Frame
from rgbd_edge.core.progress import OnProgress
from rgbd_edge.core.resize import frame_inputs
from rgbd_edge.core.spec import ModelSpec
from rgbd_edge.datasets.dataset import Dataset, sensors_in, spread
from rgbd_edge.models.architecture import Architecture
from rgbd_edge.models.checkpoint import load_checkpoint
from rgbd_edge.train.data import require_objects
from rgbd_edge.train.frame_cache import MEMORY_SHARE, FrameCache
from rgbd_edge.train.ranks import Ranks, pick_device
from rgbd_edge.train.recipe import FitResult, Recipe, resume_path
from rgbd_edge.train.run import train, validate
from rgbd_edge.train.start import checking_options, requested
from rgbd_edge.train.sweep.folder import (
    COLOR_ONLY,
    DEPTH_ONLY,
    VARIANTS,
    Candidate,
    Conditions,
    Run,
    SweepFolder,
)
from rgbd_edge.train.sweep.report import METRICS, Row, Score, SweepReport, fused_by_variant, judge, parabola

_logger = logging.getLogger(__name__)

_SAMPLED_FRAMES = 32
_VAL_MEMORY_SHARE = 0.1
_ROUNDS, _PASSES = 3, 6


def run_sweep(
    training: Dataset,
    validation: Dataset,
    folder: SweepFolder,
    recipe: Recipe,
    levels: Sequence[int] | None,
    variants: Sequence[str],
    seeds: int,
    stream_steps: int,
    device: str,
    ranks: Ranks,
    on_progress: OnProgress | None,
) -> None:
    """Train what is missing, a whole seed at a time. On the leading rank, all is finished on return.

    With `stream_steps`, each sensor is first trained alone, once, and every run's streams start from those.
    """
    where = pick_device(device)
    architecture, spec = requested(recipe, training.labels)
    candidates = _candidates(architecture, spec, levels, variants)
    if stream_steps and (not architecture.stream_option or "depth-colors" in variants):
        raise InputError("`stream_steps` is for yolov2, and not with depth-colors. Leave it out.")
    digest = _check_and_digest({"train": training, "val": validation})
    folder.begin(Conditions(recipe, training.labels, len(training), len(validation), digest, stream_steps))
    plan = [(candidate, seed) for seed in range(seeds) for candidate in candidates]
    if all(folder.is_finished(*run) for run in plan):
        return
    frames = FrameCache(training, spec, MEMORY_SHARE / ranks.count_here)
    validation = FrameCache(validation, None, _VAL_MEMORY_SHARE / ranks.count_here)
    frames.fill()

    def fit_or_resume(path: Path, chosen: Recipe, task: str) -> FitResult:
        resume = resume_path(path).exists()
        return train(
            frames,
            None,
            path,
            chosen,
            device=device,
            resume=resume,
            task=task,
            on_progress=on_progress,
        )

    if stream_steps:
        # Neighboring ranks begin with different sensors, and then wait for each other.
        for baseline in (COLOR_ONLY, DEPTH_ONLY)[:: -1 if ranks.rank % 2 else 1]:
            with folder.lock(path := folder.stream(baseline)):
                if not path.exists():
                    alone = baseline.recipe(recipe, 0).replace(steps=stream_steps)
                    fit_or_resume(path, alone, f"The {baseline.inputs} stream")

    def finish_run(candidate: Candidate, seed: int, title: str) -> None:
        path, chosen = folder.checkpoint(candidate, seed), candidate.recipe(recipe, seed)
        chosen = _from_streams(architecture, chosen, folder) if stream_steps else chosen
        last = fit_or_resume(path, chosen, title)
        accuracy = validate(load_checkpoint(path).to(where), validation)
        folder.finish(Run(candidate, seed, accuracy.ap, accuracy.ap50, accuracy.frames, last.elapsed_s))
        _logger.info("%s: val AP %.3f, AP50 %.3f, %.0f s", title, accuracy.ap, accuracy.ap50, last.elapsed_s)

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
                    finish_run(candidate, seed, f"Run {number} of {len(plan)}, {candidate.name}, seed {seed}")
            finally:
                held.release()


def _from_streams(architecture: Architecture, recipe: Recipe, folder: SweepFolder) -> Recipe:
    color, depth = (str(folder.stream(baseline)) for baseline in (COLOR_ONLY, DEPTH_ONLY))
    if recipe.inputs == "both":
        return recipe.replace(init=color, options=recipe.options | {architecture.stream_option: depth})
    return recipe.replace(init=color if recipe.inputs == "color" else depth)


def _candidates(
    architecture: Architecture, spec: ModelSpec, levels: Sequence[int] | None, variants: Sequence[str]
) -> list[Candidate]:
    """A level or an option that the architecture lacks is refused now, not hours into the sweep."""
    if not (known := architecture.levels):
        raise InputError(f"{spec.architecture} has no fusion levels to compare. Choose another `model`.")
    if wrong := [level for level in levels or () if level not in known]:
        raise InputError(f"{spec.architecture} fuses at a level from 0 to {known[-1]}, not {wrong[0]}.")
    levels = sorted(set(levels or known))
    for variant in variants:
        options = spec.options | VARIANTS[variant] | {"fuse_at": levels[0]}
        with checking_options(spec):
            architecture.build(spec.replace(options=options, inputs="both"))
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


def build_report(folder: SweepFolder, frame: Frame, device: str = "auto") -> SweepReport:
    """Latency is measured now, on `frame`."""
    finished, where = folder.runs(), pick_device(device)
    grouped: dict[Candidate, list[Run]] = defaultdict(list)
    for run in sorted(finished, key=lambda run: _place(run.candidate)):
        grouped[run.candidate].append(run)
    # Candidates take turns, so a busy spell slows them alike. Only one is in memory at a time.
    rounds_ms = [
        {
            one: _latency_ms(folder.checkpoint(one, runs[0].seed), frame, where)
            for one, runs in grouped.items()
        }
        for _ in range(_ROUNDS)
    ]
    rows = [
        Row(
            candidate,
            Score.of([run.ap for run in runs]),
            Score.of([run.ap50 for run in runs]),
            min(times_ms[candidate] for times_ms in rounds_ms),
        )
        for candidate, runs in grouped.items()
    ]
    machine = torch.cuda.get_device_name(where) if where.type == "cuda" else "CPU"
    method = (
        f"the network alone in PyTorch FP32 ({machine}, threads: {torch.get_num_threads()}), "
        f"fastest of {_ROUNDS * _PASSES} passes in {_ROUNDS} interleaved rounds"
    )
    parabolas = {
        variant: {metric: parabola(levels, metric) for metric in METRICS}
        for variant, levels in fused_by_variant(rows).items()
    }
    return SweepReport(folder.conditions(), finished[0].frames, method, rows, parabolas, judge(rows))


def _place(candidate: Candidate) -> tuple[int, bool, str]:
    return -1 if candidate.level is None else candidate.level, candidate.variant != "plain", candidate.name


@torch.no_grad()
def _latency_ms(checkpoint: Path, frame: Frame, device: torch.device) -> float:
    network = load_checkpoint(checkpoint).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    arrays, _ = frame_inputs(frame, network.spec)
    inputs = {name: torch.from_numpy(array).to(device) for name, array in arrays.items()}
    laps_s = []
    for _ in range(_PASSES):
        start_s = perf_counter()
        network(**inputs)[0].cpu()  # the copy waits for a GPU to finish
        laps_s.append(perf_counter() - start_s)
    return 1000 * min(laps_s)
