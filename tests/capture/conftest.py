import json

import cv2
import numpy as np
import pytest
from fake_kinects import azure_kinect, fakenect, kinect_v2  # noqa: F401
from software_realsense import realsense, realsense_recording  # noqa: F401


@pytest.fixture
def recording(tmp_path):
    """Write a folder of 8x6 red frames at 1.5 m, given the stems of each sensor."""

    def write(color=("a",), depth=("a",), stored=None, **camera):
        stored = np.full((6, 8), 1500, np.uint16) if stored is None else stored
        red_bgr = np.full((6, 8, 3), (0, 0, 255), np.uint8)
        for sensor, stems, image in (("color", color, red_bgr), ("depth", depth, stored)):
            for stem in stems:
                (tmp_path / sensor).mkdir(exist_ok=True)
                suffix = ".tiff" if image.dtype.kind == "f" else ".png"
                assert cv2.imwrite(str(tmp_path / sensor / f"{stem}{suffix}"), image)
        pinhole = {"width": 8, "height": 6, "fx": 10, "fy": 10, "cx": 3.5, "cy": 2.5}
        (tmp_path / "camera.json").write_text(
            json.dumps({**pinhole, "depth_units_per_meter": 1000, **camera})
        )
        return tmp_path

    return write


@pytest.fixture
def stereo_wall():
    """A 320x96 pair of a speckled wall at a disparity of 20 px: 3 m, with fx 600 and a baseline of 0.1 m."""
    wall = cv2.GaussianBlur(np.random.default_rng(0).integers(0, 256, (96, 340, 3), np.uint8), (0, 0), 1)
    wall = cv2.normalize(wall, None, 0, 255, cv2.NORM_MINMAX)
    return wall[:, :320].copy(), wall[:, 20:].copy()


@pytest.fixture
def stereo_folder(tmp_path, stereo_wall):
    """Four such pairs in left/ and right/, with their camera.json."""
    from rgbd_edge.calibrate.rig import Rig
    from rgbd_edge.calibrate.rig_files import write_rig
    from rgbd_edge.core.frame import Intrinsics

    for side, image in zip(("left", "right"), stereo_wall, strict=True):
        (tmp_path / side).mkdir()
        for stem in "abcd":
            cv2.imwrite(str(tmp_path / side / f"{stem}.png"), image[..., ::-1])
    lens = Intrinsics(600, 600, 160, 48, size_px=(320, 96))
    write_rig(Rig(lens, lens, np.eye(3), np.array([-0.1, 0, 0])), tmp_path / "camera.json")
    return tmp_path
