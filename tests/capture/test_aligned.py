import cv2
import numpy as np
import pytest

from rgbd_edge import locate
from rgbd_edge.calibrate.rig import Lens, Rig
from rgbd_edge.capture.aligned import Aligner
from rgbd_edge.capture.source import SourceOptions
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.frame import Intrinsics

K = Intrinsics(150, 150, 80, 60)


def test_a_point_lands_where_the_frames_intrinsics_say():
    lens = Lens(K.distorted((-0.3, 0, 0, 0, 0)), (160, 120))
    point, still = np.array([[0.4, 0.3, 1.0]]), np.zeros(3)
    x, y = (
        cv2.projectPoints(point, still, still, lens.matrix, np.array(lens.intrinsics.distortion))[0]
        .ravel()
        .round()
    )
    color = cv2.circle(np.zeros((120, 160, 3), np.uint8), (int(x), int(y)), 2, (255, 255, 255), -1)
    frame = Aligner(Rig(lens), SourceOptions()).frame(color, 1 + (color[..., 0] > 0).astype("f4"), 0)
    assert frame.color is color
    np.testing.assert_allclose(locate(frame, [x - 1, y - 1, x + 2, y + 2]), point * 2, atol=0.01)


def test_depth_keeps_the_color_size_while_color_is_out():
    aligner = Aligner(Rig(Lens(K, (160, 120)), Lens(K, (160, 120))), SourceOptions())
    depth_m = np.ones((120, 160), np.float32)
    assert aligner.frame(None, depth_m, 0).size_px == (160, 120)
    assert aligner.frame(np.zeros((60, 80, 3), np.uint8), None, 1).intrinsics.fx == 75
    assert aligner.frame(None, depth_m, 2).size_px == (80, 60)


def test_differing_sizes_without_a_depth_camera_are_refused():
    with pytest.raises(InputError, match="aligned"):
        Aligner(Rig(Lens(K)), SourceOptions()).frame(np.zeros((120, 160, 3), "u1"), np.ones((60, 80)), 0)
