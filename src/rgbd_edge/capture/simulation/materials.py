"""What a surface looks like before light falls on it."""

import colorsys
from dataclasses import dataclass, replace
from itertools import pairwise

import cv2
import numpy as np

from rgbd_edge.capture.simulation import patterns
from rgbd_edge.capture.simulation.chance import Rng, log_uniform, pick

Color = tuple[float, float, float]

# A print is one picture of four panels, from top to bottom: two for wide sides, and two for narrow ones.
_PANEL_ROWS = np.cumsum([0, *[patterns.DESIGN_PX] * 2, *[patterns.STRIP_PX] * 2]).tolist()
PRINT_PANELS = list(pairwise(row / _PANEL_ROWS[-1] for row in _PANEL_ROWS))


@dataclass(frozen=True, eq=False)
class Material:
    """Its `art` if it has any, print if it has a `palette`, and otherwise one color with a grain.

    Attributes:
        tile_m: How often art or a grain repeats. At 0, it covers each side once.
        glow: Above 0, the surface shines this many times as bright as its color, whatever light falls on it.
        echo: How well it returns a depth camera's infrared, from 0 to 1.
        opacity: Below 1, it is glass.
    """

    color: Color
    seed: int
    gloss: float = 0.0
    palette: tuple[Color, ...] = ()
    style: int = patterns.PLAIN
    contrast: float = 0.03
    tile_m: float = 0.5
    marks: int = 0
    art: np.ndarray | None = None
    glow: float = 0.0
    echo: float = 1.0
    opacity: float = 1.0

    def picture(self) -> np.ndarray:
        """RGB albedo."""
        if self.art is not None:
            return self.art
        return self._printed() if self.palette else self._grained()

    def _printed(self) -> np.ndarray:
        photo = cv2.resize(patterns.photo(self.seed % patterns.PHOTOS), (patterns.DESIGN_PX,) * 2)
        panels = []
        for panel in range(len(PRINT_PANELS)):
            code = hash((self.seed, panel)) % 2**40
            slots = patterns.design(code % patterns.DESIGNS, panel >= 2)
            table = np.zeros((256, 1, 3), np.uint8)
            table[1:7, 0] = (self.color, *self.palette)
            if code // 1000 % 7 == 0:
                table[[patterns.BASE, patterns.ACCENT]] = table[[patterns.ACCENT, patterns.BASE]]
            art = cv2.LUT(cv2.merge([slots] * 3), table)
            cv2.copyTo(photo[: len(slots)], (slots == patterns.PHOTO).view(np.uint8), art)
            # The folds of a carton catch the light.
            cv2.rectangle(art, (0, 0), (art.shape[1] - 1, len(art) - 1), [c * 0.6 + 70 for c in self.color])
            panels.append(cv2.flip(art, -1) if code // 10_000 % 3 == 0 else art)
        fade = np.c_[np.eye(3) * self.contrast, np.array(self.color) * (1 - self.contrast)]
        return cv2.transform(np.concatenate(panels), fade) if self.contrast < 1 else np.concatenate(panels)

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


def hsv(hue: float, saturation: float, value: float) -> Color:
    return colorsys.hsv_to_rgb(hue % 1, saturation, value * 255)


def pale_color(rng: Rng) -> Color:
    hue = pick(rng, (rng.normal(0.12, 0.03), rng.random()))
    return hsv(hue, log_uniform(rng, 0.02, 0.35), rng.uniform(0.72, 0.98))


def any_color(rng: Rng) -> Color:
    share = rng.random()
    if share < 0.25:
        return pale_color(rng)
    if share < 0.37:
        return hsv(rng.random(), rng.uniform(0, 0.6), rng.uniform(0.08, 0.4))
    hue = rng.uniform(-0.05, 0.17) if rng.random() < 0.45 else rng.random()
    return hsv(hue, rng.uniform(0.4, 0.95), rng.uniform(0.4, 0.95))


def printed(rng: Rng, color: Color | None = None) -> Material:
    color = color or any_color(rng)
    ink = (245.0, 240.0, 230.0) if sum(color) < 400 else hsv(rng.random(), 0.8, rng.uniform(0.1, 0.7))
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
        color = hsv(rng.normal(0.075, 0.025), rng.uniform(0.1, 0.45) + (0.9 - value) * 0.5, value)
    else:
        gray = hsv(rng.random(), rng.uniform(0, 0.25), rng.uniform(0.12, 0.8))
        color = pick(rng, (pale_color(rng), gray, any_color(rng)))
    marks = int(rng.integers(1, 7)) if rng.random() < 0.25 else 0
    contrast = log_uniform(rng, 0.04, 0.25) if floor else log_uniform(rng, 0.015, 0.16)
    tile_m = rng.uniform(1, 2) if marks else log_uniform(rng, 0.5, 1.8)
    return Material(color, int(rng.integers(2**31)), 0.1, (), style, contrast, tile_m, marks)


def dark_color(rng: Rng) -> Color:
    return hsv(
        pick(rng, (rng.normal(0.62, 0.04), rng.random())), rng.uniform(0, 0.5), rng.uniform(0.05, 0.28)
    )


def muted_color(rng: Rng) -> Color:
    """Of clothes and upholstery, which are mostly dark, gray or pale."""
    dull = hsv(pick(rng, (0.08, 0.6, rng.random())), rng.uniform(0, 0.5), rng.uniform(0.25, 0.7))
    return pick(rng, (dark_color(rng), dark_color(rng), dull, dull, pale_color(rng), any_color(rng)))


def busy(rng: Rng, tile_m: float = 0.0) -> Material:
    """A picture, or with `tile_m` a pattern of many colors."""
    index = int(rng.integers(patterns.COLLAGES))
    art = patterns.collage(index) if rng.random() < 0.8 else patterns.photo(index % patterns.PHOTOS)
    return Material((128, 128, 128), index, art=art, tile_m=tile_m)


def fabric(rng: Rng, color: Color | None = None) -> Material:
    """For people and furniture alike, so that cloth alone tells nothing. Black cloth may give no depth."""
    if color is None and rng.random() < 0.1:
        return busy(rng, log_uniform(rng, 0.2, 0.8))
    color, seed = color or muted_color(rng), int(rng.integers(2**31))
    style = pick(rng, (*[patterns.FOLDS] * 5, patterns.PLAIN, patterns.CLOTH, patterns.STONE))
    contrast = rng.uniform(0.1, 0.6) if style == patterns.CLOTH else rng.uniform(0.04, 0.22)
    echo = rng.uniform(0, 0.6) if max(color) < 60 and rng.random() < 0.15 else 1
    return Material(color, seed, style=style, contrast=contrast, tile_m=rng.uniform(0.4, 1), echo=echo)


def timber(rng: Rng) -> Material:
    """What furniture is built of: wood from pale to nearly black, or paint."""
    if rng.random() < 0.45:
        return plain(rng, pick(rng, (pale_color, pale_color, dark_color, muted_color))(rng))
    color = hsv(rng.normal(0.06, 0.025), rng.uniform(0.3, 0.75), rng.uniform(0.12, 0.8))
    return replace(covering(rng), color=color, style=patterns.WOOD, gloss=rng.uniform(0, 0.5), marks=0)


def glass(rng: Rng) -> Material:
    tint = pick(rng, (pale_color, pale_color, any_color))(rng)
    return Material(tint, 0, gloss=1, echo=rng.uniform(0, 0.5), opacity=rng.uniform(0.25, 0.6))
