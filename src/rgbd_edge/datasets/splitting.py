"""The names of splits, and the one way to divide frames that state none."""

import logging
import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TypeVar

from rgbd_edge.capture.frame_files import subfolders
from rgbd_edge.capture.frame_names import natural_key, recorded_stems
from rgbd_edge.core.errors import InputError

logger = logging.getLogger(__name__)

USUAL_SPLITS = ("train", "val", "test")
HELD_OUT_SHARE = 0.15  # of the frames, for val and for test
GAP_S = 1.0
_ASSUMED_RATE_HZ = 30  # only to size the gap between frames that have no times
_MAX_GAP_SHARE = 0.05  # of the frames; a short recording cannot spare a second
_SPELLINGS = {"training": "train", "valid": "val", "validation": "val", "testing": "test", "dev": "val"}

T = TypeVar("T")


def split_name(stated: str) -> str:
    """Our name for a split that a file or folder calls `stated`, such as val for Valid."""
    name = _SPELLINGS.get(stated.lower(), stated.lower())
    return name if name in USUAL_SPLITS else stated


def named_splits(stated: dict[str, T]) -> dict[str, T]:
    """Rename train2017, train_pbr or coco_train to train, and so on, unless two would then share a name."""
    # A lone name must begin with the word: my_test.json is likelier a whole dataset.
    words = {name: re.findall(r"[^\W\d_]+", name)[: None if len(stated) > 1 else 1] for name in stated}
    short = {
        name: [usual for usual in map(split_name, own) if usual in USUAL_SPLITS]
        for name, own in words.items()
    }
    claims = Counter(usual for own in short.values() for usual in set(own))
    unique = {name: own[0] for name, own in short.items() if len(set(own)) == 1 and claims[own[0]] == 1}
    return {unique.get(name, name): value for name, value in stated.items()}


def by_split(found: Iterable[tuple[str, Path]]) -> dict[str, Path]:
    """By our name for each split."""
    paths: dict[str, Path] = {}
    for name, path in found:
        if (other := paths.setdefault(split_name(name), path)) != path:
            raise InputError(f"{other} and {path} are both the split {split_name(name)}. Rename one of them.")
    return paths


def split_folders(folder: Path) -> dict[str, Path]:
    """A folder whose whole name is a split's wins over one such as train_old."""
    folders = {path.name: path for path in subfolders(folder)}
    whole = by_split((name, path) for name, path in folders.items() if split_name(name) in USUAL_SPLITS)
    return whole or {name: path for name, path in named_splits(folders).items() if name in USUAL_SPLITS}


def in_order(names: Iterable[str]) -> list[str]:
    """Train, val and test first."""
    names = set(names)
    return [name for name in USUAL_SPLITS if name in names] + sorted(names.difference(USUAL_SPLITS))


def blocks(
    count: int, val_share: float = HELD_OUT_SHARE, test_share: float = HELD_OUT_SHARE
) -> dict[str, range]:
    """The rows of train, then val, then test. Split at random, a test frame would have its twin in training.

    A split with a share has at least one frame. Where that leaves none to train on, all are train.
    """
    val, test = (max(1, round(share * count)) if share else 0 for share in (val_share, test_share))
    edges = (0, count - val - test, count - test, count) if count > val + test else (0, count, count, count)
    return {
        name: part for name, part in zip(USUAL_SPLITS, map(range, edges, edges[1:]), strict=False) if part
    }


def with_gaps(rows: dict[str, range], times_s: Sequence[float | None]) -> dict[str, range]:
    """Leave out the last second before each later split, so that no frame has its neighbor in another."""
    total, parted = len(times_s), {}
    clock_s = [row / _ASSUMED_RATE_HZ if at is None else at for row, at in enumerate(times_s)]
    for name, part in rows.items():
        near = (
            part.stop - bisect_right(clock_s, clock_s[part.stop] - GAP_S, hi=part.stop)
            if part.stop < total
            else 0
        )
        gap = min(near, max(1, round(_MAX_GAP_SHARE * total)), len(part) // 2)
        parted[name] = part[: len(part) - gap]
    return parted


def block_of(items: Iterable[T], split: str, where: Path, name: Callable[[T], str] = str) -> list[T]:
    """The items of one split of the dataset at `where`, in the order of their recording.

    `name` gives an item's stem, after its folder and a slash if there are several.
    """
    items = list(items)
    paths = [name(item).rpartition("/") for item in items]
    stems = recorded_stems([stem for *_, stem in paths])
    names = [folder + slash + stem for (folder, slash, _), stem in zip(paths, stems, strict=True)]
    order = sorted(range(len(items)), key=lambda row: natural_key(names[row]))
    chosen = [order[index] for index in blocks(len(order)).get(split, ())]
    if chosen:
        logger.warning(
            "%s states no splits, so it is divided in name order: %s is %s to %s (%d of %d).",
            *(where, split, names[chosen[0]], names[chosen[-1]], len(chosen), len(order)),
        )
    return [items[row] for row in chosen]
