"""The bank of procedural pictures. Each is made on first use from its index alone, then kept."""

from functools import cache

import cv2
import numpy as np

from rgbd_edge.capture.simulation.chance import Rng, log_uniform, pick, smooth_noise

DESIGNS, PHOTOS, COLLAGES, GRAINS = 512, 256, 512, 224
DESIGN_PX, STRIP_PX, GRAIN_PX = 128, 48, 256
PHOTO, BASE, ACCENT, INK, WHITE, BLACK, SPOT = range(7)
WOOD, PLAIN, TILES, CLOTH, PLANKS, STONE, FOLDS = range(7)
GRAIN_STYLES = 7


def _words(rng: Rng, count: int) -> str:
    letters = rng.choice(list("aaeeiioubcdfghklmnprstvwz   "), count)
    return pick(rng, (str.upper, str.title, str.title))("".join(letters).strip() or "a")


@cache
def design(index: int, strip: bool) -> np.ndarray:
    """The artwork of one face of a package, as palette slots. Strips are for narrow sides."""
    rng = np.random.default_rng([1, index, strip])
    width, height = DESIGN_PX, STRIP_PX if strip else DESIGN_PX
    art = np.full((height, width), pick(rng, (BASE,) * 6 + (WHITE, PHOTO)), np.uint8)

    def spot(low: float = 0.0, high: float = 1.0) -> tuple[int, int]:
        return int(rng.uniform(low, high) * width), int(rng.uniform(low, high) * height)

    for _ in range(rng.integers(0, 3)):
        slot = pick(rng, (ACCENT, ACCENT, WHITE, PHOTO, SPOT))
        x, y = spot(0.15, 0.85)
        across = np.linspace(0, width, 16)
        edge = y + pick(rng, (0, 0, 12)) * np.sin(across / rng.uniform(20, 70) + x)
        side = pick(rng, (0, height, y + 15))
        if rng.random() < 0.3:
            cv2.rectangle(art, (x, 0), (pick(rng, (0, width, x + 20)), height), slot, -1)
        else:
            outline = np.array([(0, side), *zip(across, edge, strict=True), (width, side)], np.int32)
            cv2.fillPoly(art, [outline], slot)
    for _ in range(pick(rng, (0, 1, 1, 2))):
        if rng.random() < 0.6:
            cv2.ellipse(art, (spot(0.25, 0.85), spot(0.4, 0.95), rng.uniform(-25, 25)), PHOTO, -1)
        else:
            cv2.rectangle(art, spot(0.02, 0.5), spot(0.6, 1), PHOTO, -1)
    for _ in range(rng.integers(0, 3)):
        (x, y), (w, h) = spot(0.03, 0.65), spot(0.2, 0.55)
        paper = pick(rng, (WHITE, WHITE, ACCENT, BASE))
        panel = art[y : y + h, x : x + w]
        panel[:] = paper
        if rng.random() < 0.3:
            panel[2:20, 3:-3][:, rng.random(panel.shape[1] - 6) < 0.5] = BLACK
        else:
            lines = panel[2 : -1 : rng.integers(3, 6), 2:-2]
            lines[rng.random(lines.shape) < 0.7] = BLACK if paper == WHITE else INK
    for _ in range(rng.integers(0, 4)):
        center, axes = spot(0.1, 0.9), (int(rng.integers(6, 24)), int(rng.integers(4, 13)))
        cv2.ellipse(art, center, axes, 0, 0, 360, pick(rng, (ACCENT, SPOT, WHITE, INK)), -1)
        cv2.ellipse(art, center, axes, 0, 0, 360, pick(rng, (WHITE, SPOT, INK)), 1)
    for line in range(rng.integers(1, 5)):
        scale = rng.uniform(0.6, 1.3) if line == 0 else rng.uniform(0.25, 0.6)
        origin = int(rng.uniform(2, 20 if line == 0 else 70)), int(rng.uniform(20 * scale, height - 2))
        letters = np.zeros_like(art)
        text = _words(rng, int(rng.uniform(4, 7) / scale) + 1)
        cv2.putText(letters, text, origin, pick(rng, (0, 2, 3, 4, 7)), scale, 255, 1 + int(scale * 1.5))
        if line == 0 and rng.random() < 0.5:
            art[cv2.dilate(letters, np.ones((pick(rng, (3, 5, 11)),) * 2, np.uint8)) > 100] = ACCENT
        art[letters > 100] = pick(rng, (INK, INK, WHITE, BLACK, SPOT))
    return art


@cache
def photo(index: int) -> np.ndarray:
    """Shaded blobs of related colors at many scales, which pass for a photograph at a distance."""
    rng = np.random.default_rng([2, index])
    size = (80, 80)
    warm = np.sort(rng.uniform((20, 110, 190), (110, 190, 255)))[::-1]
    theme = warm if rng.random() < 0.6 else rng.uniform(20, 240, 3)
    image = np.full((*size, 3), pick(rng, (theme, theme * 0.5, (235, 230, 220))), np.uint8)
    for radius in sorted((log_uniform(rng, 1.5, 22) for _ in range(rng.integers(20, 110))), reverse=True):
        color = pick(rng, (theme, theme, theme, theme, (245, 240, 225), rng.uniform(0, 220, 3)))
        color = np.array(color) * rng.uniform(0.5, 1.2)
        x, y, angle = rng.uniform(0, 80), rng.uniform(0, 80), rng.uniform(0, 180)
        for shrink, gain in ((2, 0.6), (1.6, 1)):
            axes = (radius * shrink, radius * shrink * 0.7)
            cv2.ellipse(image, ((x, y + shrink), axes, angle), (color * gain).tolist(), -1)
    shade = 1 + sum(smooth_noise(rng, (n, n), size) for n in (4, 12, 36)) * rng.uniform(0.04, 0.13)
    return np.clip(cv2.GaussianBlur(image, (3, 3), 0.6) * np.atleast_3d(shade), 0, 255).astype(np.uint8)


@cache
def grain(index: int) -> np.ndarray:
    """A gray pattern around 128 for large surfaces, in the style `index % GRAIN_STYLES`."""
    rng = np.random.default_rng([3, index])
    style, size = index % GRAIN_STYLES, (GRAIN_PX, GRAIN_PX)
    rows, columns = np.ogrid[:GRAIN_PX, :GRAIN_PX]

    def noise(across: int, down: int) -> np.ndarray:
        """Faded into its own mirror image, so that tiles meet without a seam."""
        field = smooth_noise(rng, (across, down), size)
        fade = np.clip(np.linspace(-3, 0.5, GRAIN_PX), 0, 1)
        fade += fade[::-1]
        field += (field[:, ::-1] - field) * fade
        return field + (field[::-1] - field) * fade[:, None]

    value = 0.2 * noise(5, 5) + 0.15 * rng.standard_normal(size)
    if style in (WOOD, PLANKS):
        value += 0.4 * noise(6, 150) + 0.4 * noise(3, 24)
        value += 0.3 * np.sin(rows * rng.uniform(0.3, 1) + 4 * noise(3, 8))
    if style == PLANKS:
        wide, long = pick(rng, (12, 16, 32)), pick(rng, (64, 128))
        along = columns + rng.integers(0, long, 32)[rows // wide]
        value += rng.normal(0, 0.8, (32, 8))[rows // wide, along // long]
        value -= 1.2 * ((rows % wide == 0) | (along % long == 0))
    elif style == TILES:
        pitch = pick(rng, (32, 64, 128))
        value += rng.normal(0, rng.uniform(0.1, 0.8), (8, 8))[rows // pitch, columns // pitch]
        value += pick(rng, (-3, -2, 2)) * ((rows % pitch < 2) | (columns % pitch < 2))
    elif style == CLOTH:
        for axis in (rows, columns)[: rng.integers(1, 3)]:
            value += np.sign(np.sin(axis * np.pi / pick(rng, (2, 4, 8, 16, 32)) + 0.1)) * rng.uniform(0.2, 1)
    elif style == STONE:
        value += sum(rng.uniform(0.1, 0.7) * noise(n, n) for n in (8, 20, 50, 128))
    elif style == FOLDS:
        for cells in ((9, 3), (4, 10), (14, 12)):
            value += (np.sqrt(np.abs(noise(*cells))) - 0.8) * rng.uniform(0.3, 1.6)
    return np.clip(128 + 36 * value, 0, 255).astype(np.uint8)


@cache
def collage(index: int) -> np.ndarray:
    """Bars, blobs and lines of all sizes and colors, as on shelves, pin boards, rugs and printed cloth."""
    rng = np.random.default_rng([5, index])
    colors = rng.uniform(0, 1, (pick(rng, (3, 5, 30)), 1)) ** 1.3 * 255
    colors = colors * np.exp(rng.normal(0, rng.uniform(0.05, 0.5), (len(colors), 3)))
    palette: list[list[float]] = colors.tolist()
    image = np.full((DESIGN_PX, DESIGN_PX, 3), colors[0].clip(0, 255), np.uint8)
    roundness, tilt, largest_px = rng.random(), pick(rng, (0, 5, 90)), rng.uniform(10, 60)
    for side_px in np.sort(3 * (largest_px / 3) ** rng.random(150) ** 1.5)[::-1]:
        x, y, stretch, shape = rng.random(4).tolist()
        sides = side_px * 4 ** (stretch - 0.5), side_px / 4 ** (stretch - 0.5)
        patch, color = (
            ((x * DESIGN_PX, y * DESIGN_PX), sides, rng.normal(0, tilt)),
            pick(rng, palette),
        )
        if shape < roundness:
            cv2.ellipse(image, patch, color, -1)
        else:
            cv2.fillConvexPoly(image, cv2.boxPoints(patch).astype(np.int32), color)
    return image
