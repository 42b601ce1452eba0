import numpy as np
import pytest

from rgbd_edge.capture.stereo.matching import QUALITIES, StereoDepth
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.frame import Intrinsics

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


def test_a_wall_nearer_than_the_search_is_missing_and_not_far(stereo_wall):
    left = stereo_wall[0]
    depth_m = StereoDepth(*RIG, nearest_m=2)(left, np.roll(left, -60, axis=1))
    assert not depth_m[:, 80:-8].any()  # the right camera does not see the first 60 columns
