"""The names of splits, and the division of a dataset that states none.

Frames are put in the natural order of their names (2 before 10). The last 15% are test, the 15% before them
val and the rest train. Blocks are contiguous, so that a recording's neighboring frames do not leak between
splits. Val and test have at least one frame each; fewer than three frames are all train.
"""

import logging
import re
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

from rgbd_edge.capture.frame_files import natural_key

logger = logging.getLogger(__name__)

USUAL_SPLITS = ("train", "val", "test")
_HELD_OUT_SHARE = 0.15
_SPELLINGS = {"training": "train", "valid": "val", "validation": "val", "testing": "test"}

T = TypeVar("T")


def split_name(stated: str) -> str:
    """Our name for a split that a file or folder calls `stated`, such as val for Valid."""
    name = _SPELLINGS.get(stated.lower(), stated.lower())
    return name if name in USUAL_SPLITS else stated


def named_splits(stated: dict[str, T]) -> dict[str, T]:
    """Rename train2017 or train_pbr to train, and so on, unless two would then share a name."""
    short = {name: split_name(re.split(r"[\d_-]", name)[0]) for name in stated}
    counts = Counter(short.values())
    unique = {name: usual for name, usual in short.items() if usual in USUAL_SPLITS and counts[usual] == 1}
    return {unique.get(name, name): value for name, value in stated.items()}


def in_order(names: Iterable[str]) -> list[str]:
    """Train, val and test first."""
    names = set(names)
    return [name for name in USUAL_SPLITS if name in names] + sorted(names.difference(USUAL_SPLITS))


def blocks(count: int) -> dict[str, range]:
    """The splits of `count` frames, none of them empty."""
    held = max(1, round(count * _HELD_OUT_SHARE)) if count >= 3 else 0
    edges = 0, count - 2 * held, count - held, count
    parts = {name: range(edges[index], edges[index + 1]) for index, name in enumerate(USUAL_SPLITS)}
    return {name: part for name, part in parts.items() if part}


def block_of(items: Iterable[T], split: str, where: Path, name: Callable[[T], str] = str) -> list[T]:
    """The items of one split of the dataset at `where`. Says which they are."""
    ordered = sorted(items, key=lambda item: natural_key(name(item)))
    chosen = [ordered[index] for index in blocks(len(ordered)).get(split, ())]
    if chosen:
        logger.warning(
            "%s states no splits, so it is divided in name order: %s is %s to %s (%d of %d).",
            *(where, split, name(chosen[0]), name(chosen[-1]), len(chosen), len(ordered)),
        )
    return chosen
