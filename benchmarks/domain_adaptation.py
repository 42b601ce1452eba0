"""Cross-cue domain adaptation against its two baselines, as the number of frames with depth grows."""

import argparse
from pathlib import Path

import numpy as np
from adaptive_fusion import eer_or_last_recall
from matplotlib.figure import Figure

from rgbd_edge.bench.protocols import evaluate_eer
from rgbd_edge.core.boxes import select
from rgbd_edge.core.resize import place
from rgbd_edge.core.spec import ModelSpec
from rgbd_edge.datasets.formats import open_dataset
from rgbd_edge.models.combo_hod.start import describe, untrained, views_of
from rgbd_edge.models.combo_hod.svm import mine, mixed, pool

PAPER = {"adapted": 69.9, "pooled": 63.2, "depth only": 56.3}


def measure(dataset: str, counts: list[int], seeds: int) -> dict[str, np.ndarray]:
    """The EER on `test` of the first class, as (counts, seeds) percentages. Color has every train frame."""
    training, testing = open_dataset(dataset, "train"), open_dataset(dataset, "test")
    network = untrained(training, ModelSpec(architecture="combo-hod", labels=training.labels))
    color, depth, unseen = (
        views_of(network, describe(network, frames, sensor), 0)
        for frames, sensor in ((training, "color"), (training, "depth"), (testing, "depth"))
    )
    truths = [testing[index].truth for index in range(len(testing))]
    placement = place(testing[0].frame.size_px, network.spec.size_px, network.spec.resize)
    color_samples = mine(color, np.random.default_rng(0))
    color_svm = color_samples.fit()

    def eer(svm: np.ndarray) -> float:
        found = []
        for view in unseen:
            logits = view.scores(svm)
            rows = np.argsort(-logits)[None, : network.spec.max_candidates]
            scores = 1 / (1 + np.exp(-logits[rows]))
            outputs = {"boxes": network.pyramid.boxes_px[rows], "scores": scores, "class_ids": 0 * rows}
            found.append(select(outputs, placement, network.spec, 0))
        return 100 * eer_or_last_recall(evaluate_eer(found, truths, testing.labels))

    occupied = [view for view in depth if len(view.positives)]
    table = {name: np.zeros((len(counts), seeds)) for name in PAPER}
    for row, count in enumerate(counts):
        for seed in range(seeds):
            rng = np.random.default_rng(seed)
            views = [occupied[index] for index in sorted(rng.choice(len(occupied), count, replace=False))]
            samples = mine(views, rng)
            table["adapted"][row, seed] = eer(mixed(views, samples, color_svm).svm)
            table["pooled"][row, seed] = eer(pool(samples, color_samples).fit())
            table["depth only"][row, seed] = eer(samples.fit())
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("--counts", type=int, nargs="+", default=[2, 6, 18])
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--plot", type=Path)
    arguments = parser.parse_args()
    table = measure(arguments.dataset, arguments.counts, arguments.seeds)
    print(f"| Frames with depth | {' | '.join(map(str, arguments.counts))} | Paper |")
    print("|---" * (len(arguments.counts) + 2) + "|")
    figure = Figure(figsize=(5, 3.2), layout="constrained")
    axes = figure.add_subplot(xscale="log", xlabel="Frames with depth", ylabel="EER, %")
    for name, values in table.items():
        cells = " | ".join(f"{row.mean():.1f} ± {row.std():.1f}" for row in values)
        print(f"| {name} | {cells} | {PAPER[name]} |")
        axes.errorbar(arguments.counts, values.mean(axis=1), values.std(axis=1), label=name, capsize=3)
    axes.legend()
    if arguments.plot:
        figure.savefig(arguments.plot, dpi=90)


if __name__ == "__main__":
    main()
