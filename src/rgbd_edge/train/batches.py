"""Training batches. Each depends on the seed and its step alone, which is what makes a resume exact."""

from functools import lru_cache
from itertools import chain, repeat

import numpy as np
import torch

from rgbd_edge.core.detections import LabelledFrame
from rgbd_edge.core.spec import ModelSpec
from rgbd_edge.datasets.dataset import Dataset
from rgbd_edge.models.architecture import Batch
from rgbd_edge.train.augment import augmented_sample
from rgbd_edge.train.frame_cache import MEMORY_SHARE, FrameCache
from rgbd_edge.train.ranks import ALONE, Ranks
from rgbd_edge.train.recipe import Recipe

_FEW_FRAMES = 500  # larger datasets bring their own variety, with exact labels


class Batches(torch.utils.data.Dataset):
    """Maps (step, picture size) to this rank's share of a batch."""

    def __init__(
        self, dataset: Dataset, spec: ModelSpec, recipe: Recipe, processes: int, ranks: Ranks = ALONE
    ) -> None:
        if not isinstance(dataset, FrameCache):
            dataset = FrameCache(dataset, spec, MEMORY_SHARE / processes / ranks.count_here)
        self._dataset, self._spec, self._recipe, self._ranks = dataset, spec, recipe, ranks

    def __getitem__(self, key: tuple[int, tuple[int, int]]) -> Batch:
        step, size_px = key
        first = step * self._recipe.batch_size
        numbers = range(first + self._ranks.rank, first + self._recipe.batch_size, self._ranks.count)
        return _collate([self._sample(number, size_px) for number in numbers])

    def _sample(self, number: int, size_px: tuple[int, int]) -> LabelledFrame:
        count = len(self._dataset)
        rng = np.random.default_rng([self._recipe.seed, 0, number])
        epoch, position = divmod(number, count)
        indices = chain(
            [_epoch_order(self._recipe.seed, epoch, count)[position]], map(rng.integers, repeat(count))
        )
        frames = (self._dataset[int(index)] for index in indices)
        return augmented_sample(
            frames.__next__, self._spec, size_px, rng, self._recipe.drop_depth, clutter=count < _FEW_FRAMES
        )


@lru_cache(maxsize=2)
def _epoch_order(seed: int, epoch: int, count: int) -> np.ndarray:
    return np.random.default_rng([seed, 1, epoch]).permutation(count)


def _collate(samples: list[LabelledFrame]) -> Batch:
    shape = len(samples), max(1, *(len(sample.truth.boxes) for sample in samples))
    boxes, class_ids = np.zeros((*shape, 4), np.float32), np.zeros(shape, np.int64)
    counted, ignored = np.zeros(shape, bool), np.zeros(shape, bool)
    for row, sample in enumerate(samples):
        truth, used = sample.truth, slice(len(sample.truth.boxes))
        boxes[row, used], class_ids[row, used] = truth.boxes, truth.class_ids
        counted[row, used], ignored[row, used] = ~truth.ignored, truth.ignored
    color = np.array([sample.frame.color for sample in samples])
    depth = np.array([sample.frame.depth for sample in samples])
    return Batch(*map(torch.from_numpy, (color, depth, boxes, class_ids, counted, ignored)))
