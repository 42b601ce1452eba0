"""Training batches. Each depends on the seed and its step alone, which is what makes a resume exact."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import chain, repeat

import numpy as np
import torch

from rgbd_edge.core.detections import LabelledFrame
from rgbd_edge.core.spec import ModelSpec
from rgbd_edge.datasets.dataset import Dataset
from rgbd_edge.models.architecture import Batch
from rgbd_edge.train.augment import augmented_sample
from rgbd_edge.train.data import Joined, Part
from rgbd_edge.train.frame_cache import MEMORY_SHARE, FrameCache
from rgbd_edge.train.ranks import ALONE, Ranks
from rgbd_edge.train.recipe import Recipe

_FEW_FRAMES = 500  # larger datasets bring their own variety, with exact labels
_ROUND_PICTURES = 100


class Batches(torch.utils.data.Dataset):
    """Maps (step, picture size) to this rank's share of a batch. Each picture is made from one dataset."""

    def __init__(
        self, dataset: Dataset, spec: ModelSpec, recipe: Recipe, processes: int, ranks: Ranks = ALONE
    ) -> None:
        parts: Sequence[Dataset] = dataset.parts if isinstance(dataset, Joined) else [dataset]
        self._labelled = np.array(
            [one.labelled if isinstance(one, Part) else [True] * len(dataset.labels) for one in parts]
        )
        memory_share = MEMORY_SHARE / processes / ranks.count_here / len(parts)
        self._parts = [
            one if isinstance(one, FrameCache) else FrameCache(one, spec, memory_share) for one in parts
        ]
        self._turns = _turns([len(one) for one in parts])
        self._spec, self._recipe, self._ranks = spec, recipe, ranks
        self._mirror = recipe.mirrors(dataset.labels)

    def __getitem__(self, key: tuple[int, tuple[int, int]]) -> Batch:
        step, size_px = key
        first = step * self._recipe.batch_size
        numbers = range(first + self._ranks.rank, first + self._recipe.batch_size, self._ranks.count)
        labelled = self._labelled[self._turns[np.array(numbers) % len(self._turns)]]
        return _collate([self._sample(number, size_px) for number in numbers], labelled)

    def _sample(self, number: int, size_px: tuple[int, int]) -> LabelledFrame:
        rounds, turn = divmod(number, len(self._turns))
        own_turns = self._turns == self._turns[turn]
        dataset, recipe = self._parts[self._turns[turn]], self._recipe
        count, rng = len(dataset), np.random.default_rng([recipe.seed, 0, number])
        epoch, position = divmod(int(rounds * own_turns.sum() + own_turns[:turn].sum()), count)
        indices = chain([_epoch_order(recipe.seed, epoch, count)[position]], map(rng.integers, repeat(count)))
        frames = (dataset[int(index)] for index in indices)
        return augmented_sample(
            frames.__next__,
            self._spec,
            size_px,
            rng,
            recipe.drop_depth,
            clutter=count < _FEW_FRAMES,
            drop_color=recipe.drop_color,
            mirror=self._mirror,
        )


def _turns(counts: list[int]) -> np.ndarray:
    """Which dataset gives each picture of a round, evenly interleaved.

    Shares go by the root of the sizes, so that a few new frames are neither drowned nor learned by heart.
    """
    shares = np.sqrt(counts) / np.sqrt(counts).sum()
    turns = np.maximum(1, np.rint(shares * _ROUND_PICTURES)).astype(int)
    times = np.concatenate([(np.arange(count) + 0.5) / count for count in turns])
    return np.repeat(np.arange(len(counts)), turns)[times.argsort(kind="stable")]


@lru_cache(maxsize=32)
def _epoch_order(seed: int, epoch: int, count: int) -> np.ndarray:
    return np.random.default_rng([seed, 1, epoch]).permutation(count)


def _collate(samples: list[LabelledFrame], labelled: np.ndarray) -> Batch:
    shape = len(samples), max(1, *(len(sample.truth.boxes) for sample in samples))
    boxes, class_ids = np.zeros((*shape, 4), np.float32), np.zeros(shape, np.int64)
    counted, ignored = np.zeros(shape, bool), np.zeros(shape, bool)
    for row, sample in enumerate(samples):
        truth, used = sample.truth, slice(len(sample.truth.boxes))
        boxes[row, used], class_ids[row, used] = truth.boxes, truth.class_ids
        counted[row, used], ignored[row, used] = ~truth.ignored, truth.ignored
    color = np.array([sample.frame.color for sample in samples])
    depth = np.array([sample.frame.depth for sample in samples])
    return Batch(*map(torch.from_numpy, (color, depth, boxes, class_ids, counted, ignored, labelled)))
