"""Cameras and recordings that deliver color and depth as two timed streams."""

import logging
import math
import threading
import time
from abc import abstractmethod
from collections.abc import Collection, Iterator
from typing import Any

import cv2
import numpy as np

from rgbd_edge.calibrate.rig import Rig
from rgbd_edge.calibrate.rig_files import read_rig
from rgbd_edge.capture.options import SourceOptions
from rgbd_edge.capture.pairing import Pair, pair_stream
from rgbd_edge.capture.source import Aligner, Source
from rgbd_edge.core.errors import CameraError, InputError
from rgbd_edge.core.frame import Frame

logger = logging.getLogger(__name__)

Image = tuple[str, float, Any]  # "color" or "depth", its seconds, and what `_frame` takes

POLL_MS = 200
GAP_S = 1.0
STALL_S = 5.0
STOP_S = 3.0
_MAX_UNPAIRED_RUN = 120
_MAX_HELD = 30
# Each layout's channels, and its conversion to RGB. OpenCV names a Bayer pattern by its second row.
COLOR_LAYOUTS = {
    "rgb": (3, None),
    "bgr": (3, cv2.COLOR_BGR2RGB),
    "rgba": (4, cv2.COLOR_RGBA2RGB),
    "bgra": (4, cv2.COLOR_BGRA2RGB),
    "yuyv": (2, cv2.COLOR_YUV2RGB_YUYV),
    "uyvy": (2, cv2.COLOR_YUV2RGB_UYVY),
    "mono": (1, cv2.COLOR_GRAY2RGB),
    "bayer_rggb": (1, cv2.COLOR_BayerBG2RGB),
    "bayer_bggr": (1, cv2.COLOR_BayerRG2RGB),
    "bayer_gbrg": (1, cv2.COLOR_BayerGR2RGB),
    "bayer_grbg": (1, cv2.COLOR_BayerGB2RGB),
}


class StreamSource(Source):
    """Pairs the images by time. A driver calls `_calibrate` and writes `_images`."""

    _sensors: Collection[str] = ("color", "depth")
    _patience_s = 0.5  # how long an image waits for its partner, in its stream's time

    def __init__(self, description: str, options: SourceOptions) -> None:
        super().__init__(description)
        self._options = options
        path, unit = options.get("calibration"), options.get("calibration_unit")
        self._given_rig = Rig().updated(read_rig(path, unit=unit, partial=True) if path else None)
        self._units_per_meter = options.get("depth_units_per_meter") or self._given_rig.depth_units_per_meter
        self._unpaired_run = 0
        self._least_skew_s = math.inf

    @abstractmethod
    def _images(self) -> Iterator[Image]:
        """The images of both sensors, as they arrive."""

    def _frame(self, time_s: float, color: Any, depth: Any) -> Frame:
        """From what `Aligner.frame` takes, unless a driver decodes here. Either image may be None."""
        try:
            return self._aligner.frame(color, depth, time_s)
        except InputError as error:  # a lens that does not fit its images
            raise InputError(f"{self.description}: {error}") from error

    def _calibrate(self, own: Rig) -> None:
        """Use the device's rig, with what a given calibration states in its place."""
        if self._given_rig.second and not own.second:
            raise InputError(
                f"{self._options['calibration']} describes two cameras, but {self.description} needs no "
                "alignment. Give a calibration of the one camera alone."
            )
        self._aligner = Aligner(own.updated(self._given_rig), self._options)

    def _frames(self) -> Iterator[Frame]:
        for pair in self._pairs() if self.live else self._if_any_paired(self._pairs()):
            yield self._frame(*pair)

    def _pairs(self) -> Iterator[Pair]:
        if len(self._sensors) == 1:
            for sensor, time_s, image in self._images():
                yield (time_s, image, None) if sensor == "color" else (time_s, None, image)
            return
        max_skew_ms = self._options.get("max_skew_ms")
        max_skew_s = None if max_skew_ms is None else max_skew_ms / 1000
        for pair in pair_stream(self._noting_skew(), max_skew_s, self._skip, self._patience_s):
            self._unpaired_run = 0
            if pair[1] is not None and pair[2] is not None:
                self._least_skew_s = math.inf
            yield pair

    def _noting_skew(self) -> Iterator[Image]:
        latest_s: dict[str, float] = {}
        for image in self._images():
            latest_s[image[0]] = image[1]
            if len(latest_s) == 2:
                self._least_skew_s = min(self._least_skew_s, abs(latest_s["color"] - latest_s["depth"]))
            yield image

    def _if_any_paired(self, pairs: Iterator[Pair]) -> Iterator[Pair]:
        """Refuse a recording whose two sensors never meet: a short one before it gives any frame."""
        held, paired, count = [], False, 0
        for count, pair in enumerate(pairs, 1):
            held.append(pair)
            paired = paired or len(self._sensors) == 1 or (pair[1] is not None and pair[2] is not None)
            if paired or count > _MAX_HELD:
                yield from held
                held.clear()
        if not paired and (self._least_skew_s < math.inf or not count):
            raise self._no_pairs()
        yield from held

    def _skip(self) -> None:
        self.unpaired += 1
        self._unpaired_run += 1
        if self.live and self._unpaired_run > _MAX_UNPAIRED_RUN:
            raise self._no_pairs()

    def _no_pairs(self) -> InputError:
        if self._least_skew_s == math.inf:
            return InputError(f"{self.description} holds no pair of color and depth. Record both streams.")
        skew_ms = 1000 * self._least_skew_s
        return InputError(
            f"Color and depth of {self.description} are at least {skew_ms:.0f} ms apart, too far to pair. "
            f"Check that one clock stamps both. For a still scene, set `max_skew_ms` to {int(skew_ms) + 1}."
        )


class SdkSource(StreamSource):
    """Polls an SDK, which may stall or hang. A driver writes `_poll` and `_stop`."""

    live = True
    _stall_remedy = "Check its cable and power, or plug it in again."

    def __init__(self, description: str, options: SourceOptions) -> None:
        super().__init__(description, options)
        self._closed = False
        self._in_sdk = threading.Lock()  # another thread may close us, and must not free what a poll reads

    @abstractmethod
    def _poll(self) -> list[Image] | None:
        """Copies of the images that arrive within POLL_MS, or None at the end of a recording."""

    @abstractmethod
    def _stop(self) -> None:
        """Release the device."""

    def _images(self) -> Iterator[Image]:
        latest_s: dict[str, float] = {}
        waiting_since_s = time.monotonic()
        while True:
            with self._in_sdk:
                images = None if self._closed else self._poll()
            if images is None:
                return
            # A stalled sensor's last image comes again with each new one of the other.
            fresh = [image for image in images if latest_s.get(image[0]) != image[1]]
            waited_s = time.monotonic() - waiting_since_s
            if not fresh:
                if self.live and waited_s > STALL_S:
                    raise CameraError(
                        f"{self.description} sent nothing for {STALL_S:g} s. {self._stall_remedy}"
                    )
                continue
            if self.live and latest_s and waited_s > GAP_S:
                logger.warning("%s resumed after a gap of %.1f s.", self.description, waited_s)
            latest_s.update(image[:2] for image in fresh)
            yield from fresh
            waiting_since_s = time.monotonic()  # time spent by the reader is no stall

    def _not_starting(self, cause: object) -> CameraError:
        remedy = "Close other programs that use it, and check the permissions of its USB device."
        return CameraError(f"{self.description} does not start: {cause}. {remedy}")

    def _disconnected(self, cause: object = "no answer") -> CameraError:
        return CameraError(f"{self.description} was lost ({cause}). Check its cable and power.")

    def close(self) -> None:
        super().close()
        if self._closed:
            return
        self._closed = True

        def stop() -> None:
            with self._in_sdk:
                try:
                    self._stop()
                except Exception as error:  # a lost device cannot be stopped, and need not be
                    logger.debug("Stopping %s: %r", self.description, error)

        # SDKs are known to hang here after a stall.
        stopper = threading.Thread(target=stop, daemon=True)
        stopper.start()
        stopper.join(STOP_S)
        if stopper.is_alive():
            raise CameraError(f"{self.description} did not stop within {STOP_S:g} s. Plug it in again.")


def to_rgb(pixels: np.ndarray, layout: str) -> np.ndarray:
    """A new array, since the pixels are a driver's buffer."""
    conversion = COLOR_LAYOUTS[layout][1]
    return pixels.copy() if conversion is None else cv2.cvtColor(pixels, conversion)


class TickClock:
    """Seconds that keep rising when a 32-bit counter wraps, which a Kinect v1's does every 72 s."""

    def __init__(self, ticks_per_s: float) -> None:
        self._ticks_per_s = ticks_per_s
        self._ticks: int | None = None

    def seconds(self, ticks: int) -> float:
        last = ticks if self._ticks is None else self._ticks
        # The shorter way round, since color and depth arrive a little out of order.
        self._ticks = last + (ticks - last + 2**31) % 2**32 - 2**31
        return self._ticks / self._ticks_per_s
