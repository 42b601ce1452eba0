"""One ordinary camera or video file, through OpenCV."""

import logging
import threading
import time
from collections import deque
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from rgbd_edge.capture.options import parse_mode
from rgbd_edge.capture.source import Reader
from rgbd_edge.core.errors import CameraError, InputError

logger = logging.getLogger(__name__)

TimedImage = tuple[float | None, np.ndarray]  # seconds if they are known, and RGB

STALL_S = 2.0
_START_S = 5.0  # a USB camera takes seconds over its first frame
# Streams with no container carry no times, and FFmpeg makes up 25 frames a second for them.
_UNTIMED = (".h264", ".264", ".avc", ".h265", ".265", ".hevc", ".mjpeg", ".mjpg", ".jpg", ".jpeg", ".png")


def is_camera(name: str) -> bool:
    return name.isdecimal() or name.startswith(("/dev/video", "/dev/v4l/"))


class VideoReader(Reader[TimedImage]):
    """Gives (time_s, RGB image).

    `name` is a camera's number or device, or a file. A file gives every frame. A camera gives its newest,
    timed on arrival, and raises CameraError when it is absent, stalls or is lost. A file's times
    come from `rate_hz` if that is stated, or else from its container. They are None if it has none.
    """

    def __init__(self, name: str | int | Path, mode: str | None = None, rate_hz: float | None = None) -> None:
        self.name = str(name)
        self.live = is_camera(self.name)
        self._closed = threading.Event()
        if (rate_hz if self.live else mode) is not None:
            kind, option = ("a camera", "rate_hz") if self.live else ("a file", "mode")
            raise InputError(f"{self.name} is {kind}, and has no use for `{option}`. Leave it out.")
        if not self.live:
            self._capture = _open_file(Path(self.name).expanduser())
            self._stream = self._play(rate_hz)
            return
        self._capture = _open_camera(self.name, mode)
        self._newest: deque[TimedImage | None] = deque(maxlen=1)
        self._arrived = threading.Condition()
        self._stream = self._watch()
        # Reading without pause keeps the driver's queue from going stale, and lets a stall time out.
        self._thread = threading.Thread(target=self._drain, name=f"camera {name}", daemon=True)
        self._thread.start()

    def _play(self, rate_hz: float | None) -> Iterator[TimedImage]:
        own_hz, stated = self._capture.get(cv2.CAP_PROP_FPS), self._capture.get(cv2.CAP_PROP_FRAME_COUNT)
        timed = own_hz > 0 and not self.name.lower().endswith(_UNTIMED)
        count, time_s = 0, None
        while (read := self._capture.read())[0]:
            if rate_hz:
                time_s = count / rate_hz
            elif timed:
                stamp_s = self._capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
                # OpenCV loses the stamps of the last frames, which wait in the decoder.
                time_s = stamp_s if time_s is None or stamp_s > time_s else time_s + 1 / own_hz
            count += 1
            yield time_s, cv2.cvtColor(read[1], cv2.COLOR_BGR2RGB)
        if not count:
            raise InputError(f"{self.name} holds no frame that OpenCV can decode. Convert it to MP4 or AVI.")
        if count < stated - 1:
            logger.warning("%s ended after %d of %d frames. It may be cut short.", self.name, count, stated)

    def _drain(self) -> None:
        try:
            while not self._closed.is_set() and (read := self._capture.read())[0]:
                self._offer((time.monotonic(), read[1]))
        finally:
            self._capture.release()
            self._offer(None)

    def _offer(self, image: TimedImage | None) -> None:
        with self._arrived:
            self._newest.append(image)
            self._arrived.notify()

    def _watch(self) -> Iterator[TimedImage]:
        patience_s = _START_S
        while True:
            with self._arrived:
                if not self._arrived.wait_for(lambda: self._newest, patience_s):
                    raise CameraError(
                        f"Camera {self.name} sent nothing for {patience_s:g} s. Check its cable. Two cameras "
                        "may need separate USB controllers or a smaller `mode`."
                    )
                image = self._newest.pop()
            if self._closed.is_set():
                return
            if image is None:
                raise CameraError(f"Camera {self.name} was lost. Check its cable and power.")
            patience_s = STALL_S
            yield image[0], cv2.cvtColor(image[1], cv2.COLOR_BGR2RGB)

    def close(self) -> None:
        if self._closed.is_set():
            return
        self._closed.set()
        super().close()
        if self.live:
            self._thread.join(STALL_S / 2)  # it releases the camera, whenever its read returns
        else:
            self._capture.release()


def _open_file(path: Path) -> cv2.VideoCapture:
    if not path.is_file():  # OpenCV would take anything else for an address or a pipeline
        raise InputError(f"There is no video file {path}. Check the path.")
    capture = cv2.VideoCapture(str(path.absolute()))
    if not capture.isOpened():
        raise InputError(f"{path} is damaged or not a video that OpenCV reads. Convert it to MP4 or AVI.")
    capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 0)  # a calibration describes the pixels as stored
    return capture


def _open_camera(name: str, mode: str | None) -> cv2.VideoCapture:
    wanted = parse_mode(mode) if mode else None
    if name.isdecimal() and len(name) > 2:  # OpenCV reads the hundreds as a choice of driver
        raise InputError(f"{name} is not a camera's number. Give 0 to 99, or the path of its device.")
    capture = cv2.VideoCapture(int(name)) if name.isdecimal() else cv2.VideoCapture(name, cv2.CAP_V4L2)
    if not capture.isOpened():
        found = ", ".join(sorted(map(str, Path("/dev").glob("video*")))) or "none"
        raise CameraError(
            f"Camera {name} is absent or in use (video devices found: {found}). Plug it in, close other "
            "programs that use it, and check that you are in the group 'video'."
        )
    if not wanted:
        return capture
    width, height, rate_hz = wanted
    # Many cameras reach their larger and faster modes only when they compress.
    for compressed in (False, True):
        if compressed:
            capture.set(cv2.CAP_PROP_FOURCC, cv2.VideoWriter.fourcc(*"MJPG"))
        capture.set(cv2.CAP_PROP_FRAME_WIDTH, width)
        capture.set(cv2.CAP_PROP_FRAME_HEIGHT, height)
        if rate_hz:
            capture.set(cv2.CAP_PROP_FPS, rate_hz)
        size = capture.get(cv2.CAP_PROP_FRAME_WIDTH), capture.get(cv2.CAP_PROP_FRAME_HEIGHT)
        own_hz = capture.get(cv2.CAP_PROP_FPS)
        if size == (width, height) and (not rate_hz or own_hz <= 0 or abs(own_hz - rate_hz) < 1):
            return capture
    capture.release()
    raise InputError(
        f"Camera {name} lacks that mode and offers {size[0]:g}x{size[1]:g}@{own_hz:g} in its place. "
        "`v4l2-ctl --list-formats-ext` lists its modes."
    )
