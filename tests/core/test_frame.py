import numpy as np
import pytest

from rgbd_edge import Frame, Intrinsics
from rgbd_edge.core.errors import InputError

COLOR, DEPTH = np.zeros((4, 6, 3), np.uint8), np.ones((4, 6))


@pytest.mark.parametrize(
    ("color", "depth", "message"),
    [
        (None, None, "color, depth or both"),
        (None, [[1.0]], "NumPy array"),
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


def framed(size_px, *values, **lens):
    return Frame(np.zeros((*size_px[::-1], 3), np.uint8), intrinsics=Intrinsics(*values, **lens))


@pytest.mark.parametrize(
    ("size_px", "values", "message"),
    [
        ((640, 480), (1.93, 1.93, 320, 240), "not in millimeters"),
        ((640, 480), (35, 35, 320, 240), "not in millimeters"),
        ((640, 480), (0.94, 1.25, 0.5, 0.5), "share of the image"),
        ((640, 480), (600, 600, 0.5, 0.5), "center in pixels"),
        ((640, 480), (600, 600, 3200, 2400), "center in pixels"),
        ((640, 480), (600, 6000, 320, 240), "too far apart"),
        ((640, 480), (915, 915, 645, 355), "fit 1280x720"),
        ((640, 480), (425, 425, 424, 240), "fit 848x480"),
        ((640, 480), (600, 600, 240, 320), "fit 480x640"),
        ((320, 240), (517, 516, 318.6, 255.3), "fit 640x480"),
        ((1280, 720), (600, 600, 320, 240), "fit 640x480"),
        ((160, 120), (75, 75, 40, 30), "fit 80x60"),
    ],
)
def test_intrinsics_that_cannot_belong_to_the_image_are_refused(size_px, values, message):
    with pytest.raises(InputError, match=message):
        framed(size_px, *values)


@pytest.mark.parametrize(
    ("size_px", "values"),
    [
        ((640, 480), (20_000, 20_000, 300, 260)),  # a long lens
        ((848, 800), (285, 285, 420, 400)),  # a fisheye
        ((1242, 375), (721, 721, 609, 172)),
        ((416, 416), (241, 800, 204, 191)),  # the same, resized to a square
        ((480, 360), (525, 525, 160, 120)),  # crops
        ((640, 240), (525, 525, 320, 0)),
        ((200, 200), (525, 525, -100, 140)),
    ],
)
def test_real_lenses_and_crops_pass(size_px, values):
    assert framed(size_px, *values).size_px == size_px


def test_a_crop_that_looks_like_another_mode_passes_once_it_is_stated():
    camera = Intrinsics(525, 525, 320, 240).cropped(0, 0, (320, 240))
    assert Frame(np.zeros((240, 320, 3), np.uint8), intrinsics=camera).intrinsics.cx == 320


@pytest.mark.parametrize("nearest", [150.0, 412.37])
def test_floating_millimeters_are_an_error_about_units(nearest):
    depth = np.full((480, 640), nearest, np.float32)
    depth[:100], depth[300:], depth[:5] = 3000, np.nan, 80 if nearest == 150 else nearest
    with pytest.raises(InputError, match="units millimeters"):
        Frame(depth=depth)


def test_a_camera_matrix_is_not_intrinsics():
    with pytest.raises(InputError, match=r"Intrinsics\(fx"):
        Frame(COLOR, intrinsics=np.eye(3))


def test_far_outdoor_depth_is_meters():
    street, aerial, dark = np.full((375, 1242), 386.1), np.full((480, 640), 130.4), np.zeros((480, 640))
    street[350:], dark[:20, :20] = 7.5, 386.1
    assert all(Frame(depth=depth).depth.max() > 100 for depth in (street, aerial, dark))


@pytest.mark.parametrize("lens", [((), False), ((-0.2, 0.05, 0.01, 0, 0), False), ((0.1, 0, 0, 0), True)])
def test_projecting_undoes_rays(lens):
    camera, pixels = Intrinsics(600, 600, 320, 240).distorted(*lens), np.array([[20.0, 400], [500, 90]])
    assert camera.project(np.insert(camera.rays(pixels), 2, 1, axis=1) * 3) == pytest.approx(pixels, abs=0.01)
    assert np.isnan(camera.project(np.array([[0, 0, -1.0]]))).all()
