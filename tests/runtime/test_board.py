import pytest
from fake_board import write_jetson

from rgbd_edge.runtime.board import read_board


def test_a_jetson_describes_itself(tmp_path):
    board = read_board(write_jetson(tmp_path, mode=2))
    assert str(board) == (
        "NVIDIA Jetson Orin Nano Developer Kit, ARMv8 Processor rev 1 (v8l), "
        "JetPack 6.2 (L4T 36.4.3), power mode MAXN_SUPER"
    )
    assert board.power_modes == {0: "15W", 2: "MAXN_SUPER"}


@pytest.mark.parametrize(
    ("l4t", "jetpack"),
    [
        ("36.3.0", "6.0"),
        ("36.4.0", "6.1"),
        ("36.5.0", "6.2"),
        ("38.2.1", "7.0"),
        ("39.2.1", "7.2"),
        ("40.1.0", None),
    ],
)
def test_jetpack_follows_from_l4t(tmp_path, l4t, jetpack):
    board = read_board(write_jetson(tmp_path, l4t))
    assert board.jetpack == jetpack
    assert l4t in board.release


def test_a_machine_without_these_files_is_no_jetson(tmp_path):
    board = read_board(tmp_path)
    assert not board.is_jetson
    assert str(board) == board.cpu != ""
