"""What a surface looks like before light falls on it."""

import colorsys
from dataclasses import dataclass

import cv2
import numpy as np

from rgbd_edge.capture.simulation import patterns
from rgbd_edge.capture.simulation.chance import Rng, log_uniform, pick

Color = tuple[float, float, float]


@dataclass(frozen=True)
class Material:
    """Print, when it has a `palette`; otherwise one color with a grain that repeats every `tile_m`."""

    color: Color
    seed: int
    gloss: float = 0.0
    palette: tuple[Color, ...] = ()
    style: int = patterns.PLAIN
    contrast: float = 0.03
    tile_m: float = 0.5
    marks: int = 0

    def picture(self, face: int, strip: bool = False) -> np.ndarray:
        """RGB albedo. A print differs from face to face and keeps its colors."""
        if not self.palette:
            return self._grained()
        code = hash((self.seed, face)) % 2**40
        slots = patterns.design(code % patterns.DESIGNS, strip)
        table = np.zeros((7, 3), np.uint8)
        table[1:] = (self.color, *self.palette)
        if code // 1000 % 7 == 0:
            table[[patterns.BASE, patterns.ACCENT]] = table[[patterns.ACCENT, patterns.BASE]]
        art: np.ndarray = table.take(slots, 0)
        photo = cv2.resize(patterns.photo(self.seed % patterns.PHOTOS), (patterns.DESIGN_PX,) * 2)
        cv2.copyTo(photo[: len(slots)], (slots == patterns.PHOTO).view(np.uint8), art)
        if self.contrast < 1:
            art = cv2.transform(
                art, np.c_[np.eye(3) * self.contrast, np.array(self.color) * (1 - self.contrast)]
            )
        return cv2.flip(art, -1) if code // 10_000 % 3 == 0 else art

    def _grained(self) -> np.ndarray:
        variant = self.seed % (patterns.GRAINS // patterns.GRAIN_STYLES)
        gray = patterns.grain(variant * patterns.GRAIN_STYLES + self.style)
        if self.style == patterns.PLAIN and not self.marks:
            gray = gray[::4, ::4]
        gain = np.array(self.color) * self.contrast / 36 * (0.85, 1, 1.15)
        art = cv2.merge(
            [cv2.convertScaleAbs(gray, None, g, c - 128 * g) for g, c in zip(gain, self.color, strict=True)]
        )
        if self.marks:
            self._mark(art)
        return art

    def _mark(self, art: np.ndarray) -> None:
        """Stains, scratches and paper: flat things that are no objects."""
        rng, marked = np.random.default_rng(self.seed), art.copy()
        for _ in range(self.marks):
            color = pick(rng, ((250, 250, 250), (60, 50, 40), any_color(rng)))
            shape = (rng.uniform(0, 256, 2).tolist(), rng.uniform(2, 36, 2).tolist(), rng.uniform(0, 180))
            if rng.random() < 0.5:
                cv2.ellipse(marked, shape, color, pick(rng, (-1, 1)), cv2.LINE_AA)
            else:
                cv2.fillConvexPoly(marked, cv2.boxPoints(shape).astype(np.int32), color, cv2.LINE_AA)
        opacity = log_uniform(rng, 0.1, 0.9)
        cv2.addWeighted(marked, opacity, art, 1 - opacity, 0, art)


def _hsv(hue: float, saturation: float, value: float) -> Color:
    return colorsys.hsv_to_rgb(hue % 1, saturation, value * 255)


def pale_color(rng: Rng) -> Color:
    hue = pick(rng, (rng.normal(0.12, 0.03), rng.random()))
    return _hsv(hue, log_uniform(rng, 0.02, 0.35), rng.uniform(0.72, 0.98))


def any_color(rng: Rng) -> Color:
    share = rng.random()
    if share < 0.25:
        return pale_color(rng)
    if share < 0.37:
        return _hsv(rng.random(), rng.uniform(0, 0.6), rng.uniform(0.08, 0.4))
    hue = rng.uniform(-0.05, 0.17) if rng.random() < 0.45 else rng.random()
    return _hsv(hue, rng.uniform(0.4, 0.95), rng.uniform(0.4, 0.95))


def printed(rng: Rng, color: Color | None = None) -> Material:
    color = color or any_color(rng)
    ink = (245.0, 240.0, 230.0) if sum(color) < 400 else _hsv(rng.random(), 0.8, rng.uniform(0.1, 0.7))
    palette = (any_color(rng), ink, (238.0, 236.0, 232.0), (35.0, 32.0, 35.0), any_color(rng))
    contrast = min(1.0, rng.uniform(0.4, 2.2))
    return Material(color, int(rng.integers(2**31)), rng.uniform(0, 0.4), palette, contrast=contrast)


def plain(rng: Rng, color: Color | None = None) -> Material:
    color = color or pick(rng, (pale_color, any_color))(rng)
    if rng.random() < 0.15:
        style = pick(rng, (patterns.WOOD, patterns.STONE, patterns.CLOTH))
        return Material(color, int(rng.integers(2**31)), 0.1, style=style, contrast=rng.uniform(0.05, 0.3))
    return Material(color, int(rng.integers(2**31)), rng.uniform(0, 0.7))


def covering(rng: Rng, floor: bool = False) -> Material:
    """For a table, a floor or a piece of furniture."""
    usual = patterns.PLANKS if floor else patterns.WOOD
    style = pick(rng, (usual, usual, usual, patterns.PLAIN, *range(patterns.GRAIN_STYLES)))
    if style in (patterns.WOOD, patterns.PLANKS):
        value = rng.uniform(0.3, 0.8) if floor or rng.random() < 0.25 else rng.uniform(0.65, 0.92)
        color = _hsv(rng.normal(0.075, 0.025), rng.uniform(0.1, 0.45) + (0.9 - value) * 0.5, value)
    else:
        gray = _hsv(rng.random(), rng.uniform(0, 0.25), rng.uniform(0.12, 0.8))
        color = pick(rng, (pale_color(rng), gray, any_color(rng)))
    marks = int(rng.integers(1, 7)) if rng.random() < 0.25 else 0
    contrast = log_uniform(rng, 0.04, 0.25) if floor else log_uniform(rng, 0.015, 0.16)
    tile_m = rng.uniform(1, 2) if marks else log_uniform(rng, 0.5, 1.8)
    return Material(color, int(rng.integers(2**31)), 0.1, (), style, contrast, tile_m, marks)
