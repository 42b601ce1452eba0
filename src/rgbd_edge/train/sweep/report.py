"""A sweep's finished runs, summed up beside each candidate's latency."""

from collections import defaultdict
from pathlib import Path
from time import perf_counter

import msgspec
import torch

from rgbd_edge.core.frame import Frame
from rgbd_edge.core.resize import frame_inputs
from rgbd_edge.models.checkpoint import load_checkpoint
from rgbd_edge.train.ranks import pick_device
from rgbd_edge.train.sweep.folder import Candidate, Conditions, Run, SweepFolder
from rgbd_edge.train.sweep.verdict import Row, Score, Verdict, judge, parabola

METRICS = {"ap50": "AP at IoU 0.5", "ap": "COCO AP"}
_ROUNDS, _PASSES = 3, 6


class Report(msgspec.Struct, frozen=True):
    conditions: Conditions
    scored_frames: int
    latency_method: str
    rows: list[Row]
    parabolas: dict[str, dict[str, list[float] | None]]  # by variant and metric
    verdict: Verdict


def fused_by_variant(rows: list[Row]) -> dict[str, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        if row.candidate.level is not None:
            groups[row.candidate.variant].append(row)
    return groups


def build_report(folder: SweepFolder, frame: Frame, device: str = "auto") -> Report:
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
    return Report(folder.conditions(), finished[0].frames, method, rows, parabolas, judge(rows))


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
