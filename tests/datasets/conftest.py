import json

import cv2
import numpy as np
import pytest


@pytest.fixture
def write_kitti():
    """Frames of a wall at 10 m, each with a car, a pedestrian and a DontCare region."""

    def write(folder, count=2):
        left = np.random.default_rng(0).integers(0, 255, (48, 96, 3), np.uint8)
        rows = {"Pedestrian": "30 5 40 30", "Car": "1 2 20 22", "DontCare": "60 5 90 40"}
        labels = "".join(f"{name} 0 0 0 {box} 1 1 1 0 0 10 0\n" for name, box in rows.items())
        shifts = enumerate((0, -40, 0, -50))
        calibration = "".join(f"P{n}: 100 0 48 {shift} 0 100 24 0 0 0 1 0\n" for n, shift in shifts)
        for name in ("image_2", "image_3", "label_2", "calib"):
            (folder / name).mkdir(parents=True)
        for index in range(count):
            cv2.imwrite(str(folder / f"image_2/{index:06}.png"), left)
            cv2.imwrite(str(folder / f"image_3/{index:06}.png"), np.roll(left, -5, axis=1))
            (folder / f"label_2/{index:06}.txt").write_text(labels)
            (folder / f"calib/{index:06}.txt").write_text(calibration)
        return folder

    return write


@pytest.fixture
def write_bop_scene():
    """Two frames, each with a hidden, a visible and a barely visible object."""

    def write(folder, mm_per_unit=1.0, object_id=5):
        images = {"rgb": np.zeros((30, 40, 3), np.uint8), "depth": np.full((30, 40), 5000, np.uint16)}
        for name, image in images.items():
            (folder / name).mkdir(parents=True)
            for index in range(2):
                cv2.imwrite(str(folder / f"{name}/{index:06}.png"), image)
        shown = ([-1] * 4, 0), ([1, 2, 10, 20], 0.8), ([5, 5, 2, 2], 0.05)
        entries = {
            "camera": lambda n: {"cam_K": [50 + n, 0, 20, 0, 50, 15, 0, 0, 1], "depth_scale": mm_per_unit},
            "gt": lambda n: [{"obj_id": one} for one in (2, object_id, 2)],
            "gt_info": lambda n: [{"bbox_visib": box, "visib_fract": share} for box, share in shown],
        }
        for name, entry in entries.items():
            (folder / f"scene_{name}.json").write_text(json.dumps({n: entry(n) for n in range(2)}))
        return folder

    return write
