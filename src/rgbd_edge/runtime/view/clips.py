"""The last few seconds of raw frames, saved on request."""

import logging
import math
import os
import shutil
import sys
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable
from http import HTTPStatus
from pathlib import Path

from rgbd_edge.capture.recorder import Recorder
from rgbd_edge.core.errors import RgbdError
from rgbd_edge.core.frame import Frame
from rgbd_edge.runtime.outputs import file_name
from rgbd_edge.runtime.view.server import Refusal

logger = logging.getLogger(__name__)

MAX_SPAN_S = 5.0
MAX_BYTES = 256 * 2**20
MAX_FRAMES = 1000
SAVE_INTERVAL_S = 5.0
SPARE_DISK_BYTES = 512 * 2**20  # a robot with a full disk is worse off than one without a clip
_FAILURE_SHOWN_S = 10.0
_GRACE_S = 0.6  # for which a clip goes on being saved once the run is told to stop


class Clips:
    """A ring of frames. It ages only as frames come, so the moments before a stall can still be saved.

    Args:
        folder: Each saved clip is a new folder in this one.
        check: Raises if a clip must not be saved at the path that it is given.
        stopping: Whether the run was told to stop, and so cannot wait for a long clip.
    """

    def __init__(
        self,
        folder: Path,
        check: Callable[[Path], None] = lambda path: None,
        stopping: Callable[[], bool] = lambda: False,
    ) -> None:
        self._check, self._stopping = check, stopping
        self._folder = folder.expanduser().absolute()
        self._ring: deque[tuple[float, Frame, str | None]] = deque()
        self._bytes = 0
        self._lock = threading.Lock()
        self._saver: threading.Thread | None = None
        self._next_save_s = -math.inf
        self._end_s = math.inf
        self._outcome = {"state": "idle", "message": ""}

    def add(self, frame: Frame, source: str | None) -> None:
        now_s, ring = time.monotonic(), self._ring
        with self._lock:
            ring.append((now_s, frame, source))
            self._bytes += _size_bytes(frame)
            while len(ring) > 1 and (
                self._bytes > MAX_BYTES or len(ring) > MAX_FRAMES or now_s - ring[0][0] > MAX_SPAN_S
            ):
                self._bytes -= _size_bytes(ring.popleft()[1])

    def clear(self) -> None:
        with self._lock:
            self._ring.clear()
            self._bytes = 0

    def status(self) -> dict:
        with self._lock:
            if self._outcome["state"] == "failed" and time.monotonic() > self._next_save_s + _FAILURE_SHOWN_S:
                self._outcome = {"state": "idle", "message": ""}  # the log keeps it
            span_s = self._ring[-1][0] - self._ring[0][0] if self._ring else 0.0
            return {"frames": len(self._ring), "span_s": span_s, **self._outcome}

    def save(self) -> None:
        """Start writing what the ring holds. `status` tells how it went."""
        with self._lock:
            if not self._ring:
                raise Refusal(HTTPStatus.CONFLICT, "There are no frames to save yet.")
            if self._outcome["state"] == "saving" or time.monotonic() < self._next_save_s:
                raise Refusal(
                    HTTPStatus.TOO_MANY_REQUESTS,
                    f"Clips are saved one at a time, and {SAVE_INTERVAL_S:g} s apart. Try again shortly.",
                )
            self._next_save_s = time.monotonic() + SAVE_INTERVAL_S
            frames: dict[str | None, deque[Frame]] = {}
            for _, frame, source in self._ring:
                frames.setdefault(source, deque()).append(frame)
            self._outcome = {"state": "saving", "message": f"Saving {len(self._ring)} frames"}
            self._saver = threading.Thread(target=self._save, args=(frames,), name="view-clip")
            self._saver.start()

    def close(self) -> None:
        """Wait for a clip that is being saved."""
        with self._lock:
            saver, self._next_save_s = self._saver, math.inf
        while saver and saver.is_alive():
            if self._stopping():
                self._end_s = min(self._end_s, time.monotonic() + _GRACE_S)
            saver.join(0.02)

    def _save(self, frames: dict[str | None, deque[Frame]]) -> None:
        state, message = "failed", "The clip could not be saved. See the log."
        try:
            if sys.platform == "linux":  # where this holds only for this thread, and those that it starts
                os.nice(5)  # detection comes first
            self._check(self._folder / "clip")
            several = len(frames) > 1
            messages = [
                self._write(own, f"{file_name(str(name))}-" * several) for name, own in frames.items()
            ]
            state, message = "saved", ". ".join(messages)
        except OSError as error:
            message = f"Cannot save a clip in {self._folder}: {error.strerror}. Choose another folder."
        except RgbdError as error:
            message = str(error)
        finally:
            logger.log(logging.INFO if state == "saved" else logging.WARNING, "%s", message)
            self._outcome = {"state": state, "message": message}

    def _write(self, frames: deque[Frame], name: str) -> str:
        self._folder.mkdir(parents=True, exist_ok=True)
        if shutil.disk_usage(self._folder).free < sum(map(_size_bytes, frames)) + SPARE_DISK_BYTES:
            raise RgbdError(f"The disk of {self._folder} is nearly full. Free some space to save a clip.")
        total = len(frames)
        folder = tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-") + name, dir=self._folder)
        with Recorder(folder) as recorder:
            while frames and time.monotonic() < self._end_s:
                recorder.add(frames.popleft())
        count = f"{recorder.written} of {total}" if frames else total
        return f"Saved {count} frames to {folder}"


def _size_bytes(frame: Frame) -> int:
    return sum(image.nbytes for image in (frame.color, frame.depth) if image is not None)
