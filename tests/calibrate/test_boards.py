import cv2
import numpy as np
import pytest
from board_scenes import POSES, picture, shots

from rgbd_edge.calibrate.boards import Charuco, Chessboard, Corners, parse_length_m
from rgbd_edge.calibrate.fitting import collect_views
from rgbd_edge.core.errors import InputError


@pytest.mark.parametrize("text", ["25.4mm", "2,54 cm", ".0254m", " 1IN "])
def test_lengths_in_any_unit(text):
    assert parse_length_m(text) == pytest.approx(0.0254)


@pytest.mark.parametrize("text", ["25", "0.025", "-3mm", "nanm", "25m", "0.025mm"])
def test_a_missing_or_wrong_unit_is_refused(text):
    with pytest.raises(InputError, match="unit"):
        Chessboard(6, 5, parse_length_m(text))


@pytest.mark.parametrize(
    ("board", "kind", "cause"),
    [
        (Chessboard(7, 6, 0.03), "chessboard", "6x5 inner corners, not 7x6"),
        (Chessboard(5, 4, 0.03), "chessboard", "6x5 inner corners, not 5x4"),
        (Charuco(6, 5, 0.03, 0.019, "5x5_50"), "charuco", "markers of 4X4_50"),
        (Charuco(5, 6, 0.03, 0.019, "DICT_4X4_50"), "charuco", "other way round"),
    ],
)
def test_another_board_is_explained(board, kind, cause):
    with pytest.raises(InputError, match=cause):
        collect_views(board, shots(POSES[:2], kind=kind), moving=False)


def test_a_board_counted_from_the_other_end_is_renumbered():
    board = Chessboard(5, 6, 0.03)
    found = board.find(picture(POSES[1])[..., 0].copy())
    turned = Corners(found.ids, found.points_px[::-1] + 30)
    np.testing.assert_allclose(board.numbered_like(turned, found).points_px, found.points_px + 30)


def test_large_pictures_give_the_same_corners():
    board, gray = Chessboard(6, 5, 0.03), picture(POSES[1])[..., 0].copy()
    small, large = board.find(gray), board.find(cv2.resize(gray, None, fx=3, fy=3))
    np.testing.assert_allclose(
        (board.numbered_like(large, small).points_px - 1) / 3, small.points_px, atol=0.2
    )
