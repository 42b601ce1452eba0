"""Skin, hair and garments, painted on the body's four charts."""

from dataclasses import dataclass

import cv2
import numpy as np

from rgbd_edge.capture.simulation import patterns
from rgbd_edge.capture.simulation.chance import Rng, pick, smooth_noise
from rgbd_edge.capture.simulation.materials import (
    Color,
    Material,
    busy,
    dark_color,
    fabric,
    hsv,
    muted_color,
    pale_color,
)
from rgbd_edge.capture.simulation.people.skeleton import ARM, CHART_ROWS, HEAD, LEG, TRUNK

SKIN, HAIR, TOP, BOTTOM, SHOES, SHIRT = range(6)
_SIZE_PX = (128, CHART_ROWS[-1])
_AROUND = np.abs(np.linspace(-1, 1, _SIZE_PX[0]))  # 0 at the front and 1 at the back
_EYES, _MOUTH = 0.47, 0.74  # how far down the head's chart


@dataclass(frozen=True, eq=False)
class Outfit:
    """`layers` says what covers each pixel of the material's picture, and indexes `stuffs`."""

    material: Material
    layers: np.ndarray
    stuffs: tuple[Material, ...]


def _chart(image: np.ndarray, chart: int) -> tuple[np.ndarray, np.ndarray]:
    """Its rows of the image, and how far down it each of them is."""
    rows = image[CHART_ROWS[chart] : CHART_ROWS[chart + 1]]
    return rows, np.linspace(0, 1, len(rows))[:, None] + 0 * _AROUND


def _skin_color(rng: Rng) -> Color:
    dark = rng.random() ** 1.6
    return hsv(rng.normal(0.045, 0.013), rng.uniform(0.25, 0.42) + 0.17 * dark, 0.88 - 0.62 * dark)


def _hair_color(rng: Rng) -> Color:
    brown = hsv(rng.normal(0.06, 0.02), rng.uniform(0.2, 0.6), rng.uniform(0.05, 0.3))
    fair = hsv(rng.normal(0.09, 0.02), rng.uniform(0.05, 0.55), rng.uniform(0.35, 0.8))
    return pick(rng, (brown, brown, brown, brown, brown, fair, fair, muted_color(rng)))


def _cut(rng: Rng, long_hair: bool) -> np.ndarray:
    layers = np.full(_SIZE_PX[::-1], SKIN, np.uint8)
    head, down = _chart(layers, HEAD)
    head[down > rng.uniform(0.95, 1.15) - 0.15 * _AROUND] = TOP
    brow, temple = rng.uniform(0.13, 0.34), rng.uniform(0.22, 0.36)
    ear, nape = (rng.uniform(0.7, 1), 1) if long_hair else rng.uniform((0.38, 0.62), (0.52, 0.8))
    if long_hair or rng.random() > 0.06:
        head[
            down < np.interp(_AROUND, (0, temple, temple + 0.12, 0.55, 0.75), (brow, brow, ear, ear, nape))
        ] = HAIR

    trunk, down = _chart(layers, TRUNK)
    hem = rng.uniform(0.68, 1.02)
    trunk[:] = np.where(down < hem, TOP, BOTTOM)
    if rng.random() < 0.25:  # an open jacket
        trunk[(rng.uniform(0.04, 0.2) > _AROUND) & (down < hem)] = SHIRT
    trunk[down < rng.uniform(0.03, 0.24) * (1 - (_AROUND / 0.3) ** 2)] = SKIN
    arm, down = _chart(layers, ARM)
    arm[down < pick(rng, (0.75, 0.75, 0.72, 0.7, 0.5, 0.27, 0.22, 0.18, 0))] = TOP
    leg, down = _chart(layers, LEG)
    leg[down < pick(rng, (1, 1, 1, 1, 1, 1, 0.7, rng.uniform(0.2, 0.45)))] = BOTTOM
    leg[down < (hem - 0.82) * 0.6] = TOP
    leg[down > pick(rng, (0.9, 0.9, 0.92, 0.7))] = SHOES
    return layers


def _draw_face(rng: Rng, art: np.ndarray, hair: Color, male: bool) -> None:
    head, down = _chart(art, HEAD)

    def tint(where: np.ndarray, color: Color | np.ndarray, share: float) -> None:
        head[where] += (np.array(color, np.float32) - head[where]) * share

    def oval(around: float, level: float, width: float, height: float) -> np.ndarray:
        return ((_AROUND - around) / width) ** 2 + ((down - level) / height) ** 2 < 1

    if male and rng.random() < 0.3:
        tint((down > 0.66 - 0.3 * _AROUND) & (down < 0.9) & (_AROUND < 0.42), hair, rng.uniform(0.3, 0.9))
    tint(oval(0.12, _EYES - 0.01, 0.1, 0.06), (30, 15, 15), rng.uniform(0.1, 0.35))
    tint(oval(0.12, _EYES, 0.05, 0.022), (25, 20, 20), rng.uniform(0.4, 0.9))
    tint(oval(0.13, _EYES - 0.07, 0.09, 0.016), hair, rng.uniform(0.3, 0.9))
    tint(oval(0, _MOUTH - 0.095, 0.055, 0.018), (50, 20, 20), 0.4)
    tint(oval(0, _MOUTH, 0.09, 0.025), (120, 45, 50), rng.uniform(0.3, 0.8))
    tint(oval(0, 0.95, 0.45, 0.07), (30, 15, 15), rng.uniform(0.1, 0.4))
    if rng.random() < 0.2:  # glasses
        tint(oval(0.12, _EYES, 0.11, 0.05) | oval(0.3, _EYES - 0.02, 0.2, 0.015), (20, 20, 25), rng.random())


def draw_outfit(rng: Rng, male: bool, long_hair: bool, color: Color | None = None) -> Outfit:
    """With a `color`, the clothes all have it."""
    seed = int(rng.integers(2**31))
    denim = hsv(rng.normal(0.61, 0.02), rng.uniform(0.25, 0.6), rng.uniform(0.15, 0.6))
    stuffs = (
        Material(_skin_color(rng), seed),
        Material(_hair_color(rng), seed, 0.15, style=patterns.FOLDS, contrast=0.25, tile_m=0.15),
        fabric(rng, color),
        fabric(rng, color or pick(rng, (denim, denim, dark_color(rng), None, None))),
        Material(pick(rng, (dark_color, dark_color, muted_color, pale_color))(rng), seed, contrast=0.2),
        fabric(rng),
    )
    layers = _cut(rng, long_hair)
    art = np.zeros((*layers.shape, 3), np.uint8)
    for layer, stuff in enumerate(stuffs):
        cv2.copyTo(cv2.resize(stuff.picture(), _SIZE_PX), (layers == layer).view(np.uint8), art)
    if rng.random() < 0.15:  # a print on the chest or the back
        x, y = pick(rng, (52, 52, 0)), CHART_ROWS[TRUNK] + 16
        art[y : y + 20, x : x + 24] = cv2.resize(busy(rng).picture(), (24, 20))
    if rng.random() < 0.15:  # a strap or a tie
        top, bottom = ((int(rng.uniform(40, 88)), CHART_ROWS[TRUNK] + row) for row in (2, 55))
        cv2.line(art, top, bottom, muted_color(rng), 3)
    creases = patterns.grain(seed % 32 * patterns.GRAIN_STYLES + patterns.FOLDS)[:, ::2] / np.float32(128) - 1
    shade = (
        1 + creases * (layers > HAIR) * rng.uniform(0.1, 0.6) + 0.05 * smooth_noise(rng, (6, 14), _SIZE_PX)
    )
    painted = art * shade[..., None]
    _draw_face(rng, painted, stuffs[HAIR].color, male)
    echo = max(stuffs[TOP].echo, 0.15) if rng.random() < 0.5 else 1
    material = Material(stuffs[TOP].color, seed, 0.06, art=cv2.convertScaleAbs(painted), echo=echo)
    return Outfit(material, layers, stuffs)
