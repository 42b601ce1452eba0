"""What a sweep's scores allow one to conclude, given how much they vary from seed to seed, and their plot."""

import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import msgspec
import numpy as np

from rgbd_edge.bench.report.charts import Chart, Series, save_charts
from rgbd_edge.train.sweep.folder import COLOR_ONLY, DEPTH_ONLY, Candidate, Conditions

METRICS = {"ap50": "AP at IoU 0.5", "ap": "COCO AP"}
_CONFIDENCE = 0.95
_LEARNED_AP = 0.005


class Score(msgspec.Struct, frozen=True):
    mean: float
    deviation: float | None  # the standard deviation over seeds; one seed has none
    by_seed: list[float]

    @classmethod
    def of(cls, values: list[float]) -> "Score":
        return cls(float(np.mean(values)), float(np.std(values, ddof=1)) if len(values) > 1 else None, values)


class Row(msgspec.Struct, frozen=True):
    candidate: Candidate
    ap: Score
    ap50: Score
    latency_ms: float


class Verdict(msgspec.Struct, frozen=True):
    finding: Literal["undecided", "depth-does-not-help", "within-noise", "levels-within-noise", "winner"]
    text: str
    recommended: Candidate | None = None
    margin_ap: float | None = None  # the noise on the gain over color


class SweepReport(msgspec.Struct, frozen=True):
    """What `sweep` found, as sweep.json holds it. `verdict.text` says it in a sentence or two."""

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


def judge(rows: Sequence[Row]) -> Verdict:
    """By Tukey's range test on COCO AP, which allows for the best of many candidates being lucky."""
    from scipy.stats import studentized_range

    by_candidate = {row.candidate: row for row in rows}
    fused = [row for row in rows if row.candidate.level is not None]
    if not (fused and COLOR_ONLY in by_candidate and DEPTH_ONLY in by_candidate):
        return Verdict("undecided", "A verdict needs both baselines and a level. Let the sweep go on.")
    color, depth = by_candidate[COLOR_ONLY], by_candidate[DEPTH_ONLY]
    best = max([*fused, depth], key=lambda row: row.ap.mean)
    gain = best.ap.mean - color.ap.mean
    lead = f"The best model with depth is {best.candidate.name}, {gain:+.3f} AP against color-only"
    if best.ap.mean < _LEARNED_AP and color.ap.mean < _LEARNED_AP:
        return Verdict("undecided", "No model has learned to find the objects. Sweep with more steps.")
    if any(row.ap.deviation is None for row in (color, best)):
        return Verdict("undecided", f"{lead}, but one seed cannot tell a gain from noise. Finish more seeds.")
    freedom = sum(len(row.ap.by_seed) - 1 for row in rows)
    variance = sum((len(row.ap.by_seed) - 1) * (row.ap.deviation or 0) ** 2 for row in rows) / freedom
    reach = float(studentized_range.ppf(_CONFIDENCE, len(rows), freedom))

    def margin(first: Row, second: Row) -> float:
        return reach * math.sqrt(variance * (1 / len(first.ap.by_seed) + 1 / len(second.ap.by_seed)) / 2)

    def beats(first: Row, second: Row) -> bool:
        return first.ap.mean - second.ap.mean > margin(first, second)

    noise = margin(best, color)
    lead += f", and seed noise is ±{noise:.3f}."
    if gain <= 0:
        return Verdict(
            "depth-does-not-help", f"{lead} Depth does not help: use color-only.", COLOR_ONLY, noise
        )
    if not beats(best, color):
        text = f"{lead} The difference is within noise. More seeds would narrow it."
        return Verdict("within-noise", text, None, noise)
    tied = [row for row in [*fused, depth] if not beats(best, row)]
    if len(tied) == 1:
        text = f"{lead} It beats all others beyond noise: use {best.candidate.name}."
        return Verdict("winner", text, best.candidate, noise)
    names = ", ".join(row.candidate.name for row in tied if row is not best)
    fastest = min(tied, key=lambda row: row.latency_ms)
    text = f"{lead} Depth helps. Use {best.candidate.name}, though its lead over {names} is within noise."
    if fastest is not best:
        text += f" The fastest of these is {fastest.candidate.name}."
    return Verdict("levels-within-noise", text, best.candidate, noise)


def parabola(rows: Sequence[Row], metric: str) -> list[float] | None:
    """The least-squares fit to one variant's levels, highest power first. Three would always fit."""
    if len(rows) <= 3:
        return None
    levels = np.array([row.candidate.level for row in rows], float)
    return np.polyfit(levels, [getattr(row, metric).mean for row in rows], 2).tolist()


def save_plot(report: SweepReport, path: Path) -> None:
    """The paper's plot: accuracy by fusion level, with its parabola and both baselines."""
    recipe = report.conditions.recipe
    title = f"{recipe.architecture}, {recipe.steps} steps, {report.scored_frames} val frames"
    save_charts(
        [_chart(report, metric) for metric in METRICS], f"{title}: mean and deviation over seeds", path
    )


def _chart(report: SweepReport, metric: str) -> Chart:
    def scores(
        name: str, xs: list[int], rows: list[Row], color: int, style: Literal["dashed", "dots"]
    ) -> Series:
        each = [getattr(row, metric) for row in rows]
        lows, highs = ([one.mean + sign * (one.deviation or 0) for one in each] for sign in (-1, 1))
        return Series(name, xs, [one.mean for one in each], color, style, y_span=(lows, highs))

    levels = sorted({row.candidate.level for row in report.rows if row.candidate.level is not None}) or [0]
    ends = [levels[0] - 1, levels[-1] + 1]
    baselines = [row for row in report.rows if row.candidate.level is None]
    series = [scores(row.candidate.name, ends, [row] * 2, n, "dashed") for n, row in enumerate(baselines)]
    for color, (variant, rows) in enumerate(fused_by_variant(report.rows).items(), len(baselines)):
        own = [row.candidate.level or 0 for row in rows]
        series.append(scores(f"fused, {variant}", own, rows, color, "dots"))
        if fitted := report.parabolas[variant][metric]:
            xs = np.linspace(min(own), max(own))
            series.append(Series(f"parabola, {variant}", xs.tolist(), np.polyval(fitted, xs).tolist(), color))
    return Chart(
        METRICS[metric], series, {"xlabel": "fusion level", "xticks": levels[:: 1 + len(levels) // 10]}
    )
