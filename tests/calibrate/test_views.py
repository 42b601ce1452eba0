import numpy as np
import pytest
from board_scenes import POSES, shots

from rgbd_edge.calibrate.boards import Chessboard
from rgbd_edge.calibrate.views import collect_views
from rgbd_edge.core.errors import InputError

BOARD = Chessboard(6, 5, 0.03)


def test_a_stream_gives_only_still_and_new_views_until_ctrl_c():
    def stream():
        yield from shots([POSES[index] for index in (0, 0, 0, 1, 2, 2, 0, 0)])
        raise KeyboardInterrupt

    assert [view.name for view in collect_views(BOARD, stream(), moving=True).taken] == ["v1", "v5"]


def test_repeated_and_empty_pictures_are_named():
    pictures = shots([POSES[0], POSES[0]])
    views = collect_views(BOARD, [*pictures, (0, "wall", [np.zeros_like(pictures[0][2][0])])], moving=False)
    assert views.dropped == {"v1": "the board is where it was in v0", "wall": "no board found in the picture"}


def test_mixed_sizes_are_refused():
    with pytest.raises(InputError, match="small is 64x48"):
        collect_views(BOARD, [*shots(POSES[:1]), (0, "small", [np.zeros((48, 64, 3), np.uint8)])], False)
