"""What a color camera and a depth camera make of a perfect picture."""

import cv2
import numpy as np

from rgbd_edge.capture.simulation.chance import Rng, log_uniform, pick, smooth_noise, speckle
from rgbd_edge.capture.simulation.render import pixel_grid

LIGHTING = {"lit": (0.7, 1.2), "glare": (1.5, 2.6), "dim": (0.12, 0.45), "dark": (0.005, 0.08)}  # exposures
STRUCTURED_LIGHT, ACTIVE_STEREO, TIME_OF_FLIGHT = "structured light", "active stereo", "time of flight"


def sense_color(rng: Rng, image: np.ndarray, lighting: str, harsh: bool) -> np.ndarray:
    """Blur, sharpening, exposure, white balance and noise, from float RGB to bytes."""
    size = image.shape[1], image.shape[0]
    image = cv2.GaussianBlur(image, (5, 5), rng.uniform(0.45, 0.78) * max(1, size[0] / 320) ** 0.5)
    if rng.random() < (0.18 if harsh else 0.04):  # The camera turns.
        image = cv2.blur(image, (round(rng.uniform(2, 6) * size[0] / 320) | 1, 1))
    sharpen = pick(rng, (0, rng.uniform(0.2, 1)))
    if sharpen:
        image = cv2.addWeighted(image, 1 + sharpen, cv2.blur(image, (3, 3)), -sharpen, 0)
    level = max(sum(cv2.mean(image)[:3]) / 3, 20)
    exposure = ((130 if harsh else 160) / level) ** rng.uniform(0.4, 0.9)
    exposure = min(
        exposure, 2.2 if harsh else rng.uniform(1.1, 1.6)
    )  # Or a dark table burns out its objects.
    exposure *= log_uniform(rng, *LIGHTING[lighting])
    if lighting == "glare" or (harsh and rng.random() < 0.5):
        burnt = np.maximum(cv2.resize(image, (40, 30), interpolation=cv2.INTER_AREA) * exposure - 230, 0)
        image += cv2.resize(cv2.GaussianBlur(burnt, (0, 0), rng.uniform(0.8, 3)) * (0.6 / exposure), size)
    saturation = rng.uniform(0.55, 1.15)
    mix = saturation * np.eye(3) + (1 - saturation) * np.array([0.3, 0.55, 0.15])
    balance = np.exp(rng.normal(0, (0.05, 0.035, 0.07)) * (1.4 if harsh else 1))[:, None]
    haze = rng.uniform(-25 if harsh else -12, 16) * min(exposure, 1)
    image = cv2.transform(image, np.c_[mix * balance * exposure * (1 - haze / 180), np.full(3, haze)])
    grain = speckle(rng, size, size[0]) * log_uniform(rng, 0.6, 4)
    tint = speckle(rng, size, 110) * log_uniform(rng, 0.3, 2.5)
    return cv2.add(image, cv2.merge([grain + tint, grain, grain - tint]), dtype=cv2.CV_8U)


def sense_depth(
    rng: Rng, nearness: np.ndarray, echo: np.ndarray, sensor: str, reach_m: float, most_shift_px: float
) -> np.ndarray:
    """Meters as `sensor` reports them, with 0 in holes.

    `echo` is how well infrared returns, from 0 to 1. The shift against color is for a width of 640 pixels.
    """
    height, width = nearness.shape
    size, px = (width, height), width / 640
    patchy = speckle(rng, size, 60) + 0.6 * speckle(rng, size, 200)
    valid = (nearness * reach_m > 1 + 0.03 * patchy) & (nearness * rng.uniform(0.15, 0.5) < 1)
    valid &= patchy + speckle(rng, size, 14) < rng.uniform(2.8, 6) - 7 * (1 - echo) ** 2
    if sensor == TIME_OF_FLIGHT:
        near, valid = _time_of_flight(rng, nearness, valid)
    else:
        near, valid = _triangulation(rng, nearness, valid, patchy, sensor == ACTIVE_STEREO)
    depth = np.rint(1000 / np.maximum(near, 0.1)) * np.float32(0.001) * valid

    most_ragged_px, grains = {STRUCTURED_LIGHT: (1.6, 170), ACTIVE_STEREO: (2.2, 70)}.get(sensor, (0.6, 300))
    shift, ragged = (
        (rng.triangular(-1, 0, 1, 2) * most_shift_px * px).tolist(),
        rng.uniform(0.5, most_ragged_px) * px,
    )
    columns, rows = (
        speckle(rng, size, grains) * ragged + (place + offset)
        for place, offset in zip(pixel_grid(size), shift, strict=True)
    )
    depth = cv2.remap(depth, columns, rows, cv2.INTER_NEAREST, None, cv2.BORDER_REPLICATE)
    if rng.random() < 0.6:
        left, right, top, bottom = (rng.uniform(0, (45, 60, 45, 25)) * (rng.random(4) < 0.7) * px).astype(int)
        depth[:, :left] = depth[:, width - right :] = depth[:top] = depth[height - bottom :] = 0
    return depth


def _steepness(nearness: np.ndarray) -> np.ndarray:
    """High at edges, and on surfaces at a grazing angle."""
    return cv2.morphologyEx(nearness, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) / (nearness + 1e-3)


def _shadow(disparity_px: np.ndarray, from_right: bool) -> np.ndarray:
    """Pixels that a nearer surface hides from a second viewpoint to one side."""
    seen_at = np.arange(disparity_px.shape[1], dtype=np.float32) + (
        disparity_px[:, ::-1] if from_right else disparity_px
    )
    hidden = seen_at < np.maximum.accumulate(seen_at, 1) - 0.3
    return hidden[:, ::-1] if from_right else hidden


def _triangulation(
    rng: Rng, near: np.ndarray, valid: np.ndarray, patchy: np.ndarray, stereo: bool
) -> tuple[np.ndarray, np.ndarray]:
    size, px = (near.shape[1], near.shape[0]), near.shape[1] / 640
    if rng.random() < 0.5:  # Block matching loses what is thin,
        near = cv2.medianBlur(near, pick(rng, (3, 3, 5)))
    if rng.random() < min(1, 0.8 * px):  # and fattens what is in front.
        side = max(2, round(3 * px)) | 1
        near = cv2.dilate(near, cv2.getStructuringElement(cv2.MORPH_CROSS, (side, side)))
    baseline_px = rng.uniform(10, 45) * px
    valid = valid & ~_shadow(near * baseline_px, rng.random() < 0.65)
    if rng.random() < 0.3:
        valid &= ~_shadow(near * (baseline_px * 0.3), False)
    valid &= (_steepness(near) < rng.uniform(0.015, 0.04) / px**0.5) | (patchy < rng.uniform(0, 2))
    if stereo:
        side = max(1, round(rng.uniform(2, 9) * px)) | 1
        waves = smooth_noise(rng, (40, 30), size) + speckle(rng, size, 110)
        return cv2.blur(near, (side, side)) + waves * log_uniform(rng, 0.001, 0.006), valid
    step = rng.uniform(0.002, 0.0035)
    return np.rint(near / step + speckle(rng, size, 220) * rng.uniform(0.2, 0.7)) * step, valid


def _time_of_flight(rng: Rng, near: np.ndarray, valid: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    size, px = (near.shape[1], near.shape[0]), near.shape[1] / 640
    grain = speckle(rng, size, size[0])
    valid = valid & ~_shadow(near * (rng.uniform(5, 30) * px), rng.random() < 0.5)
    # A pixel on an edge mixes both surfaces. Some cameras drop it, and the others let it fly between them.
    edge = _steepness(near) > 0.05 / px**0.5
    near = np.where(edge & (grain > 0), cv2.blur(near, (3, 3)), near)
    valid &= ~edge | (grain > rng.uniform(-2, 2))
    if rng.random() < 0.4:  # The lamp lights less than the color camera sees.
        columns, rows = pixel_grid(size)
        corner = np.abs(columns / size[0] - 0.5) + 0.5 * np.abs(rows / size[1] - 0.5)
        valid &= corner < rng.uniform(0.55, 0.75)
    # Light that bounces twice makes corners read too far.
    bounced = np.clip(cv2.GaussianBlur(near, (0, 0), 8 * px) / (near + 1e-3) - 1, 0, 0.02) * rng.random()
    return near * (1 - bounced + grain * log_uniform(rng, 0.0007, 0.004)), valid


def fill_in(rng: Rng, depth_m: np.ndarray, color: np.ndarray) -> np.ndarray:
    """As hole filling, smoothing along the color image and coarse storage leave depth."""
    known = (depth_m > 0).astype(np.float32)
    filled = _spread(depth_m, known)
    side = max(1, round(pick(rng, (3, 3, 5, 7)) * depth_m.shape[1] / 320)) | 1

    def mean(image: np.ndarray) -> np.ndarray:
        return cv2.blur(image, (side, side))

    # The guided filter of He et al. (2010).
    guide = cv2.cvtColor(color, cv2.COLOR_RGB2GRAY).astype(np.float32)
    mean_guide, mean_depth = mean(guide), mean(filled)
    slope = (mean(guide * filled) - mean_guide * mean_depth) / (mean(guide * guide) - mean_guide**2 + 60)
    smooth = mean(slope) * guide + mean(mean_depth - slope * mean_guide)
    filled = smooth + (filled - smooth) * known * rng.uniform(0.2, 1)
    if rng.random() < 0.6:
        filled = cv2.medianBlur(filled, pick(rng, (3, 5)))
    step_mm = pick(rng, (1, int(rng.integers(10, 50)), 40))
    return np.maximum(np.rint(filled * (1000 / step_mm)), 0) * step_mm * np.float32(0.001)


def _spread(weighted: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Fills the gaps of an image from ever coarser copies of it."""
    if max(weights.shape) <= 2:
        return np.full_like(weighted, weighted.sum() / (weights.sum() + 1e-9))
    coarse = cv2.pyrUp(_spread(cv2.pyrDown(weighted), cv2.pyrDown(weights)), dstsize=weights.shape[::-1])
    trust = np.minimum(4 * weights, 1)
    return weighted / (weights + 1e-9) * trust + coarse * (1 - trust)
