"""Linear classifiers on oriented gradients of color and of depth, at every scale of a pyramid."""

import math
from collections.abc import Sequence
from typing import Annotated

import msgspec
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rgbd_edge.core.images import LUMA
from rgbd_edge.core.spec import ModelSpec
from rgbd_edge.models.layers import NEAREST_M
from rgbd_edge.models.network import Network

_WHITE_M = 10.0  # a Kinect's range; farther surfaces keep their gradients, above 255
_LEAST_CHANCE = 1e-6
_Count = Annotated[int, msgspec.Meta(ge=2, le=32)]
_Side = Annotated[float, msgspec.Meta(ge=4)]
BINS = 9
CHANNELS = 4 * BINS  # a block is 2 x 2 cells
_CLIP = 0.2
_GAIN = 0.25  # keeps every sum of squares inside FP16's range
_LEAST_GRADIENT = 1e-4
MARGIN_CELLS = 1  # of context around the object in a window
_BORDER_CELLS = MARGIN_CELLS + 1  # around a level, so that objects may reach past the image's edge


class Options(msgspec.Struct, forbid_unknown_fields=True):
    """Training sets these from the labelled boxes. Pairs are width, height."""

    cell_px: _Count = 8
    object_cells: tuple[_Count, _Count] = (4, 4)
    boxes_px: Annotated[tuple[tuple[_Side, _Side], ...], msgspec.Meta(min_length=1, max_length=64)] = (
        (32, 32),
        (48, 48),
    )


class ComboHod(Network):
    """Each sensor's SVMs are one convolution, with Platt's slope and offset folded in.

    With both sensors, the two probabilities are averaged with the weights `color_share` and one minus it.
    A sensor that is wholly out has no weight.
    """

    color_share: Tensor

    def __init__(self, spec: ModelSpec) -> None:
        options = msgspec.convert(spec.options, Options)
        super().__init__(spec.replace(options=msgspec.structs.asdict(options), depth_encoding="intensity"))
        self.pyramid = ScalePyramid(spec.size_px, options.cell_px, options.object_cells, options.boxes_px)
        self.hog = Hog(options.cell_px)
        sensors = ("color", "depth") if spec.inputs == "both" else (spec.inputs,)
        self.svms = nn.ModuleDict(
            {sensor: nn.Conv2d(CHANNELS, len(spec.labels), self.pyramid.window_blocks) for sensor in sensors}
        )
        self.register_buffer("color_share", torch.full((len(spec.labels),), 0.5))

    def describe(self, sensor: str, image: Tensor) -> Tensor:
        """The blocks of every level, for an image as the graph takes it."""
        if sensor == "depth":
            return self.hog(self.pyramid.sheet(depth_as_intensity(image)))
        return self.hog(self.pyramid.sheet((image * image.new_tensor(LUMA)).sum(dim=3)[:, None]))

    def dense(self, color: Tensor | None, depth: Tensor | None) -> tuple[Tensor, Tensor]:
        given = {"color": None if color is None else color.float(), "depth": depth}
        images = {
            sensor: image for sensor, image in given.items() if image is not None and sensor in self.svms
        }
        each = [
            self.pyramid.windows(self.svms[sensor](self.describe(sensor, image)))
            for sensor, image in images.items()
        ]
        logits = each[0]
        if len(each) == 2:
            lit, ranged = (
                (image.flatten(1).amax(dim=1) > 0).float()[:, None, None] for image in images.values()
            )
            share = lit * (1 - ranged + ranged * self.color_share)
            chance = share * each[0].sigmoid() + (1 - share) * each[1].sigmoid()
            chance = chance.clamp(_LEAST_CHANCE, 1 - _LEAST_CHANCE)
            logits = (chance / (1 - chance)).log()
        return logits.new_tensor(self.pyramid.boxes_px).expand(logits.shape[0], -1, -1), logits


def depth_as_intensity(depth_m: Tensor) -> Tensor:
    """(N, H, W) meters to (N, 1, H, W) gray levels, linear from 0 to 255 at 10 m.

    Small holes take the farthest surface near them, or their rims would be the strongest edges.
    """
    depth_m = depth_m[:, None]
    filled_m = torch.where(depth_m > NEAREST_M, depth_m, F.max_pool2d(depth_m, 5, 1, 2))
    return filled_m * (255 / _WHITE_M)


class Hog(nn.Module):
    """Histograms of oriented gradients (Dalal and Triggs, 2005): unsigned, with blocks normalized by L2-Hys.

    Args:
        floor: Blocks whose gradients are weaker than this, in gray levels, fade out instead of being
            normalized, as they hold only noise.
        blend: The share of a bin's width over which a vote passes to the next bin. 1 is linear
            interpolation, with which no rounding error can move a whole vote.
    """

    def __init__(self, cell_px: int, floor: float = 0.1, blend: float = 1.0) -> None:
        super().__init__()
        self.cell_px, self.floor, self.blend = cell_px, floor, blend

    def forward(self, image: Tensor) -> Tensor:
        """(N, 1, H, W) gray levels to (N, 36, cell rows - 1, cell columns - 1): row, column, then bin."""
        image = image * _GAIN
        across = F.pad(image[..., 2:] - image[..., :-2], (1, 1))
        down = F.pad(image[:, :, 2:] - image[:, :, :-2], (0, 0, 1, 1))
        magnitude = (across * across + down * down).sqrt()
        slope = down / torch.where(across.abs() < _LEAST_GRADIENT, _LEAST_GRADIENT, across)
        centers = image.new_tensor([k + 0.5 - BINS * (k > BINS // 2) for k in range(BINS)])
        apart = (slope.atan() * (BINS / math.pi) - centers[:, None, None]).abs()
        apart = torch.minimum(apart, BINS - apart)
        if self.blend != 1:
            apart = (apart - 0.5) / self.blend + 0.5
        cells = F.avg_pool2d((1 - apart).clamp(0, 1) * magnitude, self.cell_px)
        halves = slice(None, -1), slice(1, None)
        blocks = torch.cat([cells[:, :, rows, columns] for rows in halves for columns in halves], dim=1)
        # The second floor is wide, or it would undo the first one's fading.
        return _unit(_unit(blocks, self.floor * _GAIN).clamp(max=_CLIP), self.floor)


def mirrored(windows: Tensor) -> Tensor:
    """The (n, 36, rows, columns) descriptors of the same windows flipped left to right."""
    return windows.unflatten(1, (2, 2, BINS)).flip(2, 3, 5).flatten(1, 3)


def _unit(blocks: Tensor, floor: float) -> Tensor:
    return blocks / ((blocks * blocks).sum(dim=1, keepdim=True) + floor**2).sqrt()


class ScalePyramid:
    """Every scale of an image in one sheet, so that a graph describes and scores them all at once.

    Each level is the image stretched so that one of `boxes_px` covers `object_cells`.

    Attributes:
        window_blocks: The rows and columns of blocks in a window.
        boxes_px: The (windows, 4) object boxes in input pixels.
        places: The row and column, in the sheet's cells, at which each window starts.
    """

    def __init__(
        self,
        size_px: tuple[int, int],
        cell_px: int,
        object_cells: tuple[int, int],
        boxes_px: Sequence[tuple[float, float]],
    ) -> None:
        self._size_px, self._cell_px = size_px, cell_px
        inner = np.array(object_cells)
        window = inner + 2 * MARGIN_CELLS
        self.window_blocks = int(window[1]) - 1, int(window[0]) - 1
        levels = {
            tuple(np.maximum(np.rint(inner * size_px / box), inner).astype(int).tolist()) for box in boxes_px
        }
        self._shelves = _shelves(sorted(levels, reverse=True))
        self._width_cells = max(sum(w + 2 * _BORDER_CELLS for w, _ in shelf) for shelf in self._shelves)
        boxes, places, top = [], [], 0
        for shelf in self._shelves:
            left = 0
            for level in shelf:
                padded = np.array(level) + 2 * _BORDER_CELLS
                starts = np.stack(np.meshgrid(*map(np.arange, padded - window + 1)), axis=2).reshape(-1, 2)
                corners = starts + MARGIN_CELLS - _BORDER_CELLS
                boxes.append(np.hstack([corners, corners + inner]) * np.tile(np.divide(size_px, level), 2))
                places.append(starts[:, ::-1] + (top, left))
                left += padded[0]
            top += _height_cells(shelf)
        self.boxes_px = np.concatenate(boxes).astype(np.float32)
        self.places = np.concatenate(places)
        self._flat_places = self.places @ (self._width_cells - window[0] + 1, 1)

    def sheet(self, image: Tensor) -> Tensor:
        """(N, 1, H, W) to all levels side by side, with zeros between them."""
        cell, border = self._cell_px, _BORDER_CELLS * self._cell_px
        halved, strips = [image], []
        for shelf in self._shelves:
            parts = []
            for columns, rows in shelf:
                # Bilinear sampling skips pixels beyond a factor of two, so it starts from an averaged image.
                octave = max(0, int(np.log2(min(np.divide(self._size_px, (columns * cell, rows * cell))))))
                while len(halved) <= octave:
                    halved.append(F.avg_pool2d(halved[-1], 2))
                level = F.interpolate(halved[octave], (rows * cell, columns * cell), mode="bilinear")
                below = (_height_cells(shelf) - rows) * cell - border
                parts.append(F.pad(level, (border, border, border, below)))
            strip = torch.cat(parts, dim=3)
            strips.append(F.pad(strip, (0, self._width_cells * cell - strip.shape[3])))
        return torch.cat(strips, dim=2)

    def windows(self, scores: Tensor) -> Tensor:
        """A classifier's (N, classes, rows, columns) over the sheet to (N, windows, classes)."""
        places = torch.tensor(self._flat_places, device=scores.device)
        return scores.flatten(2).index_select(2, places).transpose(1, 2)


def _shelves(levels: list[tuple[int, ...]]) -> list[list[tuple[int, ...]]]:
    """Tallest first, each on the first shelf with room."""
    width = 2 * (max(w for w, _ in levels) + 2 * _BORDER_CELLS)
    shelves: list[list[tuple[int, ...]]] = []
    for level in sorted(levels, key=lambda level: -level[1]):
        for shelf in shelves:
            if sum(w + 2 * _BORDER_CELLS for w, _ in [*shelf, level]) <= width:
                shelf.append(level)
                break
        else:
            shelves.append([level])
    return shelves


def _height_cells(shelf: list[tuple[int, ...]]) -> int:
    return shelf[0][1] + 2 * _BORDER_CELLS
