from dataclasses import replace

import cv2
import numpy as np
import pytest

from rgbd_edge.calibrate.registration import Registration
from rgbd_edge.calibrate.rig import Rig
from rgbd_edge.capture.kinect.azure import azure_rig
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.frame import Intrinsics

VGA = (640, 480)
K = Intrinsics(600, 600, 320, 240, size_px=VGA)
BESIDE = Rig(K, K, translation_m=np.array([0.05, 0, 0]))


def post(wall_m=3.0):
    depth_m = np.full(VGA[::-1], wall_m, np.float32)
    depth_m[:, 300:320] = 1
    return depth_m


@pytest.mark.parametrize("detail_px", [None, (320, 320)])
def test_the_nearer_surface_wins_and_its_shadow_stays_empty(detail_px):
    row = Registration(BESIDE, VGA, VGA, detail_px).register(post())[240]
    assert np.flatnonzero(row == 1).tolist() == list(range(270, 290))
    assert not row[290:310].any() and (row[310:628] == 3).all() and (row[:270] == 3).all()


@pytest.mark.parametrize("color_px", [(800, 600), (1280, 960), (1920, 1440)])
def test_finer_color_has_no_cracks_and_no_blends(color_px):
    rig = replace(BESIDE, rotation=cv2.Rodrigues(np.array([0.01, 0, 0.0]))[0])
    out = cv2.resize(Registration(rig, VGA, color_px).register(post()), VGA, interpolation=cv2.INTER_NEAREST)
    assert np.abs(out[20:-20, 271:289] - 1).max() < 0.01
    assert np.abs(out[20:-20, 312:620] - 3).max() < 0.02


def test_unusable_values_are_missing_even_when_the_depth_camera_is_ahead():
    depth_m = np.resize(np.array([0, np.nan, np.inf, -1], np.float32), VGA[::-1])
    assert not Registration(Rig(K, K, translation_m=np.array([0, 0, -0.1])), VGA, VGA).register(depth_m).any()


@pytest.mark.parametrize(
    "lens",
    [
        replace(K.distorted(*lens), size_px=VGA)
        for lens in ([(-0.2, 0.05, 0.01, 0, 0)], [(0.1, 0, 0, 0), True])
    ],
)
@pytest.mark.parametrize("bent", ["first", "second"])
def test_a_spot_follows_opencvs_projection_through_either_lens(lens, bent):
    rig = replace(BESIDE, rotation=cv2.Rodrigues(np.array([0.02, -0.03, 0.05]))[0], **{bent: lens})
    point = np.array([0.6, 0.4, 1.5])
    in_depth = rig.rotation @ point + rig.translation_m

    def pixel(lens, point):
        project = cv2.fisheye.projectPoints if lens.model == "fisheye" else cv2.projectPoints
        distortion = np.array(lens.distortion or [0.0] * 4)
        return project(point[None, None], np.zeros(3), np.zeros(3), lens.matrix, distortion)[0].ravel()

    center = pixel(rig.second, in_depth).round().astype(int).tolist()
    depth_m = cv2.circle(np.zeros(VGA[::-1], np.float32), center, 8, in_depth[2], -1)
    out = Registration(rig, VGA, VGA).register(depth_m)
    assert np.argwhere(out).mean(axis=0)[::-1] == pytest.approx(pixel(rig.first, point), abs=0.8)
    assert np.median(out[out > 0]) == pytest.approx(1.5, abs=0.002)


@pytest.mark.parametrize(
    ("rig", "size_px", "message"),
    [
        (Rig(K), VGA, "one camera"),
        (BESIDE, (1280, 720), "aspect ratio"),
        (Rig(replace(K, size_px=None), K), (1280, 720), "They fit 640x480"),
        (Rig(K, K, np.diag([-1.0, 1, -1])), VGA, "share no view"),
    ],
)
def test_unusable_rigs_are_named(rig, size_px, message):
    with pytest.raises(InputError, match=message):
        Registration(rig, VGA, size_px)


def test_real_azure_depth_matches_the_sdk(real_data):
    import av

    folder = real_data / "recordings" / "azure-kinect"
    rig = azure_rig((folder / "calibration.json").read_bytes(), "NFOV_UNBINNED", "720P")
    with av.open(str(folder / "recording.mkv")) as file:
        depth_m = next(file.decode(video=1)).to_ndarray() / 1000
    ours_mm = 1000 * Registration(rig, (640, 576), (1280, 720)).register(depth_m)
    sdk_mm = cv2.imread(str(folder / "sdk_depth_in_color.png"), cv2.IMREAD_UNCHANGED)
    both = (sdk_mm > 0) & (ours_mm > 0)
    assert both.sum() >= 0.95 * (sdk_mm > 0).sum()
    assert np.median(np.abs(ours_mm - sdk_mm)[both]) < 2
