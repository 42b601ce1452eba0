"""The paper's plot: accuracy by fusion level, with its parabola and both baselines."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rgbd_edge.core.files import atomic_path
from rgbd_edge.train.sweep.report import METRICS, Report, fused_by_variant

_BASELINE_STYLES = {"color": ("tab:red", "--"), "depth": ("black", ":")}
_VARIANT_COLORS = ("tab:blue", "tab:green", "tab:orange")


def save_plot(report: Report, path: Path) -> None:
    figure = Figure(figsize=(9, 3.6), dpi=90, layout="constrained")
    for axes, metric in zip(figure.subplots(1, 2), METRICS, strict=True):
        _draw(axes, report, metric)
    recipe = report.conditions.recipe
    figure.suptitle(
        f"{recipe.architecture}, {recipe.steps} steps, {report.scored_frames} val frames: "
        "mean and standard deviation over seeds",
        fontsize=10,
    )
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    with atomic_path(path) as scratch:
        figure.savefig(scratch)


def _draw(axes: Axes, report: Report, metric: str) -> None:
    for row in report.rows:
        if row.candidate.level is None:
            score, (color, style) = getattr(row, metric), _BASELINE_STYLES[row.candidate.inputs]
            axes.axhline(score.mean, color=color, linestyle=style, label=row.candidate.name)
            if score.deviation:
                band = score.mean - score.deviation, score.mean + score.deviation
                axes.axhspan(*band, color=color, alpha=0.08, linewidth=0)
    for (variant, rows), color in zip(fused_by_variant(report.rows).items(), _VARIANT_COLORS, strict=False):
        levels = np.array([row.candidate.level for row in rows])
        scores = [getattr(row, metric) for row in rows]
        means, deviations = [one.mean for one in scores], [one.deviation or 0 for one in scores]
        axes.errorbar(levels, means, deviations, fmt="o", color=color, capsize=3, label=f"fused, {variant}")
        if fitted := report.parabolas[variant][metric]:
            between = np.linspace(levels.min(), levels.max())
            axes.plot(between, np.polyval(fitted, between), color=color, label=f"parabola, {variant}")
    axes.set(xlabel="fusion level", ylabel=METRICS[metric])
    axes.locator_params(axis="x", integer=True)
