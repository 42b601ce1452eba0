"""How far a COCO detector puts scikit-image's motorcycle, through the stereo source, against the truth.

    python benchmarks/motorcycle.py detr.onnx

Needs scikit-image. The pair is from Middlebury 2014 (Scharstein et al.).
"""

import argparse
import json
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image
from skimage.data import stereo_motorcycle

from rgbd_edge import Detector, Frame, locate, open_source

# The calibration that scikit-image documents for the pair.
LEFT = {"width": 741, "height": 500, "fx": 994.978, "fy": 994.978, "cx": 311.193, "cy": 254.877}
CX_OFFSET_PX = 31.086
BASELINE_M = 0.193001


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("model")
    detector = Detector(parser.parse_args().model, threshold=0.9)
    left, right, disparity_px = stereo_motorcycle()
    pose = {"rotation": np.eye(3).tolist(), "translation_m": [-BASELINE_M, 0, 0]}
    rig = LEFT | {"second": LEFT | {"cx": LEFT["cx"] + CX_OFFSET_PX} | pose}
    with TemporaryDirectory() as folder:
        Path(folder, "camera.json").write_text(json.dumps(rig))
        Image.fromarray(left).save(Path(folder, "left01.png"))
        Image.fromarray(right).save(Path(folder, "right01.png"))
        with open_source(folder) as source:
            frame = next(iter(source))
    found = detector(frame)
    true_depth_m = (LEFT["fx"] * BASELINE_M / (disparity_px + CX_OFFSET_PX)).astype(np.float32)
    truths = locate(Frame(left, true_depth_m, frame.intrinsics), found.boxes)
    for index, label in enumerate(found.labels):
        print(
            f"{label}: score {found.scores[index]:.2f}, {found.positions[index, 2]:.2f} m; "
            f"{truths[index, 2]:.2f} m by the true disparity"
        )


if __name__ == "__main__":
    main()
