"""Splitting a recording by time. Split at random, a test frame would have its twin in training."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass

from rgbd_edge.core.errors import InputError

GAP_S = 1.0
_MAX_GAP_SHARE = 0.05  # of the frames; a short recording cannot spare a second


@dataclass(frozen=True)
class TimeSplit:
    val_share: float = 0.1
    test_share: float = 0.25

    def __post_init__(self) -> None:
        if not (self.val_share >= 0 and self.test_share >= 0 and self.val_share + self.test_share < 1):
            raise InputError(
                f"--val-share {self.val_share:g} and --test-share {self.test_share:g} must be 0 or more and "
                "add up to less than 1, as 0.1 and 0.25 do."
            )

    def rows(self, times_s: Sequence[float]) -> dict[str, range]:
        """The rows of each split, in ascending `times_s`. Each gap comes out of the split before it."""
        total = len(times_s)
        shares = {"val": self.val_share, "test": self.test_share}
        counts = {name: max(1, round(share * total)) for name, share in shares.items() if share}
        counts = {"train": total - sum(counts.values())} | counts
        if counts["train"] < 1:
            raise InputError(
                f"{total} frames are too few for {', '.join(counts)}. Record more, or lower --every, "
                "--val-share or --test-share."
            )
        rows, start = {}, 0
        for name, count in counts.items():
            end, gap = start + count, 0
            if end < total:
                near = end - bisect_right(times_s, times_s[end] - GAP_S)
                gap = min(near, max(1, round(_MAX_GAP_SHARE * total)), count // 2)
            rows[name], start = range(start, end - gap), end
        return rows
