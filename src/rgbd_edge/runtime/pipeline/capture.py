"""Reading a source, and opening a lost camera again."""

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from rgbd_edge.capture.source import Source
from rgbd_edge.capture.streams import GAP_S, STALL_S
from rgbd_edge.core.errors import CameraError, RgbdError
from rgbd_edge.core.frame import Frame

logger = logging.getLogger(__name__)

_POLL_S = 0.05
_READ_GRACE_S = 0.4  # for a read to return, before its camera is closed under it
_MAX_HUNG_THREADS = 8
_MAX_PAUSE_S = 0.5  # a longer pause in a recording is cut short


@dataclass(frozen=True)
class Recovery:
    """How a lost camera is opened again. The wait doubles after each failure.

    Attributes:
        hang_s: A read that takes longer is given up. Drivers notice an ordinary stall sooner.
        open_s: The same for opening the camera again.
    """

    first_wait_s: float = 0.25
    max_wait_s: float = 5.0
    hang_s: float = 2 * STALL_S
    open_s: float = 30.0


@dataclass(frozen=True)
class Captured:
    """`number`, `reopens` and `down_s` count from the start, so a dropped frame takes no news with it."""

    frame: Frame
    number: int
    reopens: int
    down_s: float
    arrived_s: float
    capture_ms: float


class _Session:
    """One opening of the source. It has its own thread, which can be left behind in a call that hangs."""

    def __init__(self, read: Callable[["_Session"], None]) -> None:
        self.source: Source | None = None
        self.error: BaseException | None = None
        self.close_error: Exception | None = None
        self.waiting_since_s: float | None = time.monotonic()
        self.given_up = self.delivered = False
        self._closing = threading.Lock()
        self.threads = [threading.Thread(target=self._run, args=(read,), name="rgbd-read", daemon=True)]
        self.threads[0].start()

    def _run(self, read: Callable[["_Session"], None]) -> None:
        try:
            read(self)
        except BaseException as error:  # raised again in the caller's thread
            self.error = error
        self.waiting_since_s = time.monotonic()
        self._close()

    def _close(self) -> None:
        if self.source is not None and self._closing.acquire(blocking=False):
            try:
                self.source.close()
            except Exception as error:
                self.close_error = error

    def give_up(self) -> None:
        self.given_up = True
        self.threads[0].join(_READ_GRACE_S)
        if self.threads[0].is_alive() and self.source is not None and self.source.live:
            closer = threading.Thread(target=self._close, name="rgbd-close", daemon=True)
            closer.start()
            self.threads.append(closer)


class Capture:
    """Hands each frame to `deliver`, which returns whether it wants another."""

    def __init__(
        self,
        opener: Callable[[], Source],
        deliver: Callable[[Captured], bool],
        recovery: Recovery | None,
        pace: bool,
    ) -> None:
        self._opener, self._deliver, self._recovery, self._pace = opener, deliver, recovery, pace
        self.live, self.description = False, "The source"
        self.opened, self.wanted, self.stopped = threading.Event(), threading.Event(), threading.Event()
        self.reopens, self.down_s = 0, 0.0
        self._count = self._unpaired_before = 0
        self._last_s: float | None = None
        self._session: _Session | None = None
        self._left_behind: list[threading.Thread] = []

    @property
    def unpaired(self) -> int:
        source = self._session and self._session.source
        return self._unpaired_before + (source.unpaired if source else 0)

    def stop(self) -> None:
        self.stopped.set()
        self.wanted.set()

    @property
    def lingering(self) -> bool:
        return any(thread.is_alive() for thread in self._left_behind)

    def run(self) -> None:
        wait_s, told = 0.0, ""
        while True:
            self._unpaired_before, self._session = self.unpaired, None
            session = self._session = _Session(self._read)
            error = self._watch(session)
            self._left_behind = [one for one in self._left_behind + session.threads if one.is_alive()]
            if self.stopped.is_set() or error is None:
                for thread in session.threads:
                    thread.join(STALL_S)
                if session.close_error:
                    raise session.close_error
                if self.live and any(thread.is_alive() for thread in session.threads):
                    raise self.not_stopping()
                return
            # A camera that is still coming back may refuse its mode, or its device file.
            curable = CameraError if session.source else (RgbdError, OSError)
            if not (self.live and self._recovery and isinstance(error, curable)):
                raise error
            if len(self._left_behind) > _MAX_HUNG_THREADS:
                raise CameraError(f"The driver of {self.description} keeps hanging. Start the program again.")
            if session.delivered:
                wait_s, told = 0.0, ""
            if str(error) != told:  # a camera that stays away for days must not fill the log
                told = str(error)
                logger.warning("%s Trying again until it is back.", told)
            wait_s = min(max(2 * wait_s, self._recovery.first_wait_s), self._recovery.max_wait_s)
            if self.stopped.wait(wait_s):
                return

    def not_stopping(self) -> CameraError:
        return CameraError(f"{self.description} did not stop. Plug it in again.")

    def _watch(self, session: _Session) -> BaseException | None:
        """Wait for the session to end, and return what ended it."""
        reader = session.threads[0]
        while reader.is_alive() and not self.stopped.is_set():
            reader.join(_POLL_S)
            limits, since_s = self._recovery or Recovery(), session.waiting_since_s
            limit_s = limits.hang_s if session.source else limits.open_s
            if self.live and since_s is not None and time.monotonic() - since_s > limit_s:
                error = session.error
                session.give_up()
                return error or CameraError(f"{self.description} did not answer for {limit_s:g} s.")
        session.give_up()
        return session.error

    def _read(self, session: _Session) -> None:
        source = session.source = self._opener()
        session.waiting_since_s = None
        if not self.opened.is_set():
            self.live, self.description = source.live, source.description
            self.opened.set()
        self.wanted.wait()
        due_s, stamp_s = 0.0, 0.0
        while not (session.given_up or self.stopped.is_set()):
            asked_s = session.waiting_since_s = time.monotonic()
            frame = next(source, None)
            session.waiting_since_s = None
            if frame is None or session.given_up:
                return
            now_s = time.monotonic()
            if self.live and self._last_s is not None:
                if not session.delivered:
                    self.reopens += 1
                    logger.warning("%s is back after %.1f s.", self.description, now_s - self._last_s)
                if not session.delivered or now_s - asked_s > GAP_S:
                    self.down_s += now_s - self._last_s
            elif self._pace and not self.live:
                step_s = min(max(frame.timestamp_s - stamp_s, 0), _MAX_PAUSE_S)
                due_s, stamp_s = max(due_s + step_s, now_s), frame.timestamp_s
                self.stopped.wait(due_s - now_s)
            self._last_s, session.delivered = time.monotonic(), True
            self._count += 1
            capture_ms = 1000 * (now_s - asked_s)
            captured = Captured(frame, self._count, self.reopens, self.down_s, self._last_s, capture_ms)
            if not self._deliver(captured):
                self.stop()
