"""How far a long job has come, and how long the parts of a frame take."""

from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from time import perf_counter
from typing import TypeVar

SETUP = "setup"  # a lap done once for each opening, so it is no part of a frame's time
_laps_ms: ContextVar[dict[str, float] | None] = ContextVar("laps_ms", default=None)
_Item = TypeVar("_Item")


@dataclass(frozen=True)
class Progress:
    """What every long job hands to its `on_progress` argument.

    Attributes:
        task: What is being done, such as "training".
        done: How much of it is, in any unit.
        total: How much there is in all, or None where that is not known.
        detail: The state in words, such as "step 40, loss 1.2".
        milestone: Whether this one is worth keeping in a log, as a validation's result is.
    """

    task: str
    done: float
    total: float | None = None
    detail: str = ""
    milestone: bool = False


OnProgress = Callable[[Progress], None]


def counted(
    items: Iterable[_Item], task: str, on_progress: OnProgress | None, total: int | None = None
) -> Iterator[_Item]:
    """Yield the items, and report before each how many are done."""
    total = len(items) if total is None and isinstance(items, Sized) else total
    for done, item in enumerate(items):
        if on_progress:
            on_progress(Progress(task, done, total, f"{done} of {total}" if total else str(done)))
        yield item


@contextmanager
def collecting_laps() -> Iterator[dict[str, float]]:
    """Laps are timed only while the calling thread collects them."""
    token = _laps_ms.set(laps_ms := dict[str, float]())
    try:
        yield laps_ms
    finally:
        _laps_ms.reset(token)


@contextmanager
def lap(name: str) -> Iterator[None]:
    start_s = perf_counter()
    yield
    if (laps_ms := _laps_ms.get()) is not None:
        laps_ms[name] = laps_ms.get(name, 0.0) + 1000 * (perf_counter() - start_s)
