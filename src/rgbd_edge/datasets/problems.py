"""How readers tell of a fault in one item: training stops at the first, a check wants them all."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from rgbd_edge.core.errors import InputError

_collected: ContextVar[list[InputError] | None] = ContextVar("problems", default=None)


def report(error: InputError) -> None:
    """Raise `error`. Inside `collecting`, record it and return, so that the reader can skip the item."""
    problems = _collected.get()
    if problems is None:
        raise error
    problems.append(error)


@contextmanager
def collecting() -> Iterator[list[InputError]]:
    """Yield the list that `report` fills until the block ends."""
    problems: list[InputError] = []
    token = _collected.set(problems)
    try:
        yield problems
    finally:
        _collected.reset(token)
