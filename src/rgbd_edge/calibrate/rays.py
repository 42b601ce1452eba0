"""Where each pixel of a lens looks."""

import cv2
import numpy as np

from rgbd_edge.calibrate.rig import Lens
from rgbd_edge.core.frame import rays


def pixel_rays(lens: Lens, size_px: tuple[int, int]) -> np.ndarray:
    """(H, W, 2) float32 x/z and y/z. NaN where the lens model has no inverse, as in a wide lens's corners."""
    width, height = size_px
    # Distortion is smooth, so it is inverted on a coarse grid that overhangs the image, and interpolated.
    step = max(4, width // 240)
    across, down = ((np.arange(-1, side // step + 2) + 0.5) * step - 0.5 for side in size_px)
    pixels = np.dstack(np.meshgrid(across, down))
    coarse = rays(lens.intrinsics, pixels.reshape(-1, 2)).reshape(pixels.shape).astype(np.float32)
    return cv2.resize(coarse, None, fx=step, fy=step)[step : step + height, step : step + width]
