from dataclasses import replace

import cv2
import numpy as np
import pytest

from rgbd_edge.calibrate.rectification import Rectification
from rgbd_edge.calibrate.rig import Rig
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.frame import Intrinsics

SIZE = (320, 240)
PLAIN = Intrinsics(300, 300, 160, 120, size_px=SIZE)
RIGHTWARD = np.array([-0.1, 0, 0])
YS, XS = np.indices(SIZE[::-1])


def picture_of(point_m, lens):
    project = cv2.fisheye.projectPoints if lens.model == "fisheye" else cv2.projectPoints
    pose = np.zeros((3, 1)), np.zeros((3, 1))
    x, y = project(point_m.reshape(1, 1, 3), *pose, lens.matrix, np.array(lens.distortion, float))[0].ravel()
    return np.exp(-((XS - x) ** 2 + (YS - y) ** 2) / 8).astype(np.float32)


@pytest.mark.parametrize(
    ("model", "distortion"),
    [("pinhole", (-0.25, 0.08, 0.001, 0)), ("pinhole", (0, 0, 0, 0)), ("fisheye", (0.03, -0.01, 0, 0))],
)
@pytest.mark.parametrize("point_m", [(0.3, 0.2, 1.0), (-0.5, -0.3, 2.0)])
def test_a_point_lands_on_one_row_and_triangulates(model, distortion, point_m):
    left = replace(PLAIN.distorted(distortion, model == "fisheye"), size_px=SIZE)
    right = replace(Intrinsics(310, 308, 152, 124).distorted(distortion, model == "fisheye"), size_px=SIZE)
    rig = Rig(left, right, cv2.Rodrigues(np.array([0.02, -0.03, 0.01]))[0], np.array([-0.1, 0.003, 0.002]))
    point_m = np.array(point_m)
    view = Rectification(rig, SIZE)
    images = view.rectify(
        picture_of(point_m, left), picture_of(rig.rotation @ point_m + rig.translation_m, right)
    )
    (x, y), (right_x, right_y) = ([np.average(axis, weights=one) for axis in (XS, YS)] for one in images)
    assert y == pytest.approx(right_y, abs=0.1)
    camera = view.intrinsics
    ray = np.array([(x - camera.cx) / camera.fx, (y - camera.cy) / camera.fy, 1])
    found_m = ray * camera.fx * view.baseline_m / (x - right_x)
    assert view.rotation.T @ found_m == pytest.approx(point_m, rel=0.005)


def test_a_rectified_rig_is_left_alone_and_rescaled():
    view = Rectification(Rig(PLAIN, PLAIN, translation_m=RIGHTWARD), (160, 120))
    image = np.zeros((120, 160), np.uint8)
    assert view.rectify(image, image)[0] is image
    assert (view.intrinsics.fx, view.baseline_m) == (150, 0.1)
    with pytest.raises(InputError, match=r"160x100.*160x120"):
        view.rectify(image, image[:100])


@pytest.mark.parametrize(
    ("rig", "message"),
    [
        (Rig(PLAIN), "one camera"),
        (Rig(PLAIN, PLAIN, translation_m=-RIGHTWARD), "swapped"),
        (Rig(PLAIN, PLAIN, translation_m=np.array([0, -0.1, 0])), "not side by side"),
        (Rig(PLAIN, PLAIN), "not side by side"),
    ],
)
def test_unusable_rigs_are_named(rig, message):
    with pytest.raises(InputError, match=message):
        Rectification(rig, SIZE)
