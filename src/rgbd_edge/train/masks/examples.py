"""What the mask network learns from: boxes on simulated scenes, and on flat cut-outs at any distance."""

from collections.abc import Iterator

import cv2
import numpy as np

from rgbd_edge.capture.simulation import KINDS, Scene, render_scene
from rgbd_edge.core.frame import Frame, Intrinsics
from rgbd_edge.runtime.masks.crops import CELLS, GRID, Crops, crop, known_depth, sample, sample_points

Rng = np.random.Generator
Examples = tuple[Crops, np.ndarray]  # with (n, GRID, GRID) bool masks

_ROUNDS = 12  # boxes for each object
_CLUTTER_SHARE = 0.12  # of those, for the furniture and small things that rooms are full of
_CUT_OUTS = 5  # for each scene
_MIN_AREA_PX = 60
_SHIFTS_PX = ((0, 0), (0, 1), (1, 0), (0, -1), (-1, 0), (2, 2), (2, -2), (-2, 2), (-2, -2))
_NO_BOX = np.array([[-99, -99, -98, -98]] * 2)  # so that there always are neighbors to compare with


def gather_examples(scenes: int) -> Examples:
    """Of every five scenes, three are tables and two are rooms."""
    rng, parts = np.random.default_rng(0), list[Examples]()
    for seed in range(scenes):
        in_room = bool(seed % 5 % 2)
        parts += _scene_examples(rng, *_labelled(seed, in_room), _CLUTTER_SHARE if in_room else 1)
        for _ in range(_CUT_OUTS):
            parts += _cut_outs(rng)
    crops, masks = zip(*parts, strict=True)
    return Crops(*map(np.concatenate, zip(*crops, strict=True))), np.concatenate(masks)


def _labelled(seed: int, in_room: bool) -> tuple[Frame, np.ndarray, np.ndarray, int]:
    """A frame, an id on each pixel, the ids of people, and the last id before those of furniture."""
    scene = render_scene(seed, (320, 240), "room" if in_room else "table")
    ids = np.where(scene.furniture > 0, scene.furniture + len(scene.boxes), scene.instances)
    ids = _as_measured(scene, np.where(ids < 256, ids, 0).astype(np.uint8))
    return scene.frame, ids, 1 + np.flatnonzero(scene.kinds == KINDS.index("person")), len(scene.boxes)


def _as_measured(scene: Scene, ids: np.ndarray) -> np.ndarray:
    """Whose surface each pixel's depth is. A sensor moves outlines a little, and points must follow it."""
    depth_m = np.asarray(scene.frame.depth)
    found, least_m = ids.copy(), np.full_like(depth_m, np.inf)
    for shift in _SHIFTS_PX:
        error_m = np.abs(np.roll(scene.true_depth_m, shift, (0, 1)) - depth_m)
        error_m += 0.01 * depth_m * np.hypot(*shift)
        np.copyto(found, np.roll(ids, shift, (0, 1)), where=(error_m < least_m) & (depth_m > 0))
        np.minimum(least_m, error_m, out=least_m)
    return np.where((depth_m > 0) & (least_m > 0.1 * depth_m), 0, found)  # as through glass


def _scene_examples(
    rng: Rng, frame: Frame, ids: np.ndarray, people: np.ndarray, objects: int, object_share: float
) -> Iterator[Examples]:
    shares = np.full(256, _CLUTTER_SHARE)
    shares[1 : objects + 1], shares[people] = object_share, 1
    yield from _boxed(rng, frame, ids, _outlines(ids), shares, _ROUNDS)
    assert frame.color is not None and frame.depth is not None and frame.intrinsics
    for person in people:  # the same person again, just walking into view
        if len(columns := np.flatnonzero((ids == person).any(axis=0))) < 12:
            continue
        edge = int(rng.choice(columns[3:-3]))
        left, right = (edge, ids.shape[1]) if edge < ids.shape[1] / 2 else (0, edge)
        cut = Frame(
            frame.color[:, left:right], frame.depth[:, left:right], frame.intrinsics.cropped(left, 0, None)
        )
        seen = ids[:, left:right]
        yield from _boxed(rng, cut, seen, _outlines(seen), np.arange(256) == person, _ROUNDS // 2)


def _outlines(ids: np.ndarray) -> dict[int, np.ndarray]:
    """The true box of each id that is large enough."""
    large = 1 + np.flatnonzero(np.bincount(ids.ravel())[1:] >= _MIN_AREA_PX)
    return {one: _box(ids == one) for one in large.tolist()}


def _box(mask: np.ndarray) -> np.ndarray:
    x, y, width, height = cv2.boundingRect(mask.view(np.uint8))
    return np.array([x, y, x + width, y + height])


def _boxed(
    rng: Rng, frame: Frame, ids: np.ndarray, outlines: dict[int, np.ndarray], shares: np.ndarray, rounds: int
) -> Iterator[Examples]:
    """Boxes that are as good or as bad as detectors'. `shares` gives each id's chance in a round."""
    numbers, true = np.array(list(outlines), int), np.reshape(list(outlines.values()), (-1, 4))
    count, sides = len(true), np.tile(true[:, 2:] - true[:, :2], 2)
    for _ in range(rounds):
        if not (taken := rng.random(count) < shares[numbers]).any():
            continue
        spread = rng.choice((0.012, 0.03, 0.07), (count, 1), p=(0.45, 0.35, 0.2))
        loose = (rng.random((count, 1)) < 0.07) * rng.uniform(0, 0.4, true.shape) * (-1, -1, 1, 1)
        boxes = true + sides * (spread * np.clip(rng.normal(size=true.shape), -3, 3) + loose)
        boxes = boxes.clip(0, frame.size_px * 2).astype(np.float32)
        # A detector misses some objects, and sees some that are not there.
        known = boxes[rng.random(count) < rng.choice((1, 0.8, 0), p=(0.65, 0.25, 0.1))]
        false = (true + sides * np.clip(rng.normal(0, 0.2, true.shape), -0.4, 0.4))[rng.random(count) < 0.04]
        masks = sample(ids, sample_points(boxes[taken])) == numbers[taken, None, None]
        yield crop(frame, boxes[taken], np.vstack([known, false, _NO_BOX]).astype(np.float32)), masks


def _cut_outs(rng: Rng, side_px: int = 64) -> Iterator[Examples]:
    """Flat shapes before a slanted wall, with gaps, posts and occluders: what no room happens to hold."""
    across, down = np.meshgrid(*[np.linspace(-0.5, 0.5, side_px, dtype=np.float32)] * 2)

    def surface(distance_m: float) -> np.ndarray:
        slant = rng.normal(0, rng.choice((0, 0.05, 0.2)), 2).clip(-0.6, 0.6)
        return distance_m / (1 + slant[0] * across + slant[1] * down)

    depth_m, ids = surface(distance_m := 50.0), np.zeros((side_px, side_px), np.uint8)
    whole, layout = {}, rng.choice(("free", "post", "hidden", "backdrop"), p=(0.45, 0.15, 0.2, 0.2))
    center, half = rng.normal(0, 0.07, 2), rng.uniform(0.1, 0.42, 2)
    for number in range(1, 1 + rng.integers(1 if layout == "free" else 2, 4)):
        if number == 2 and layout == "hidden":
            center, half = center + half * rng.normal(0, 0.25, 2), half * rng.uniform(0.7, 1.2, 2)
        elif number == 2 and layout == "backdrop":  # a loose box, filled out by what stands behind
            half = half * rng.permutation([1, rng.uniform(0.4, 0.9)])
        elif number == 2 and layout == "post":
            center, half = center + half * rng.normal(0, 0.4, 2), rng.permutation([rng.uniform(0.02, 0.1), 1])
        elif number > 1:
            center, half = rng.normal(0, 0.2, 2), rng.uniform(0.08, 0.35, 2)
        shape = _outline(rng, (across - center[0]) / half[0], (down - center[1]) / half[1])
        if number > 1 or rng.random() < 0.93:  # else it is flat on the wall, as a picture is
            nearer_m = surface(distance_m := distance_m * np.exp(-np.exp(rng.uniform(-3, 0.6))))
            shape &= nearer_m < depth_m
            depth_m = np.where(shape, nearer_m, depth_m)
        ids[shape], whole[number] = number, _box(shape)

    outlines = _outlines(ids)
    if rng.random() < 0.5:  # some data sets box the hidden parts too
        outlines = {number: whole[number] for number in outlines}
    if layout == "post":
        outlines.pop(2, None)
    if layout == "backdrop" and outlines.pop(1, None) is not None and 2 in outlines:
        outlines[2] = _box((ids == 1) | (ids == 2))
    color = rng.integers(256, size=(4, 3), dtype=np.uint8)[ids] if rng.random() < 0.4 else None
    depth_m = depth_m * (1 + rng.normal(0, rng.choice((0, 0.002, 0.01)), depth_m.shape))
    focal_px = side_px * np.exp(rng.uniform(0, 2.5))
    frame = Frame(color, depth_m, Intrinsics(focal_px, focal_px, side_px / 2, side_px / 2))
    return _boxed(rng, frame, ids, outlines, np.ones(256), 2)


def _outline(rng: Rng, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """A shape that spans -1 to 1 each way."""
    power, kind = rng.choice((2, 4, 100)), rng.random()
    shape = np.minimum(np.abs(x), 1.1) ** power + np.minimum(np.abs(y), 1.1) ** power < 1
    if kind < 0.25:  # a frame, an arch or a pair of legs
        width, height = rng.uniform(0.2, 0.9, 2)
        return shape & ((np.abs(x) > width) | (np.abs(y - rng.choice((0, 1 - height))) > height))
    if kind < 0.45:  # a body at one side, and a limb that reaches across the box
        x, y = rng.permutation([x, y]) * rng.choice((-1, 1), (2, 1, 1))
        limb = np.abs(y - rng.uniform(-0.7, 0.7) - rng.normal(0, 0.3) * x) < rng.uniform(0.08, 0.3)
        return shape & (limb | (x + rng.normal(0, 0.3) * y > rng.uniform(0, 0.8)))
    return shape


def damaged(rng: Rng, crops: Crops, masks: np.ndarray) -> Examples:
    """A batch, mirrored and recolored, in which sensors fail as real ones do."""
    count = len(masks)

    def some(share: float) -> np.ndarray:
        return rng.random((count, 1, 1)) < share

    def below(values: np.ndarray, least: float, most: float) -> np.ndarray:
        return values < rng.uniform(least, most, (count, 1, 1)).astype(np.float32)

    noise = cv2.resize(rng.random((count * 6, 6), np.float32), (GRID, count * GRID))
    patches, off_center = below(noise.reshape(count, GRID, GRID), 0.3, 1.3), np.abs(CELLS - 0.5)
    lost = some(0.02) | (some(0.06) & masks & patches)  # dark or shiny things return nothing
    lost |= (some(0.03) & patches) | (some(0.04) & ~masks)  # nor does what is out of range
    lost |= (some(0.05) & below(CELLS, 0, 1)) | (
        some(0.01) & below(CELLS[:, None], 0, 1)
    )  # one camera's strip
    lost |= some(0.02) & below(off_center, 0.1, 0.45) & below(off_center[:, None], 0.1, 0.45)
    depth_m = np.where(lost, np.float32(np.inf), known_depth(crops.depth_m[:, 0]))
    gains = np.exp(rng.normal(0, 0.25, (count, 1, 1))) * np.where(
        some(0.05), 0.05, ~some(0.06)
    )  # dark or absent
    color = np.minimum(crops.color[..., rng.permutation(3)] * gains[..., None].astype(np.float32), 255)
    flip = np.s_[:, :, :: rng.choice((-1, 1))]
    planes = depth_m[flip][:, None], color[flip].astype(np.uint8), crops.others[:, 0][flip][:, None]
    return Crops(*planes, crops.angles), masks[flip]
