"""What a sweep's scores allow one to conclude, given how much they vary from seed to seed."""

import math
from collections.abc import Sequence
from typing import Literal

import msgspec
import numpy as np
from scipy.stats import studentized_range

from rgbd_edge.train.sweep.folder import COLOR_ONLY, DEPTH_ONLY, Candidate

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


def judge(rows: Sequence[Row]) -> Verdict:
    """By Tukey's range test on COCO AP, which allows for the best of many candidates being lucky."""
    by_candidate = {row.candidate: row for row in rows}
    fused = [row for row in rows if row.candidate.level is not None]
    if not (fused and COLOR_ONLY in by_candidate and DEPTH_ONLY in by_candidate):
        return Verdict("undecided", "A verdict needs both baselines and a level. Let the sweep go on.")
    color, depth = by_candidate[COLOR_ONLY], by_candidate[DEPTH_ONLY]
    best = max([*fused, depth], key=lambda row: row.ap.mean)
    gain = best.ap.mean - color.ap.mean
    lead = f"The best model with depth is {best.candidate.name}, {gain:+.3f} AP against color-only"
    if best.ap.mean < _LEARNED_AP and color.ap.mean < _LEARNED_AP:
        return Verdict("undecided", "No model has learned to find the objects. Sweep with more --steps.")
    if any(row.ap.deviation is None for row in (color, best)):
        return Verdict(
            "undecided", f"{lead}, but one seed cannot tell a gain from noise. Finish more --seeds."
        )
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
        text = f"{lead} The difference is within noise. More --seeds would narrow it."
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
