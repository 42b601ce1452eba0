"""One output, with its queue and its thread."""

import logging
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from typing import Any

from rgbd_edge.runtime.pipeline.channel import Channel

logger = logging.getLogger(__name__)

Output = Callable[[Any], None] | AbstractContextManager[Callable[[Any], None]]

_LIVE_BACKLOG = 32  # a second at 30 FPS. Each entry holds a frame's images.
_FILE_BACKLOG = 4


class Outlet:
    def __init__(self, output: Output, name: str, newest_only: bool = False) -> None:
        self.name, self.newest_only = name, newest_only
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

    def put(self, item: Any) -> None:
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
