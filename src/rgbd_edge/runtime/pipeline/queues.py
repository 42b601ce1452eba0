"""The bounded queue between two stages, and an output with its queue and its thread."""

import logging
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, nullcontext
from pathlib import Path
from typing import Any, Generic, TypeVar

from rgbd_edge.core.errors import InputError
from rgbd_edge.runtime.outputs import FileOutput

logger = logging.getLogger(__name__)

T = TypeVar("T")
Output = Callable[[T], None] | AbstractContextManager[Callable[[T], None]]

_LIVE_BACKLOG = 32  # a second at 30 FPS. Each entry holds a frame's images.
_FILE_BACKLOG = 4


class Channel(Generic[T]):
    """When full, a lossy channel drops its oldest item, and any other makes the writer wait.

    `queue.Queue` can do neither that nor, before Python 3.13, wake both ends to stop.
    """

    def __init__(self, size: int, lossy: bool, changed: threading.Condition | None = None) -> None:
        self.size, self.lossy = size, lossy
        self.dropped = 0
        self._items: deque[T] = deque()
        self._changed = changed or threading.Condition()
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

    @property
    def ready(self) -> bool:
        """Reading would not wait."""
        return bool(self._items) or self._closed

    def __iter__(self) -> Iterator[T]:
        return self

    def __next__(self) -> T:
        with self._changed:
            self._changed.wait_for(lambda: self.ready)
            if not self._items:
                raise StopIteration
            self._changed.notify_all()
            return self._items.popleft()


class Turns(Generic[T]):
    """Reads several channels in turn, so that each gets a fair share.

    Attributes:
        open: The channels that have not ended yet. The first has the next turn.
        strict: Wait for a channel whose turn it is, which makes the order the same in every run.
    """

    def __init__(self) -> None:
        self.open: list[Channel[T]] = []
        self.strict = False
        self._changed = threading.Condition()

    def add(self, size: int) -> Channel[T]:
        self.open.append(Channel(size, False, self._changed))
        return self.open[-1]

    def take(self, timeout_s: float | None) -> T | None:
        """The next item. None if the time ran out, or a channel ended."""
        with self._changed:
            waited = self.open[:1] if self.strict else self.open
            channel = self._changed.wait_for(
                lambda: next((one for one in waited if one.ready), None), timeout_s
            )
            if channel is None:
                return None
            item, others = next(channel, None), [one for one in self.open if one is not channel]
            self.open = others if item is None else [*others, channel]
            return item


class Outlet:
    """`source` names the only camera whose items it takes."""

    def __init__(
        self, output: Output[Any], name: str, newest_only: bool = False, source: str | None = None
    ) -> None:
        if not (callable(output) or isinstance(output, AbstractContextManager)):
            raise InputError(f"An output is a function, not {output!r}. Give files as `jsonl` or `save`.")
        self.name, self.newest_only, self.source = name, newest_only, source
        self.path: Path | None = output.path if isinstance(output, FileOutput) else None
        self._output = output if isinstance(output, AbstractContextManager) else nullcontext(output)
        self.channel: Channel[Any] = Channel(1, lossy=True)
        self.thread = threading.Thread(target=self._run, name="rgbd-output", daemon=True)
        self._told = False

    def start(self, live: bool, failures: list[BaseException], stop: Callable[[], None]) -> None:
        """Open the output in the caller's thread. Its own thread closes it, so none waits for another."""
        if not self.newest_only:
            self.channel = Channel(_LIVE_BACKLOG if live else _FILE_BACKLOG, lossy=live)
        self._failures, self._stop, self._stack = failures, stop, ExitStack()
        self._sink = self._stack.enter_context(self._output)
        self.thread.start()

    def put(self, item: Any, source: str | None) -> None:
        if self.source not in (None, source):
            return
        self.channel.put(item)
        if self.lost and self.channel.lossy and not self._told and self.thread.is_alive():
            self._told = True
            logger.warning("%s is slower than the camera, and misses frames.", self.name)

    @property
    def lost(self) -> int:
        return 0 if self.newest_only else self.channel.dropped

    def _run(self) -> None:
        try:
            with self._stack:
                for item in self.channel:
                    self._sink(item)
                if self._failures:  # the output sees it, as in any `with` block
                    raise self._failures[0]
        except BaseException as error:  # raised again in the caller's thread
            if error not in self._failures:
                self._failures.append(error)
                self._stop()
            self.channel.close(discard=True)
