"""What a color camera and a depth camera make of a perfect picture."""

import cv2
import numpy as np

from rgbd_edge.capture.simulation.chance import Rng, log_uniform, pick, smooth_noise
from rgbd_edge.capture.simulation.light import HEADROOM
from rgbd_edge.capture.simulation.patterns import white_noise

MAX_RANGE_M = 8.0


def _speckle(rng: Rng, size_px: tuple[int, int], across: int) -> np.ndarray:
    """Noise of about unit spread with `across` grains from side to side."""
    bank = white_noise()
    columns = min(across, 400)
    rows = min(max(1, columns * size_px[1] // size_px[0]), 400)
    x, y = rng.integers(0, len(bank) - 400, 2)
    return cv2.resize(bank[y : y + rows, x : x + columns], size_px)


def sense_color(rng: Rng, color: np.ndarray, gain: np.ndarray) -> np.ndarray:
    """Applies the light's `gain`, then exposure, white balance, blur, sharpening and noise."""
    size = color.shape[1], color.shape[0]
    image = cv2.multiply(color, cv2.merge([gain] * 3), dtype=cv2.CV_32F)
    image = cv2.GaussianBlur(image, (5, 5), rng.uniform(0.55, 0.9) * max(1, size[0] / 320) ** 0.5)
    sharpen = pick(rng, (0, rng.uniform(0.2, 1)))
    if sharpen:
        image = cv2.addWeighted(image, 1 + sharpen, cv2.blur(image, (3, 3)), -sharpen, 0)
    level = sum(cv2.mean(image)[:3]) / 3 * HEADROOM
    exposure = HEADROOM * (160 / max(level, 20)) ** rng.uniform(0.3, 0.8) * log_uniform(rng, 0.7, 1.2)
    exposure = min(exposure, HEADROOM * rng.uniform(1.1, 1.6))  # Or a dark table burns out its objects.
    saturation = rng.uniform(0.55, 1.1)
    mix = saturation * np.eye(3) + (1 - saturation) * np.array([0.3, 0.55, 0.15])
    balance = np.exp(rng.normal(0, (0.05, 0.025, 0.07)))[:, None]
    haze = rng.uniform(-12, 16)
    image = cv2.transform(image, np.c_[mix * balance * exposure * (1 - haze / 180), np.full(3, haze)])
    grain = _speckle(rng, size, size[0]) * log_uniform(rng, 0.6, 4)
    tint = _speckle(rng, size, 110) * log_uniform(rng, 0.3, 2.5)
    return cv2.add(image, cv2.merge([grain + tint, grain, grain - tint]), dtype=cv2.CV_8U)


def _projector_shadow(disparity_px: np.ndarray, from_right: bool) -> np.ndarray:
    """Pixels that a nearer surface hides from a second viewpoint to one side."""
    seen_at = np.arange(disparity_px.shape[1], dtype=np.float32) + (
        disparity_px[:, ::-1] if from_right else disparity_px
    )
    hidden = seen_at < np.maximum.accumulate(seen_at, 1) - 0.3
    return hidden[:, ::-1] if from_right else hidden


def sense_depth(rng: Rng, nearness: np.ndarray, color: np.ndarray, keep: np.ndarray | None) -> np.ndarray:
    """Meters as a structured-light or a stereo camera reports them, zero outside `keep` and in holes."""
    height, width = nearness.shape
    size, px = (width, height), width / 640
    stereo = rng.random() < 0.3
    near, valid = nearness, nearness > 1 / MAX_RANGE_M
    if keep is not None:
        valid &= keep
    if rng.random() < min(1, 1.3 * px):  # Block matching fattens what is in front.
        side = max(2, round(3 * px)) | 1
        near = cv2.dilate(near, cv2.getStructuringElement(cv2.MORPH_CROSS, (side, side)))
    baseline_px = rng.uniform(10, 45) * px
    valid &= ~_projector_shadow(near * baseline_px, rng.random() < 0.65)
    if rng.random() < 0.3:
        valid &= ~_projector_shadow(near * (baseline_px * 0.3), False)

    # Edges and surfaces at a grazing angle both show as a steep slope.
    slope = cv2.morphologyEx(near, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) / (near + 1e-3)
    patchy = _speckle(rng, size, 60) + 0.6 * _speckle(rng, size, 200)
    valid &= (slope < rng.uniform(0.015, 0.04) / px**0.5) | (patchy < rng.uniform(0, 2))
    if rng.random() < 0.6:
        gray = cv2.cvtColor(color, cv2.COLOR_RGB2GRAY)
        weak = (gray < rng.uniform(10, 35)) | (gray > rng.uniform(200, 250))
        valid &= patchy + _speckle(rng, size, 14) < np.float32(rng.uniform(2.8, 4.5)) - weak * np.float32(2)

    if stereo:
        side = max(1, round(rng.uniform(2, 9) * px)) | 1
        near = cv2.blur(near, (side, side))
        waves = smooth_noise(rng, (40, 30), size) + _speckle(rng, size, 110)
        near = near + waves * log_uniform(rng, 0.001, 0.005)
    else:
        step = rng.uniform(0.002, 0.0035)
        near = np.rint(near / step + _speckle(rng, size, 220) * rng.uniform(0.2, 0.7)) * step
    depth = np.rint(1000 / np.maximum(near, 0.1)) * np.float32(0.001) * valid

    shift, ragged = rng.uniform(-2.8, 2.8, 2) * px, rng.uniform(0.5, 2.2 if stereo else 1.5) * px
    grains = 70 if stereo else 170
    columns = _speckle(rng, size, grains) * ragged + (np.arange(width) + shift[0]).astype(np.float32)
    rows = _speckle(rng, size, grains) * ragged + (np.arange(height) + shift[1]).astype(np.float32)[:, None]
    depth = cv2.remap(depth, columns, rows, cv2.INTER_NEAREST, None, cv2.BORDER_REPLICATE)
    if rng.random() < 0.6:
        left, right, top, bottom = (rng.uniform(0, (45, 60, 45, 12)) * (rng.random(4) < 0.7) * px).astype(int)
        depth[:, :left] = depth[:, width - right :] = depth[:top] = depth[height - bottom :] = 0
    return depth
