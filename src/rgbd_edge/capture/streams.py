"""Cameras and SDK recordings that deliver color and depth as two timed streams."""

import logging
import math
import threading
import time
from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from rgbd_edge.calibrate.rig import Rig
from rgbd_edge.calibrate.rig_files import read_rig
from rgbd_edge.capture.aligned import Aligner
from rgbd_edge.capture.attached import usb_cameras
from rgbd_edge.capture.depth_units import check_units_per_meter
from rgbd_edge.capture.pairing import Pair, pair_stream
from rgbd_edge.capture.source import Source, SourceOptions
from rgbd_edge.core.errors import CameraError, InputError
from rgbd_edge.core.frame import Frame

logger = logging.getLogger(__name__)

Image = tuple[str, float, np.ndarray]  # "color" with RGB or "depth" with meters, and its seconds

POLL_MS = 200
GAP_S = 1.0
STALL_S = 5.0
STOP_S = 3.0
_MAX_UNPAIRED_RUN = 120
_MAX_HELD = 30


class StreamSource(Source):
    """A driver starts its device, calls `_calibrate`, and writes `_poll` and `_stop`."""

    live = True

    def __init__(self, description: str, options: SourceOptions) -> None:
        super().__init__(description)
        check_units_per_meter(options.depth_units_per_meter)
        self._options = options
        self._given_rig = read_rig(options.calibration) if options.calibration else None
        self._closed = False
        self._in_sdk = threading.Lock()  # another thread may close us, and must not free what a poll reads
        self._unpaired_run = 0
        self._least_skew_s = math.inf

    @abstractmethod
    def _poll(self) -> list[Image] | None:
        """Copies of the images that arrive within POLL_MS, or None at the end of a recording."""

    @abstractmethod
    def _stop(self) -> None:
        """Release the device."""

    def _calibrate(self, own: Rig) -> None:
        """Use the device's rig, with what --calibration states in its place."""
        given = self._given_rig
        if given and given.second and not own.second:
            raise InputError(
                f"{self._options.calibration} describes two cameras, but {self.description} needs no "
                "alignment. Give a calibration of the one camera alone."
            )
        rig = own if given is None else given if given.second else replace(own, first=given.first)
        self._aligner = Aligner(rig, self._options)

    def _frames(self) -> Iterator[Frame]:
        pairs = pair_stream(self._images(), self._options.max_skew_ms / 1000, self._skip)
        for time_s, color, depth_m in pairs if self.live else self._if_any_paired(pairs):
            self._unpaired_run = 0
            if color is not None and depth_m is not None:
                self._least_skew_s = math.inf
            yield self._aligner.frame(color, depth_m, time_s)

    def _if_any_paired(self, pairs: Iterator[Pair]) -> Iterator[Pair]:
        """Refuse a recording whose two sensors never meet: a short one before it gives any frame."""
        held, paired, count = [], False, 0
        for count, pair in enumerate(pairs, 1):
            held.append(pair)
            paired = paired or (pair[1] is not None and pair[2] is not None)
            if paired or count > _MAX_HELD:
                yield from held
                held.clear()
        if not paired and (self._least_skew_s < math.inf or not count):
            raise self._no_pairs()
        yield from held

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
                        f"{self.description} sent nothing for {STALL_S:g} s. Check its cable and power, "
                        "or plug it in again."
                    )
                continue
            if self.live and latest_s and waited_s > GAP_S:
                logger.warning("%s resumed after a gap of %.1f s.", self.description, waited_s)
            for image in fresh:
                latest_s[image[0]] = image[1]
                if len(latest_s) == 2:
                    self._least_skew_s = min(self._least_skew_s, abs(latest_s["color"] - latest_s["depth"]))
                yield image
            waiting_since_s = time.monotonic()  # time spent by the reader is no stall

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
            f"Color and depth of {self.description} are at least {skew_ms:.0f} ms apart, over the limit of "
            f"{self._options.max_skew_ms:g} ms. If the scene is still, give --max-skew-ms {int(skew_ms) + 1}."
        )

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


def absent(wanted: str, found: list[str]) -> CameraError:
    """`found` is what the SDK sees. USB may see more, which points to permissions."""
    if found:
        return CameraError(f"There is no {wanted}. Found: {'; '.join(found)}. Give one of these as --source.")
    if on_usb := [f"{camera.family} ({camera.state})" for camera in usb_cameras()]:
        return CameraError(
            f"The SDK finds no {wanted}. On USB: {'; '.join(on_usb)}. Run rgbd-run --doctor to check "
            "permissions, and close other programs that use the camera."
        )
    return CameraError(
        f"There is no {wanted}, and no depth camera on USB. Check the cable and power; "
        "in a container, pass /dev/bus/usb."
    )


def camera_index(text: str, count: Callable[[], int]) -> int:
    """The N of "kind:N", or 0. `count` asks the SDK how many there are."""
    kind, colon, number = text.partition(":")
    if colon and not (number.isdecimal() and len(number) < 4):
        raise InputError(f"{text!r} does not name a camera. Give {kind} or its number, as in {kind}:0.")
    index, attached = int(number or 0), count()
    if index >= attached:
        raise absent(f"camera {text}", [f"{kind}:{other}" for other in range(attached)])
    return index
