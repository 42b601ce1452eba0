"""Named parts of a source's work, timed only while the calling thread asks for them."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from time import perf_counter

SETUP = "setup"  # done once for each opening, so it is no part of a frame's time
_laps_ms: ContextVar[dict[str, float] | None] = ContextVar("laps_ms", default=None)


@contextmanager
def collecting_laps() -> Iterator[dict[str, float]]:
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
