import cv2
import numpy as np
import pytest

from rgbd_edge.capture.depth_units import to_meters
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.images import read_stored_depth


def read_depth_m(path, units_per_meter):
    return to_meters(read_stored_depth(path), units_per_meter, path)


@pytest.fixture
def saved(tmp_path):
    def save(values, dtype, suffix=".png"):
        path, array = tmp_path / f"depth{suffix}", np.array([values], dtype)
        np.save(path, array) if suffix == ".npy" else cv2.imwrite(str(path), array)
        return path

    return save


@pytest.mark.parametrize(
    ("dtype", "suffix"), [("u2", ".png"), ("u2", ".tif"), (">u2", ".npy"), ("i4", ".npy")]
)
def test_sixteen_bits_stay_exact(saved, dtype, suffix):
    depth_m = read_depth_m(saved([0, 500, 1234, 1279, 4000, 65535], dtype, suffix), 1000)
    assert np.array_equal(depth_m, np.float32([[0, 0.5, 1.234, 1.279, 4, 0]]))


@pytest.mark.parametrize(("units", "meters"), [(1000, 5), (5000, 1), (4000, 1.25), (256, 19.53125)])
def test_scales(saved, units, meters):
    assert read_depth_m(saved([5000], "u2"), units) == meters


@pytest.mark.parametrize("units", [None, 1000])
@pytest.mark.parametrize(
    ("dtype", "suffix"), [("f4", ".tiff"), ("f4", ".pfm"), ("f2", ".npy"), ("f8", ".npy")]
)
def test_floats_are_meters_unless_a_unit_is_stated(saved, dtype, suffix, units):
    depth_m = read_depth_m(saved([1.5 * (units or 1), np.nan, np.inf, -np.inf, -1], dtype, suffix), units)
    assert depth_m.dtype == np.float32 and depth_m.tolist() == [[1.5, 0, 0, 0, 0]]


def test_colorized_depth_is_refused(saved):
    with pytest.raises(InputError, match=r"depth\.png.*colorized.*16-bit"):
        read_depth_m(saved([[0, 90, 255]], "u1"), 1000)


def test_eight_bits_need_a_scale_of_their_own(saved):
    path = saved([100], "u1")
    for units in (None, 1000):
        with pytest.raises(InputError, match=r"depth\.png is 8-bit"):
            read_depth_m(path, units)
    assert read_depth_m(path, 50) == 2
