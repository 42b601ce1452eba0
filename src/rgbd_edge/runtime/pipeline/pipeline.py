"""Starting the stages, and stopping them in time."""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from rgbd_edge.capture.source import Source
from rgbd_edge.core.errors import InputError, RgbdError, require_number
from rgbd_edge.core.files import StrPath
from rgbd_edge.core.frame import Frame
from rgbd_edge.runtime.outputs.pictures import recording, saved_pictures
from rgbd_edge.runtime.outputs.text import json_lines
from rgbd_edge.runtime.pipeline.capture import Capture, Captured, Recovery
from rgbd_edge.runtime.pipeline.perception import Perception
from rgbd_edge.runtime.pipeline.queues import Channel, Outlet, Output
from rgbd_edge.runtime.result import Meter, Result, Stats
from rgbd_edge.sources import open_source

if TYPE_CHECKING:
    from rgbd_edge.runtime.detector import Detector
    from rgbd_edge.runtime.tracker import Tracker

logger = logging.getLogger(__name__)

# Counted from the start of `close`.
_DETECTED_S, _DRAINED_S, _CLOSED_S = 0.3, 0.7, 1.5
_POLL_S = 0.02
_READ_AHEAD = 2


class Pipeline:
    """Add outputs and call `run`, or loop over its results in a `with` block. It runs once.

    A live source gives its newest frame, and nothing waits for an output. Files give every frame, in order.

    Args:
        source: What `open_source` takes, with its options as keywords; a function that opens a `Source`;
            or an open one, which is closed at the end and cannot be opened again after a loss.
        detector: Stays the caller's to close. With None, frames pass through with no detections.
        tracker: Adds ids and velocities.
        frames: Stop after this many results.
        jsonl: Write a line of JSON for each result to this file, or to standard output for "-".
        save: Draw the results into a video, into a folder, or into a picture of the last frame.
        record: Write the source's frames, without loss, into this new folder.
        record_every: Record one frame in so many.
        ros2_topic: Publish the results on this topic, as vision_msgs/Detection3DArray.
        view: Serve the live view, a page for a browser. Its URL is logged.
        view_address: Where the view listens, as "HOST:PORT". Port 0 takes a free one.
        view_token: The view's secret. Beyond loopback, one is made if none is given.
        clips: The folder in which the view saves clips.
        pace: Play files no faster than they were captured. The default is to do so only with `view`.
        recovery: How a lost camera is opened again.

    Attributes:
        controls: The threshold and the sensor switches, for any thread to set.
    """

    def __init__(
        self,
        source: StrPath | Source | Callable[[], Source],
        detector: "Detector | None",
        tracker: "Tracker | None" = None,
        *,
        frames: int | None = None,
        jsonl: StrPath | None = None,
        save: StrPath | None = None,
        record: StrPath | None = None,
        record_every: int = 1,
        ros2_topic: str | None = None,
        view: bool = False,
        view_address: str = "127.0.0.1:8642",
        view_token: str | None = None,
        clips: StrPath = "clips",
        pace: bool | None = None,
        recovery: Recovery = Recovery(),  # noqa: B008  (frozen)
        **source_options: Any,
    ) -> None:
        require_number("frames", frames, 1, whole=True)
        require_number("record_every", record_every, 1, whole=True)
        if record is None and record_every != 1:
            raise InputError("`record_every` needs a folder to record into. Give it with `record`.")
        pace, self._detector = view if pace is None else pace, detector
        if isinstance(source, str | os.PathLike):
            source = partial(self._open, os.fspath(source), source_options)
        elif source_options:
            raise InputError(
                f"{min(source_options)} needs the source's name or path. Give it to open_source."
            )
        if isinstance(source, Source):
            self._capture = Capture(lambda: source, self._take, None, pace)
        else:
            self._capture = Capture(source, self._take, recovery, pace)
        self._perceive, self._limit = Perception(detector, tracker), frames
        self.controls = self._perceive.controls
        self._meter = Meter()
        self._frames: Channel[Captured] = Channel(_READ_AHEAD, lossy=False)
        self._results: Channel[Result] | None = None
        self._outlets: list[Outlet] = []
        self._frame_outlets: list[Outlet] = []
        self._failures: list[BaseException] = []
        self._reader = threading.Thread(target=self._read, name="rgbd-capture", daemon=True)
        self._worker = threading.Thread(target=self._work, name="rgbd-detect", daemon=True)
        self._started = self._stopping = self._closed = False
        if record is not None:
            self.add_frame_output(recording(record, record_every), "`record`")
        if jsonl is not None:
            self.add_output(json_lines(jsonl), "`jsonl`")
        if save is not None:
            self.add_output(saved_pictures(save), "`save`")
        if ros2_topic is not None:
            from rgbd_edge.runtime.outputs.ros2 import detections_topic

            self.add_output(detections_topic(ros2_topic), "`ros2_topic`")
        if view:
            from rgbd_edge.runtime.view import viewer

            # Not `newest_only`: its sink never blocks, and a clip needs every result.
            self.add_output(viewer(view_address, self.controls, self.stats, clips, view_token), "`view`")

    def add_output(self, output: Output[Result], name: str = "An output", newest_only: bool = False) -> None:
        """Send results to a function, or to the one that a context manager yields, in its own thread.

        `newest_only` suits a display: it skips the results that it is too slow for, even those of files.
        """
        self._require_new()
        self._outlets.append(Outlet(output, name, newest_only))

    def add_frame_output(self, output: Output[Frame], name: str = "A frame output") -> None:
        """The same for the source's frames, including those that the detector is too slow for."""
        self._require_new()
        self._frame_outlets.append(Outlet(output, name))

    def run(self) -> Stats:
        """Work until the source ends or `stop` is called, close everything, and return the whole run's."""
        with self:
            self._start()
            self._wait()
        return self.stats(whole_run=True)

    def __iter__(self) -> Iterator[Result]:
        """The results, in the caller's thread. From a live source, always the newest."""
        if not self._started:
            self._start(looping=True)
        yield from self._results or ()
        self._wait()
        self.close()

    def stop(self) -> None:
        """Ask for the end. Any thread or signal handler may call this."""
        self._stopping = True

    def stats(self, whole_run: bool = False) -> Stats:
        lost = sum(outlet.lost for outlet in self._all_outlets)
        lost += self._results.dropped if self._results and self._results.lossy else 0
        return replace(
            self._meter.stats(whole_run),
            unpaired=self._capture.unpaired,
            output_drops=lost,
            reopens=self._capture.reopens,
            gaps_s=self._capture.down_s,
        )

    @property
    def lingering(self) -> bool:
        """After `close`: a call has not returned, and its thread was left behind."""
        threads = [self._reader, self._worker, *(outlet.thread for outlet in self._all_outlets)]
        return self._capture.lingering or any(thread.is_alive() for thread in threads)

    def close(self) -> None:
        """Stop within 1.5 seconds, whatever hangs, and raise the first failure of any stage."""
        if self._closed:
            return
        self._closed = True
        began_s = time.monotonic()

        def join(threads: list[threading.Thread], by_s: float) -> None:
            for thread in filter(threading.Thread.is_alive, threads):
                thread.join(max(0, began_s + by_s - time.monotonic()))

        self._halt()
        join([self._worker], _DETECTED_S)
        writers = [outlet.thread for outlet in self._all_outlets]
        for discard, by_s in (False, _DRAINED_S), (True, _CLOSED_S):
            for outlet in self._all_outlets:
                outlet.channel.close(discard or outlet.newest_only)
            join(writers, by_s)
        join([self._reader, self._worker], _CLOSED_S)
        if self._failures:
            raise self._failures[0]
        for outlet in self._all_outlets:
            if outlet.thread.is_alive() and not outlet.newest_only:
                raise RgbdError(f"{outlet.name} is stuck, and was left unfinished. Check its disk or reader.")
        if self._capture.live and self._reader.is_alive():
            raise self._capture.not_stopping()

    def __enter__(self) -> "Pipeline":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, Exception):
            self._failures.append(error)
        self.close()

    @property
    def _all_outlets(self) -> list[Outlet]:
        return self._frame_outlets + self._outlets

    def _require_new(self) -> None:
        if self._started or self._closed:
            raise RgbdError("This pipeline has already started. Make a new one, and add its outputs first.")

    def _open(self, source: str, options: dict[str, Any]) -> Source:
        """Depth is registered only as finely as the model reads it, unless the frames themselves are kept."""
        detail_px = self._detector.spec.size_px if self._detector and not self._frame_outlets else None
        return open_source(source, **{"depth_detail_px": detail_px} | options)

    def _start(self, looping: bool = False) -> None:
        self._require_new()
        self._started = True
        self._reader.start()
        while not self._capture.opened.wait(_POLL_S):
            if self._stopping or not self._reader.is_alive():
                return
        live = self._capture.live
        logger.info("Source: %s", self._capture.description)
        if live and self._detector:
            self._frames = Channel(1, lossy=True)
        if looping:
            self._results = Channel(1, lossy=live)
        for outlet in self._all_outlets:
            outlet.start(live, self._failures, self.stop)
        self._worker.start()
        self._capture.wanted.set()
        if looping:
            threading.Thread(target=self._end_loop, name="rgbd-loop", daemon=True).start()

    def _end_loop(self) -> None:
        """`stop` may take no lock, so someone must wake a loop that waits for a silent camera."""
        while self._worker.is_alive() and not self._stopping:
            self._worker.join(_POLL_S)
        assert self._results is not None
        self._results.close(discard=self._stopping)

    def _wait(self) -> None:
        """Let the stages finish their work, unless told to stop."""
        writers = [outlet.thread for outlet in self._all_outlets if not outlet.newest_only]
        for thread in self._worker, *writers, self._reader:
            while thread.is_alive() and not self._stopping:
                thread.join(_POLL_S)

    def _halt(self) -> None:
        self._stopping = True
        self._capture.stop()
        self._frames.close(discard=True)
        if self._results:
            self._results.close(discard=True)

    def _take(self, captured: Captured) -> bool:
        for outlet in self._frame_outlets:
            outlet.put(captured.frame)
        self._frames.put(captured)
        if not self._frames.lossy and captured.number == self._limit:
            self._frames.close()
            return False
        return True

    def _read(self) -> None:
        try:
            self._capture.run()
        except BaseException as error:  # raised again in the caller's thread
            self._failures.append(error)
        self._frames.close()

    def _work(self) -> None:
        try:
            for captured in self._frames:
                result = self._perceive(captured)
                self._meter.add(result)
                for outlet in self._outlets:
                    outlet.put(result)
                if self._results:
                    self._results.put(result)
                if result.index + 1 == self._limit:
                    break
        except BaseException as error:  # raised again in the caller's thread
            self._failures.append(error)
        self._capture.stop()
        self._frames.close(discard=True)
        for outlet in self._all_outlets:
            outlet.channel.close()
