import numpy as np
import pytest
from board_scenes import BASELINE_M, DISTORTION, MATRIX, POSES, picture, shots

from rgbd_edge.calibrate.boards import Charuco, Chessboard
from rgbd_edge.calibrate.fitting import fit_rig
from rgbd_edge.calibrate.views import collect_views
from rgbd_edge.core.errors import InputError

CHESSBOARD, CHARUCO = Chessboard(6, 5, 0.03), Charuco(6, 5, 0.03, 0.01875, "4x4_50")


def fitted(pictures, board=CHESSBOARD):
    return fit_rig(board, collect_views(board, pictures, moving=False))


@pytest.mark.parametrize(
    ("board", "kind"), [(CHESSBOARD, "chessboard"), (CHARUCO, "charuco"), (CHARUCO, "legacy")]
)
def test_a_known_pair_is_recovered(board, kind):
    fit = fitted(shots(sides=(0, 1), kind=kind), board)
    assert fit.error_px < 0.15
    for lens in (fit.rig.first, fit.rig.second):
        np.testing.assert_allclose(lens.matrix, MATRIX, atol=2)
        assert lens.intrinsics.distortion[0] == pytest.approx(DISTORTION[0], abs=0.02)
    np.testing.assert_allclose(fit.rig.translation_m, [-BASELINE_M, 0, 0], atol=0.001)


def test_a_pair_taken_at_two_moments_is_dropped_by_name():
    late = (0, "late", [picture((10, 10, 0, 0.03, 0, 0.45)), picture((10, 10, 0, 0.035, 0.004, 0.45), 1)])
    fit = fitted([*shots(sides=(0, 1)), late])
    assert list(fit.dropped) == ["late"]
    assert fit.rig.translation_m[0] == pytest.approx(-BASELINE_M, abs=0.0003)


@pytest.mark.parametrize(
    ("poses", "sides", "cause"),
    [
        (POSES[:3], (0,), "Too few usable views: 3"),
        ([(0, 0, 5 * step, 0.01 * step, 0, 0.45) for step in range(8)], (0,), "too similar"),
        (POSES, (1, 0), "Swap"),
        (POSES, (0, 0), "not the same"),
    ],
)
def test_views_that_give_no_true_camera_are_refused(poses, sides, cause):
    with pytest.raises(InputError, match=cause):
        fitted(shots(poses, sides))
