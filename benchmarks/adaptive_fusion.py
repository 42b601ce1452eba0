"""Adaptive fusion against each expert, the fixed rules and a mid-fused network, on clean and damaged frames.

python benchmarks/adaptive_fusion.py GATED MID_FUSED DATASET [--split test] [--plot FILE.png]
python benchmarks/adaptive_fusion.py GATED MID_FUSED DATASET --speed GATED.onnx COLOR.onnx DEPTH.onnx
"""

import argparse
import time
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import torch

from rgbd_edge import Detector
from rgbd_edge.bench.accuracy import evaluate
from rgbd_edge.bench.protocols import evaluate_eer
from rgbd_edge.bench.scoring import CLEAN, GRID, SHARES, detect_damaged
from rgbd_edge.core.backend import ALL_OUTPUT_NAMES
from rgbd_edge.core.boxes import EVALUATION_THRESHOLD, box_area, select
from rgbd_edge.core.damage import Damage
from rgbd_edge.core.resize import InputWriter, place
from rgbd_edge.datasets.formats import open_dataset
from rgbd_edge.models.checkpoint import load_checkpoint
from rgbd_edge.models.gated.fitting import evidence_of
from rgbd_edge.models.gated.gates import FUSED
from rgbd_edge.runtime.backends.onnx_runtime import OnnxRuntimeBackend

RULES = ("max", "and", "sum", "one-gate", "both-gates")
PAPER_EER = {"color": 66.8, "depth": 69.9, "max": 79.0, "sum": 67.8, "both-gates": 87.4}
NAMES = {damage: name for name, damage in GRID.items()}
# With both sensors wholly out there is nothing to find.
DAMAGED = [name for name in GRID if name not in (CLEAN, NAMES[Damage(1, 1)])]


def contenders(network):
    """A detector for each expert and rule. They share one run of the experts on each frame."""
    latest = {}
    network.gates.platt[FUSED] = torch.tensor([1.0, 0.0])  # it suits one rule only, and changes no rank
    for expert in network.color, network.depth:
        expert.network.register_forward_hook(
            lambda net, _, outputs: latest.update({net.spec.inputs: outputs})
        )
    observe = lru_cache(1)(partial(evidence_of, network))

    def selected(outputs, frame, spec):
        arrays = {name: output.numpy() for name, output in zip(ALL_OUTPUT_NAMES, outputs, strict=False)}
        return select(arrays, place(frame.size_px, spec.size_px, spec.resize), spec, EVALUATION_THRESHOLD)

    def alone(spec, frame):
        observe(frame)
        return selected(latest[spec.inputs], frame, spec)

    def fused(rule, frame):
        network.gates.rule = rule
        return selected(network.gates(*observe(frame)[0]), frame, network.spec)

    experts = {one.spec.inputs: partial(alone, one.spec) for one in (network.color, network.depth)}
    return experts | {rule: partial(fused, rule) for rule in RULES}


def eer_or_last_recall(result):
    """A curve that stops short of the diagonal counts with the recall that it reached."""
    return result.figures["eer"] or max(result.curves["all classes"].recall, default=0)


def print_table(curves, aps):
    print(
        "| | EER, paper | EER, clean | EER, damaged | AP, clean | AP, damaged | AP, no color | AP, no depth |"
    )
    print("|---" * 8 + "|")
    for name, ap in aps.items():
        eer = {key: eer_or_last_recall(one) for key, one in curves[name].items()}
        figures = [one for by in (eer, ap) for one in (by[CLEAN], np.mean([by[key] for key in DAMAGED]))]
        figures += [ap[NAMES[Damage(no_color=1)]], ap[NAMES[Damage(no_depth=1)]]]
        print(f"| {name} | {PAPER_EER.get(name, '')} | {' | '.join(f'{100 * one:.1f}' for one in figures)} |")


def plot(curves, found, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(12, 3.8), layout="constrained")
    left = figure.add_subplot(131, title="Clean frames", xlabel="recall", ylabel="precision", xlim=(0, 1))
    for name, by_condition in curves.items():
        curve = by_condition[CLEAN].curves["all classes"]
        left.plot(*curve.corners(), label=name, linewidth=2.2 if name == "both-gates" else 1)
    left.plot([0, 1], [0, 1], ":", color="gray")
    left.legend(fontsize="small")

    middle = figure.add_subplot(132, projection="3d", title="F-score of both gates", zlim=(0, 1))
    scores = [
        [curves["both-gates"][NAMES[Damage(color, depth)]].figures["f_score"] for color in SHARES]
        for depth in SHARES
    ]
    middle.plot_surface(*np.meshgrid(SHARES, SHARES), np.array(scores), cmap="viridis", edgecolor="gray")
    middle.set(xlabel="missing color", ylabel="missing depth")
    middle.view_init(25, 40)

    right = figure.add_subplot(
        133, title="Contribution, clean frames", xlabel="box scale (px)", ylabel="share"
    )
    scales = np.concatenate([np.sqrt(box_area(one.boxes)) for one in found])
    weights = np.concatenate([one.scores for one in found])
    shares = np.concatenate([one.contributions[:, 1] for one in found])
    total, edges = np.histogram(scales, 6, weights=weights)
    depth = np.histogram(scales, edges, weights=weights * shares)[0] / np.where(total > 0, total, np.nan)
    bars = partial(right.bar, edges[:-1], width=0.9 * np.diff(edges), align="edge")
    bars(depth, label="depth")
    bars(1 - depth, bottom=depth, label="color", color="tab:red")
    right.axhline(np.average(shares, weights=weights), color="lime", label="depth, mean")
    right.legend(fontsize="small")
    figure.savefig(path, dpi=70)


def print_speed(paths, frame):
    backends = [OnnxRuntimeBackend(path, threads=1) for path in paths]
    for backend in backends:
        InputWriter(backend.spec, backend.inputs).write(frame)
    times_ms = np.empty((300, len(backends)))
    for turn, index in np.ndindex(times_ms.shape):
        start_s = time.thread_time()
        backends[index].run()
        times_ms[turn, index] = 1000 * (time.thread_time() - start_s)
    gated, color, depth = np.median(times_ms, axis=0)
    print(f"gated {gated:.2f} ms, experts {color:.2f} + {depth:.2f} ms: {gated / (color + depth) - 1:+.0%}")


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gated", type=Path)
    parser.add_argument("mid_fused")
    parser.add_argument("dataset")
    parser.add_argument("--split", default="test")
    parser.add_argument("--plot", type=Path)
    parser.add_argument("--speed", type=Path, nargs=3)
    args = parser.parse_args()
    dataset = open_dataset(args.dataset, args.split)
    if args.speed:
        print_speed(args.speed, dataset[0].frame)
        return
    detectors = contenders(load_checkpoint(args.gated))
    detectors["mid-fused"] = Detector(args.mid_fused, threshold=EVALUATION_THRESHOLD, threads=1)
    results, truths = detect_damaged(list(detectors.values()), dataset)
    found = dict(zip(detectors, results, strict=True))

    def each(measure):
        return {
            name: {
                key: measure(detections, truths, dataset.labels) for key, detections in by_condition.items()
            }
            for name, by_condition in found.items()
        }

    curves = each(evaluate_eer)
    print_table(curves, each(lambda *pairs: evaluate(*pairs).ap))
    if args.plot:
        plot(curves, found["both-gates"][CLEAN], args.plot)


if __name__ == "__main__":
    main()
