import numpy as np
import pytest
from board_scenes import BASELINE_M, DISTORTION, MATRIX, POSES, picture, shots

from rgbd_edge.calibrate.boards import Charuco, Chessboard, Corners
from rgbd_edge.calibrate.fitting import View, collect_views, covered_cells, fit_rig
from rgbd_edge.core.errors import InputError
from rgbd_edge.runtime.edges import depth_edges_picture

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
        assert lens.distortion[0] == pytest.approx(DISTORTION[0], abs=0.02)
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


def test_a_stream_gives_only_still_and_new_views_until_ctrl_c():
    def stream():
        yield from shots([POSES[index] for index in (0, 0, 0, 1, 2, 2, 0, 0)])
        raise KeyboardInterrupt

    assert [view.name for view in collect_views(CHESSBOARD, stream(), moving=True).taken] == ["v1", "v5"]


def test_repeated_and_empty_pictures_are_named():
    pictures = shots([POSES[0], POSES[0]])
    views = collect_views(
        CHESSBOARD, [*pictures, (0, "wall", [np.zeros_like(pictures[0][2][0])])], moving=False
    )
    assert views.dropped == {"v1": "the board is where it was in v0", "wall": "no board found in the picture"}


def test_mixed_sizes_are_refused():
    with pytest.raises(InputError, match="small is 64x48"):
        collect_views(CHESSBOARD, [*shots(POSES[:1]), (0, "small", [np.zeros((48, 64, 3), np.uint8)])], False)


@pytest.mark.parametrize("missing", [0, np.nan, np.inf])
def test_edges_lie_on_the_near_side_of_steps_and_not_around_holes(missing):
    depth_m = np.tile(np.linspace(2, 2.5, 64, dtype=np.float32), (48, 1))
    depth_m[:, 20:40] = 1
    depth_m[:, 18:20] = depth_m[10:14, 50:54] = missing
    picture = depth_edges_picture(np.full((48, 64, 3), 100, np.uint8), depth_m)
    assert set(np.nonzero(picture[..., 0] == 255)[1]) == {20, 39}
    assert picture[11, 51].tolist() == [50, 50, 50]


def test_coverage_counts_the_cells_that_held_a_corner():
    view = View("a", (Corners(np.arange(2), np.array([[5.0, 5], [630, 100]])),))
    assert np.argwhere(covered_cells([view], 0, (640, 480))).tolist() == [[0, 0], [1, 7]]
