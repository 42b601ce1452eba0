"""Training and timing a sweep's runs. Processes share them out through the locks in its folder."""

import hashlib
import logging
import math
import timeit
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import msgspec
import torch
from filelock import Timeout

from rgbd_edge.core.errors import InputError
from rgbd_edge.core.frame import Frame
from rgbd_edge.core.progress import OnProgress, Progress
from rgbd_edge.core.resize import frame_inputs
from rgbd_edge.core.spec import ModelSpec
from rgbd_edge.datasets.dataset import Dataset, spread
from rgbd_edge.models.architecture import Architecture
from rgbd_edge.models.checkpoint import load_checkpoint
from rgbd_edge.train.data import require_usable
from rgbd_edge.train.frame_cache import MEMORY_SHARE, FrameCache
from rgbd_edge.train.outputs import resume_path
from rgbd_edge.train.ranks import Ranks, pick_device
from rgbd_edge.train.recipe import Recipe
from rgbd_edge.train.run import train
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
from rgbd_edge.train.validation import validate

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
    require_usable(training, validation, "both")
    digest = _digest(training, validation)
    folder.begin(Conditions(recipe, training.labels, len(training), len(validation), digest, stream_steps))
    plan = [(candidate, seed) for seed in range(seeds) for candidate in candidates]
    if all(folder.is_finished(*one) for one in plan):
        return
    frames = FrameCache(training, spec, MEMORY_SHARE / ranks.count_here)
    validation = FrameCache(validation, None, _VAL_MEMORY_SHARE / ranks.count_here)
    frames.fill()

    def show(progress: Progress) -> None:
        if on_progress:  # each run's result is logged below
            on_progress(replace(progress, milestone=False))

    run = partial(train, frames, device=device, validations=1, on_progress=show)
    if stream_steps:
        # Neighboring ranks begin with different sensors, and then wait for each other.
        for baseline in (COLOR_ONLY, DEPTH_ONLY)[:: -1 if ranks.rank % 2 else 1]:
            with folder.lock(path := folder.stream(baseline)):
                if not path.exists():
                    alone = baseline.recipe(recipe, 0).replace(steps=stream_steps)
                    task = f"The {baseline.inputs} stream"
                    run(None, path, alone, resume=resume_path(path).exists(), task=task)

    def finish_run(candidate: Candidate, seed: int, title: str) -> None:
        path, chosen = folder.checkpoint(candidate, seed), candidate.recipe(recipe, seed)
        chosen = _from_streams(architecture, chosen, folder) if stream_steps else chosen
        accuracy = training_s = None
        if not path.exists():
            last = run(validation, path, chosen, resume=resume_path(path).exists(), task=title)
            accuracy, training_s = last.accuracy, last.elapsed_s
        accuracy = accuracy or validate(load_checkpoint(path).to(where), validation)
        folder.finish(Run(candidate, seed, accuracy.ap, accuracy.ap50, accuracy.frames, training_s))
        _logger.info("%s: val AP %.3f, AP50 %.3f", title, accuracy.ap, accuracy.ap50)

    # In its second pass the leader waits for the others, and takes over any run whose process died.
    for wait in (False, True) if ranks.leads else (False,):
        for number, (candidate, seed) in enumerate(plan, 1):
            with suppress(Timeout), folder.lock(folder.checkpoint(candidate, seed)).acquire(blocking=wait):
                if not folder.is_finished(candidate, seed):
                    finish_run(candidate, seed, f"Run {number} of {len(plan)}, {candidate.name}, seed {seed}")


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
        raise InputError(
            f"{spec.architecture} fuses at a level from {known[0]} to {known[-1]}, not {wrong[0]}."
        )
    levels = sorted(set(levels or known))
    for variant in variants:
        options = spec.options | VARIANTS[variant] | {"fuse_at": levels[-1]}
        with checking_options(spec):
            architecture.build(spec.replace(options=options, inputs="both"))
    fused = [Candidate("both", level, variant) for variant in dict.fromkeys(variants) for level in levels]
    return [COLOR_ONLY, DEPTH_ONLY, *fused]


def _digest(*splits: Dataset) -> str:
    """Tells datasets of one size apart by their labels, since decoders may differ between machines."""
    truths = (split[index].truth for split in splits for index in spread(len(split), _SAMPLED_FRAMES))
    boxes = b"".join(truth.boxes.round().astype("<i4").tobytes() for truth in truths)
    return hashlib.sha256(boxes).hexdigest()[:16]


def build_report(folder: SweepFolder, frame: Frame, device: str = "auto") -> SweepReport:
    """Latency is measured now, on `frame`."""
    finished, where = folder.runs(), pick_device(device)
    grouped: dict[Candidate, list[Run]] = defaultdict(list)
    for run in sorted(finished, key=lambda run: _place(run.candidate)):
        grouped[run.candidate].append(run)
    # Candidates take turns, so a busy spell slows them alike. Only one is in memory at a time.
    fastest_ms = dict.fromkeys(grouped, math.inf)
    for candidate, runs in list(grouped.items()) * _ROUNDS:
        latency_ms = _latency_ms(folder.checkpoint(candidate, runs[0].seed), frame, where)
        fastest_ms[candidate] = min(fastest_ms[candidate], latency_ms)
    rows = [
        Row(one, Score.of([run.ap for run in runs]), Score.of([run.ap50 for run in runs]), fastest_ms[one])
        for one, runs in grouped.items()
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
    conditions, verdict = folder.conditions(), judge(rows)
    if blanked := conditions.recipe.drop_depth + conditions.recipe.drop_color:
        handicap = f"Only the fused runs had a sensor blanked, in {blanked:.0%} of their pictures."
        verdict = msgspec.structs.replace(verdict, text=f"{verdict.text} {handicap}")
    return SweepReport(conditions, finished[0].frames, method, rows, parabolas, verdict)


def _place(candidate: Candidate) -> tuple[int, bool, str]:
    return -1 if candidate.level is None else candidate.level, candidate.variant != "plain", candidate.name


@torch.no_grad()
def _latency_ms(checkpoint: Path, frame: Frame, device: torch.device) -> float:
    network = load_checkpoint(checkpoint).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    arrays, _ = frame_inputs(frame, network.spec)
    inputs = {name: torch.from_numpy(array).to(device) for name, array in arrays.items()}
    # The copy to the CPU waits for a GPU to finish.
    return 1000 * min(timeit.repeat(lambda: network(**inputs)[0].cpu(), repeat=_PASSES, number=1))
