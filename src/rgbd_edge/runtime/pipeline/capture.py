"""Reading a source, and opening a lost camera again."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass
from itertools import chain, islice
from typing import TYPE_CHECKING

from rgbd_edge.capture.source import Source
from rgbd_edge.capture.streams import GAP_S, STALL_S
from rgbd_edge.core.errors import CameraError, InputError, RgbdError
from rgbd_edge.core.files import StrPath
from rgbd_edge.core.frame import Frame
from rgbd_edge.runtime.mount import Mount
from rgbd_edge.runtime.result import MAX_SILENCE_S, time_between

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from rgbd_edge.capture.options import SourceOptions

logger = logging.getLogger(__name__)

_POLL_S = 0.05
_READ_GRACE_S = 0.4  # for a read to return, before its camera is closed under it
_MAX_HUNG_THREADS = 8
_MAX_PAUSE_S = 0.5  # a longer pause in a recording is cut short
_LEAST_SILENCE_S, _SILENT_PERIODS = 0.5, 3
_SURVEY_FRAMES = 5

AnySource = StrPath | Source | Callable[[], Source]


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


class CameraConfig:
    """One of a pipeline's several sources, with the settings that are its own.

    Args:
        source: What a `Pipeline` takes as its only source.
        name: What results call it. The default is `source` as it was given.
        mount: Its pose on the robot, or "auto" to take that from the floor. The default is the detector's.
        recovery: How it is opened again after a loss. The default is the pipeline's.
        **source_options: They win over those that the pipeline gives to all its sources.
    """

    def __init__(
        self,
        source: AnySource,
        name: str | None = None,
        mount: Mount | StrPath | None = None,
        recovery: Recovery | None = None,
        **source_options: "Unpack[SourceOptions]",
    ) -> None:
        if not isinstance(name, str | None):
            raise InputError(f"A camera's `name` must be text, not {name!r}.")
        self.source, self.name, self.mount, self.recovery = source, name, mount, recovery
        self.source_options = source_options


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
    """Hands each frame to `deliver`, which returns whether it wants another.

    Attributes:
        pace: Play files no faster than they were captured.
        patient: Keep trying a camera that is absent at the start. `absent` then holds the reason.
        decoder: Runs the reads, in place of this source's own thread.
        survey: Gets the first few frames, before any is delivered.
    """

    def __init__(
        self,
        opener: Callable[[], Source],
        deliver: Callable[[Captured], bool],
        recovery: Recovery | None,
    ) -> None:
        self._opener, self._deliver, self._recovery = opener, deliver, recovery
        self.pace = self.patient = False
        self.survey: Callable[[list[Frame]], None] | None = None
        self.decoder: Executor | None = None
        self.absent: BaseException | None = None
        self.source: Source | None = None  # as it was first opened
        self._period_s = MAX_SILENCE_S
        self.live, self.description = False, "The source"
        self.opened, self.wanted, self.stopped = threading.Event(), threading.Event(), threading.Event()
        self.reopens, self.down_s = 0, 0.0
        self._count, self._skipped = 0, dict.fromkeys(("unpaired", "lost", "dropped"), 0)
        self._last_s: float | None = None
        self._session: _Session | None = None
        self._left_behind: list[threading.Thread] = []

    def skipped(self) -> dict[str, int]:
        """What the source counted as not given, over all its openings."""
        source = self._session and self._session.source
        return {name: count + getattr(source, name, 0) for name, count in self._skipped.items()}

    @property
    def holds_camera(self) -> bool:
        """False while it is being opened, when there is nothing to close."""
        return self.live and bool(self._session and self._session.source)

    @property
    def silent(self) -> bool:
        """A live camera that is lost, or whose next frame is overdue."""
        limit_s = min(max(_SILENT_PERIODS * self._period_s, _LEAST_SILENCE_S), MAX_SILENCE_S)
        lost = not (self._session and self._session.delivered and self._session.error is None)
        return self.live and (lost or time.monotonic() - (self._last_s or 0) > limit_s)

    def stop(self) -> None:
        self.stopped.set()
        self.wanted.set()

    @property
    def lingering(self) -> bool:
        return any(thread.is_alive() for thread in self._left_behind)

    def run(self) -> None:
        wait_s, told = 0.0, ""
        while True:
            self._skipped, self._session = self.skipped(), None
            session = self._session = _Session(self._read)
            error = self._watch(session)
            self._left_behind = [one for one in self._left_behind + session.threads if one.is_alive()]
            if self.stopped.is_set() or error is None:
                for thread in session.threads:
                    thread.join(STALL_S if session.source else 0)
                if session.close_error:
                    raise session.close_error
                if self.holds_camera and any(thread.is_alive() for thread in session.threads):
                    raise self.not_stopping()
                return
            if (
                self.patient
                and self._recovery
                and isinstance(error, CameraError)
                and not self.opened.is_set()
            ):
                self.live, self.absent = True, error
                self.opened.set()
                self.wanted.wait()
                if self.stopped.is_set():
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
        if self.source is None:
            self.source, self.live, self.description = source, source.live, source.description
            self.opened.set()
        self.wanted.wait()
        frames: Iterator[Frame] = source
        if self.survey and not self.stopped.is_set():
            session.waiting_since_s = time.monotonic()
            stride = 3 if self.live else 1  # a camera's very first frames are often poor
            self.survey(first := list(islice(source, 0, stride * _SURVEY_FRAMES, stride)))
            self.survey, frames = None, source if self.live else chain(first, source)
            del first
        due_s, stamp_s = 0.0, None
        while not (session.given_up or self.stopped.is_set()):
            asked_s = session.waiting_since_s = time.monotonic()
            frame = self.decoder.submit(next, frames, None).result() if self.decoder else next(frames, None)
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
                else:
                    self._period_s = now_s - self._last_s
            elif self.pace and not self.live:
                step_s = min(time_between(stamp_s, frame.timestamp_s), _MAX_PAUSE_S)
                due_s, stamp_s = max(due_s + step_s, now_s), frame.timestamp_s
                self.stopped.wait(due_s - now_s)
            self._last_s, session.delivered = time.monotonic(), True
            self._count += 1
            capture_ms = 1000 * (now_s - asked_s)
            captured = Captured(frame, self._count, self.reopens, self.down_s, self._last_s, capture_ms)
            if not self._deliver(captured):
                self.stop()
