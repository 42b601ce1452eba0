import re

import cv2
import numpy as np
import pytest
from board_scenes import BASELINE_M, MATRIX, POSES, SIZE_PX, picture

from rgbd_edge.calibrate.boards import Chessboard
from rgbd_edge.calibrate.rectification import Rectification
from rgbd_edge.calibrate.rig_files import read_rig
from rgbd_edge.capture.calibration import calibrate_camera
from rgbd_edge.core.errors import InputError
from rgbd_edge.runtime.edges import draw_depth_edges

BOARD = "--chessboard", "6x5", "--square", "30mm"


@pytest.mark.parametrize("sides", [(0,), (0, 1)])
@pytest.mark.parametrize("video", [False, True])
def test_a_known_rig_is_written(command, tmp_path, sides, video):
    source, out = tmp_path / ("board.avi" if video else "pictures"), tmp_path / "out"
    if video:
        size_px = SIZE_PX[0] * len(sides), SIZE_PX[1]
        writer = cv2.VideoWriter(str(source), cv2.VideoWriter.fourcc(*"MJPG"), 5, size_px)
        for pose in sorted(POSES * 2):
            writer.write(np.hstack([picture(pose, side) for side in sides]))
        writer.release()
    else:
        source.mkdir()
        for side in sides:
            prefix = ("left", "right")[side] if len(sides) == 2 else "view"
            for index, pose in enumerate(POSES):
                cv2.imwrite(str(source / f"{prefix}{index}.png"), picture(pose, side))
    done = command(
        "rgbd-calibrate", "fit", "stereo:" * (video and len(sides) == 2) + str(source), *BOARD, "-o", out
    )
    assert done.returncode == 0, done.stderr
    rig = read_rig(out / "camera.json")
    np.testing.assert_allclose(rig.first.matrix, MATRIX, atol=2)
    assert rig.first.distortion[0] == pytest.approx(-0.15, abs=0.02)
    assert rig.translation_m[0] == pytest.approx(-BASELINE_M * sides[-1], abs=0.0005)
    assert cv2.imread(str(out / "coverage.png")).shape[1] == SIZE_PX[0] * len(sides)
    assert cv2.imread(str(out / "rectified.png")).shape[1] == SIZE_PX[0] * 2


def test_an_earlier_calibration_is_kept(command, tmp_path):
    (tmp_path / "camera.json").write_text("mine")
    done = command("rgbd-calibrate", "fit", tmp_path, *BOARD, "-o", tmp_path)
    assert done.returncode == 1 and "--overwrite" in done.stderr
    assert (tmp_path / "camera.json").read_text() == "mine"


def test_edges_are_drawn_for_a_source(command, tmp_path):
    done = command("rgbd-calibrate", "edges", "simulated", "-o", tmp_path / "edges.png")
    assert done.returncode == 0, done.stderr
    assert 0 < (cv2.imread(str(tmp_path / "edges.png")) == (60, 40, 255)).all(axis=2).mean() < 0.1


def test_real_pairs_calibrate_to_under_a_third_of_a_pixel(command, real_data, tmp_path):
    folder, board = real_data / "chessboard", Chessboard(9, 6, 0.025)
    done = command("rgbd-calibrate", "fit", folder, "--chessboard", "9x6", "--square", "25mm", "-o", tmp_path)
    figures = [float(figure) for figure in re.findall(r"([\d.]+) px (?:RMS|mean)", done.stdout)]
    assert len(figures) == 2 and max(figures) < 0.3, done.stderr
    # Apart from what the command says: find the board anew in pictures rectified by the written file.
    pair = [cv2.imread(str(folder / f"{side}01.jpg"), cv2.IMREAD_GRAYSCALE) for side in ("left", "right")]
    left, right = map(
        board.find, Rectification(read_rig(tmp_path / "camera.json"), (640, 480)).rectify(*pair)
    )
    assert np.abs(left.points_px - board.numbered_like(right, left).points_px)[:, 1].mean() < 0.3


def test_no_output_joins_or_replaces_its_source(tmp_path):
    pictures, board = tmp_path / "pictures", Chessboard(6, 5, 0.03)
    pictures.mkdir()
    for index, pose in enumerate(POSES):
        cv2.imwrite(str(pictures / f"{index}.png"), picture(pose))
    (tmp_path / "link").symlink_to(pictures)
    with pytest.raises(InputError, match="read as part of `source`"):
        calibrate_camera(pictures, board, tmp_path / "link")
    with pytest.raises(InputError, match="`source`"):
        draw_depth_edges(pictures, tmp_path / "link/0.png")
    assert len(list(pictures.iterdir())) == len(POSES)

    (tmp_path / "camera.json").write_text('{"depth_units_per_meter": 5000}')
    assert "Views: 8 used" in str(calibrate_camera(str(pictures), board, tmp_path, overwrite=True))
    assert read_rig(tmp_path / "camera.json").depth_units_per_meter == 5000
