"""Something that is read once, item by item, and closed, as a file is."""

from collections.abc import Iterator
from typing import Any, TypeVar

_Item = TypeVar("_Item")
_Self = TypeVar("_Self", bound="Reader[Any]")


class Reader(Iterator[_Item]):
    """A second loop goes on where the first one stopped. A subclass sets `_stream`."""

    _stream: Iterator[_Item]

    def close(self) -> None:
        """End the iteration. Closing twice is harmless."""
        self._stream = iter(())

    def __next__(self) -> _Item:
        return next(self._stream)

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
