"""Pausing, stepping and replaying files from the page."""

import logging
import threading
import time
from collections.abc import Callable
from typing import Literal

from rgbd_edge.core.errors import InputError
from rgbd_edge.runtime.outputs import Sink

logger = logging.getLogger(__name__)

HOLD_S = 30.0  # for which the view of a recording that has ended waits for a page
_POLL_S = 0.05

Action = Literal["play", "pause", "step", "replay"]


class Playback:
    """The page's threads give the orders, and the pipeline's threads wait on them.

    Attributes:
        live: A camera cannot be paused.
        replay: Plays the files again into a sink. None where that cannot be done, and then nothing is held.
        asked_s: `time.monotonic()` when a page last asked for news.
    """

    def __init__(self, stopping: Callable[[], bool] = lambda: False) -> None:
        self.live, self.stopping = True, stopping
        self.replay: Callable[[Sink], None] | None = None
        self.asked_s = -float("inf")
        self._steps: int | None = None  # the frames that may pass while it is paused
        self._ended = False
        self._changed = threading.Condition()

    @property
    def state(self) -> str:
        if self._ended:
            return "ended"
        return "live" if self.live else "playing" if self._steps is None else "paused"

    def order(self, action: Action) -> None:
        with self._changed:
            if self.live or (self._ended and not self.replay):
                raise InputError("This source cannot be paused or played again.")
            if action == "replay" and not self._ended:
                raise InputError("Let the recording end first, so that its outputs are whole.")
            self._steps = {"pause": 0, "step": (self._steps or 0) + 1}.get(action)
            self._ended &= action == "pause"
            self._changed.notify_all()

    def wait_for_turn(self) -> None:
        """Call it before each frame."""
        with self._changed:
            while self._steps == 0 and not self.stopping():
                self._changed.wait(_POLL_S)
            if self._steps:
                self._steps -= 1

    def hold(self, new_pass: Callable[[], Sink]) -> None:
        """At the source's end: stay for as long as a page is open, and replay when it asks."""
        self._ended, self._steps, ended_s = not self.live, None, time.monotonic()
        if self.live or not self.replay or self.stopping():
            return
        logger.info(
            "The source has ended. The view stays until no page was open for %g s, or Ctrl-C.", HOLD_S
        )
        while not self.stopping() and time.monotonic() < max(ended_s, self.asked_s) + HOLD_S:
            if not self._ended:
                self.replay(new_pass())
                self._ended, self._steps = True, None
            time.sleep(_POLL_S)
