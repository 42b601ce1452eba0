"""The bounded queue between two stages."""

import threading
from collections import deque
from collections.abc import Iterator
from typing import Generic, TypeVar

T = TypeVar("T")


class Channel(Generic[T]):
    """When full, a lossy channel drops its oldest item, and any other makes the writer wait.

    `queue.Queue` can do neither that nor, before Python 3.13, wake both ends to stop.
    """

    def __init__(self, size: int, lossy: bool) -> None:
        self.size, self.lossy = size, lossy
        self.dropped = 0
        self._items: deque[T] = deque()
        self._changed = threading.Condition()
        self._closed = False

    def put(self, item: T) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self.lossy or self._closed or len(self._items) < self.size)
            if self._closed:
                self.dropped += 1
                return
            if len(self._items) >= self.size:
                self._items.popleft()
                self.dropped += 1
            self._items.append(item)
            self._changed.notify_all()

    def close(self, discard: bool = False) -> None:
        """Take no more. The reader still gets what is waiting, unless that is discarded."""
        with self._changed:
            self._closed = True
            if discard:
                self.dropped += len(self._items)
                self._items.clear()
            self._changed.notify_all()

    def __iter__(self) -> Iterator[T]:
        return self

    def __next__(self) -> T:
        with self._changed:
            self._changed.wait_for(lambda: self._items or self._closed)
            if not self._items:
                raise StopIteration
            self._changed.notify_all()
            return self._items.popleft()
