import numpy as np
import pytest

from rgbd_edge.calibrate.boards import Chessboard
from rgbd_edge.calibrate.rectification import Rectification
from rgbd_edge.capture.calibration import calibrate_camera
from rgbd_edge.capture.stereo.matching import QUALITIES, StereoDepth, to_gray
from rgbd_edge.capture.stereo.pairs import Pairs
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.frame import Frame, Intrinsics
from rgbd_edge.runtime.locate import locate

RIG = Intrinsics(600, 600, 160, 48), 0.1, (320, 96)


@pytest.mark.parametrize("quality", QUALITIES)
def test_a_wall_is_at_its_distance_and_nothing_lies_between_it_and_the_holes(stereo_wall, quality):
    depth_m = StereoDepth(*RIG, quality, nearest_m=2)(*stereo_wall)
    assert (depth_m.shape, depth_m.dtype) == ((96, 320), np.float32)
    assert not depth_m[:, :20].any() and depth_m[:, 70:-4].all()
    assert depth_m[depth_m > 0] == pytest.approx(3, rel=0.05)
    assert np.median(depth_m[depth_m > 0]) == pytest.approx(3, rel=0.005)


def test_the_nearest_distance_asked_for_is_measured(stereo_wall):
    left = stereo_wall[0]
    match = StereoDepth(*RIG, nearest_m=0.4)
    assert 0.35 < match.nearest_m <= 0.4
    assert np.median(match(left, np.roll(left, -150, axis=1))[:, 200:]) == pytest.approx(0.4, rel=0.005)


def test_blank_or_endlessly_far_scenes_have_no_depth(stereo_wall):
    for image in (np.full((96, 320), 90, np.uint8), stereo_wall[0]):
        assert not StereoDepth(*RIG)(image, image).any()


@pytest.mark.parametrize(
    ("settings", "message"),
    [(("ultra",), "fast, default, best"), (("best", 0), "above 0"), (("best", 0.01), "0.26 or more")],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(InputError, match=message):
        StereoDepth(*RIG, *settings)


def test_a_repeated_pattern_nearer_than_the_search_is_missing_and_not_far(real_data, tmp_path):
    folder, board = real_data / "chessboard", Chessboard(9, 6, 0.025)
    view = Rectification(calibrate_camera(folder, board, tmp_path).rig, (640, 480))
    match, distances_m = StereoDepth(view.intrinsics, view.baseline_m, (640, 480)), []
    for _, _, *pair in Pairs(str(folder), {}):
        left, right = view.rectify(*pair)
        if corners := board.find(to_gray(left)):
            box = [*corners.points_px.min(axis=0), *corners.points_px.max(axis=0)]
            distances_m.append(locate(Frame(left, match(left, right), view.intrinsics), [box])[0, 2])
    assert (
        len(distances_m) > 10 and not (np.array(distances_m) > 0.45).any()
    )  # the board is at 0.27 to 0.40 m


def test_a_burnt_out_patch_has_no_depth(stereo_wall):
    left, right = (image.copy() for image in stereo_wall)
    left[30:70, 150:220] = right[30:70, 130:200] = 255
    depth_m = StereoDepth(*RIG, nearest_m=2)(left, right)
    assert not depth_m[34:66, 154:216].any() and depth_m[:20, 100:300].all()


def test_a_wall_nearer_than_the_search_is_missing_and_not_far(stereo_wall):
    left = stereo_wall[0]
    depth_m = StereoDepth(*RIG, nearest_m=2)(left, np.roll(left, -60, axis=1))
    assert not depth_m[:, 80:-8].any()  # the right camera does not see the first 60 columns
