"""Every scale of an image packed into one sheet, so that a graph describes and scores them all at once."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

MARGIN_CELLS = 1  # of context around the object in a window
_BORDER_CELLS = MARGIN_CELLS + 1  # around a level, so that objects may reach past the image's edge


class ScalePyramid:
    """Each level is the image stretched so that one of `boxes_px` covers `object_cells`.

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
