import numpy as np
import pytest
from scipy.stats import tukey_hsd

from rgbd_edge.train.sweep.folder import COLOR_ONLY, DEPTH_ONLY, Candidate
from rgbd_edge.train.sweep.verdict import Row, Score, judge, parabola


def rows_of(color, depth, *levels, offsets=(-0.01, 0, 0.01)):
    candidates = [COLOR_ONLY, DEPTH_ONLY, *(Candidate("both", level) for level in range(len(levels)))]
    scores = [Score.of([mean + offset for offset in offsets]) for mean in (color, depth, *levels)]
    return [
        Row(one, score, score, 9 - n) for n, (one, score) in enumerate(zip(candidates, scores, strict=True))
    ]


@pytest.mark.parametrize(
    ("means", "finding", "recommended"),
    [
        ((0.4, 0.3, 0.42, 0.5), "winner", "level-1"),
        ((0.4, 0.6, 0.42, 0.5), "winner", "depth-only"),
        ((0.4, 0.3, 0.5, 0.495), "levels-within-noise", "level-0"),
        ((0.4, 0.3, 0.41, 0.405), "within-noise", None),
        ((0.4, 0.3, 0.39, 0.35), "depth-does-not-help", "color-only"),
        ((0.4, 0.3), "undecided", None),
        ((0.001, 0.0, 0.0), "undecided", None),
    ],
)
def test_findings(means, finding, recommended):
    verdict = judge(rows_of(*means))
    assert (verdict.finding, verdict.recommended and verdict.recommended.name) == (finding, recommended)


def test_one_seed_cannot_tell():
    verdict = judge(rows_of(0.2, 0.2, 0.9, offsets=[0]))
    assert (verdict.finding, verdict.recommended) == ("undecided", None)
    assert "one seed" in verdict.text


def test_the_margin_is_tukeys_with_unequal_seeds():
    rows = rows_of(0.4, 0.3) + rows_of(0, 0, 0.45, offsets=(-0.03, 0.02))[2:]
    interval = tukey_hsd(*(row.ap.by_seed for row in rows)).confidence_interval()
    assert judge(rows).margin_ap == pytest.approx((interval.high - interval.low)[2, 0] / 2)


def test_the_parabola_needs_four_levels():
    fused = rows_of(0, 0, *np.polyval([-0.01, 0.04, 0.3], range(4)))[2:]
    assert parabola(fused, "ap") == pytest.approx([-0.01, 0.04, 0.3])
    assert parabola(fused[:3], "ap") is None
