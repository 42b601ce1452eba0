import numpy as np
import pytest

from rgbd_edge import Frame, Intrinsics
from rgbd_edge.core.errors import InputError

COLOR, DEPTH = np.zeros((4, 6, 3), np.uint8), np.ones((4, 6))


@pytest.mark.parametrize(
    ("color", "depth", "message"),
    [
        (None, None, "color, depth or both"),
        (COLOR / 255, None, "uint8 RGB"),
        (COLOR[..., 0], None, "uint8 RGB"),
        (COLOR, DEPTH.astype(np.uint16), "units per meter"),
        (COLOR, DEPTH[..., None], "shape"),
        (COLOR, DEPTH[:2], "6x4 but depth is 6x2"),
    ],
)
def test_unusable_images_are_refused(color, depth, message):
    with pytest.raises(InputError, match=message):
        Frame(color, depth)


def test_one_sensor_is_enough_and_depth_becomes_float32():
    assert Frame(color=COLOR).size_px == Frame(depth=DEPTH).size_px == (6, 4)
    assert Frame(depth=DEPTH).depth.dtype == np.float32


@pytest.mark.parametrize("values", [(0, 0, 0, 0), (600, -1, 0, 0), (600, 600, np.nan, 0)])
def test_impossible_cameras_are_refused(values):
    with pytest.raises(InputError, match="not a camera"):
        Intrinsics(*values)


def test_scaling_keeps_the_image_center():
    assert Intrinsics(600, 600, 319.5, 239.5).scaled(0.5, 0.25) == Intrinsics(300, 150, 159.5, 59.5)
