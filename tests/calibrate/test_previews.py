import numpy as np
import pytest

from rgbd_edge.calibrate.boards import Corners
from rgbd_edge.calibrate.previews import covered_cells, depth_edges_picture
from rgbd_edge.calibrate.views import View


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
