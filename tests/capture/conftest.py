import json

import cv2
import numpy as np
import pytest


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
