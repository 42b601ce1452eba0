"""Starting the stages, and stopping them in time."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from rgbd_edge.capture.source import Source
from rgbd_edge.core.errors import InputError, RgbdError, require_choice, require_number
from rgbd_edge.core.files import StrPath
from rgbd_edge.core.frame import Frame
from rgbd_edge.runtime.detector import Detector, as_mount
from rgbd_edge.runtime.mount import AUTO
from rgbd_edge.runtime.outputs import Sink, file_name, local_path
from rgbd_edge.runtime.outputs.pictures import is_folder, recording, saved_pictures
from rgbd_edge.runtime.outputs.text import json_lines
from rgbd_edge.runtime.pipeline.capture import AnySource, CameraConfig, Captured, Recovery
from rgbd_edge.runtime.pipeline.feeds import Feed, check_mounts, check_paths, named_cameras
from rgbd_edge.runtime.pipeline.perception import Perception
from rgbd_edge.runtime.pipeline.queues import Channel, Outlet, Output, Turns
from rgbd_edge.runtime.playback import Playback
from rgbd_edge.runtime.result import MAX_SILENCE_S, Controls, Meter, Result, Stats, ZoneState
from rgbd_edge.runtime.zones import Zone, as_zones, combined, warn_of_unseen

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from rgbd_edge.capture.options import SourceOptions
    from rgbd_edge.runtime.tracker import Tracker

logger = logging.getLogger(__name__)

# Counted from the start of `close`.
_DETECTED_S, _DRAINED_S, _CLOSED_S = 0.3, 0.7, 1.5
_POLL_S = 0.02
_READ_AHEAD = 2
_SILENCE_POLL_S, _SILENCE_REPEAT_S = 0.1, 1.0


class Pipeline:
    """Add outputs and call `run`, or loop over its results in a `with` block. It runs once.

    A live source gives its newest frame, and nothing waits for an output. Files give every frame, in order.

    Args:
        source: What `open_source` takes, with its options as keywords; a function that opens a `Source`;
            or an open one, which is closed at the end and cannot be opened again after a loss.
            A list of these, or of `CameraConfig`, runs several cameras that take turns at the detector.
        detector: Stays the caller's to close. With None, frames pass through with no detections.
        tracker: Adds ids and velocities. Further cameras get trackers like it, and no two share an id.
        frames: Stop after this many results, counted over all cameras.
        zones: Areas of the floor to watch, each a `Zone` or what `Zone.parse` takes. They need a mount.
        jsonl: Add a line of JSON for each result to this file, or to standard output for "-".
        save: Draw the results into a video, into a folder, or into a picture of the last frame.
        record: Write the source's frames, without loss, into this new folder.
        record_every: Record one frame in so many.
        ros2_topic: Publish the results on this topic, as vision_msgs/Detection3DArray.
        view: Serve the live view, a page for a browser. Its URL is logged. At the end of a
            recording the run waits while the page is open, unless `frames` is given.
        view_address: Where the view listens, as "HOST:PORT". Port 0 takes a free one.
        view_token: The view's secret. Beyond loopback, one is made if none is given.
        clips: The folder in which the view saves clips. The default is "clips".
        pace: Play files no faster than they were captured. The default is to do so only with `view`.
        recovery: How a lost camera is opened again.
        protect: More files that no output may touch, such as a config file, each under a name for messages.
        **source_options: For every source that is given by its name or path.

    Attributes:
        controls: The threshold and the sensor switches, for any thread to set.
    """

    def __init__(
        self,
        source: AnySource | CameraConfig | Sequence[AnySource | CameraConfig],
        detector: Detector | None,
        tracker: "Tracker | None" = None,
        *,
        frames: int | None = None,
        zones: Zone | str | Sequence[Zone | str] | None = None,
        jsonl: StrPath | None = None,
        save: StrPath | None = None,
        record: StrPath | None = None,
        record_every: int = 1,
        ros2_topic: str | None = None,
        view: bool = False,
        view_address: str = "127.0.0.1:8642",
        view_token: str | None = None,
        clips: StrPath | None = None,
        pace: bool | None = None,
        recovery: Recovery = Recovery(),  # noqa: B008  (frozen)
        protect: Mapping[str, StrPath | None] | None = None,
        **source_options: "Unpack[SourceOptions]",
    ) -> None:
        require_number("frames", frames, 1, whole=True)
        require_number("record_every", record_every, 1, whole=True)
        if record is None and record_every != 1:
            raise InputError("`record_every` needs a folder to record into. Give it with `record`.")
        if isinstance(detector, str | Path | type):
            raise InputError(f"`detector` must be an open one, as in Detector(model), not {detector!r}.")
        if isinstance(tracker, bool | type):
            raise InputError(f"`tracker` must be Tracker() or None, not {tracker!r}.")
        cameras = named_cameras(source)
        self.zones = as_zones(zones)
        self.controls = Controls(detector.threshold if detector else 0.0)
        self._detector, self._limit, self._pace = detector, frames, view if pace is None else pace
        self._protected = {"model": detector.path if detector else None, **(protect or {})}
        self._clips = local_path("clips", clips) if view and clips is not None else None
        self._turns: Turns[tuple[Feed, Captured]] = Turns()
        self._feeds: list[Feed] = []
        for name, config in cameras.items():
            pose = config.mount
            if pose is None and detector:
                pose = AUTO if detector.finds_mount else detector.mount
            own_tracker = tracker.sibling() if tracker is not None and self._feeds else tracker
            perceive = Perception(name, detector, own_tracker, self.controls, as_mount(pose), self.zones)
            queue = self._turns.add(max(1, _READ_AHEAD // len(cameras)))
            self._feeds.append(Feed(config, dict(source_options), recovery, perceive, queue, self._take))
            if pose == AUTO:
                self._feeds[-1].capture.survey = perceive.survey
        check_mounts(self._feeds, self.zones, detector)
        self._meter = Meter()
        self._results: Channel[Result] | None = None
        self._outlets: list[Outlet] = []
        self._frame_outlets: list[Outlet] = []
        self._failures: list[BaseException] = []
        self._lost: list[BaseException] = []  # of cameras that ended while others went on
        self._readers = [
            threading.Thread(target=self._read, args=(feed,), name="rgbd-capture", daemon=True)
            for feed in self._feeds
        ]
        self._worker = threading.Thread(target=self._work, name="rgbd-detect", daemon=True)
        self._started = self._stopping = self._closed = False
        self._playback = Playback(lambda: self._stopping)
        self._shown = self  # or the pipeline that replays its files
        if jsonl is not None:
            self.add_output(json_lines(jsonl), "`jsonl`")
        for name in cameras:
            own = file_name(name) if len(cameras) > 1 else ""
            if record is not None:
                folder = local_path("record", record) / own
                self.add_frame_output(recording(folder, record_every), "`record`", name)
            if save is not None:
                path = local_path("save", save)
                if own:
                    path = path / own if is_folder(path) else path.with_stem(f"{path.stem}.{own}")
                self.add_output(saved_pictures(path), "`save`", source=name)
        if ros2_topic is not None:
            from rgbd_edge.runtime.outputs.ros2 import detections_topic

            topics = {name: file_name(name) for name in cameras} if len(cameras) > 1 else None
            self.add_output(detections_topic(ros2_topic, topics), "`ros2_topic`")
        if view:
            from rgbd_edge.runtime.view import Clips, viewer

            if frames is None and not any(isinstance(config.source, Source) for config in cameras.values()):
                later = None if tracker is None else tracker.sibling()
                again = partial(
                    Pipeline, source, detector, later, zones=self.zones, pace=True, **source_options
                )
                self._playback.replay = partial(self._replay, again)
            recent = Clips(
                self._clips or Path("clips"),
                lambda folder: check_paths({"clips": folder}, self._feeds, self._protected),
                self._playback.stopping,
            )
            page = viewer(
                view_address,
                self.controls,
                lambda: self._shown.stats(),
                recent,
                view_token,
                self._playback,
                self.zones,
            )
            # Not `newest_only`: its sink never blocks, and clips and the stream need every result.
            self.add_output(page, "`view`")

    def add_output(
        self,
        output: Output[Result],
        name: str = "An output",
        newest_only: bool = False,
        source: str | None = None,
    ) -> None:
        """Send results to a function, or to the one that a context manager yields, in its own thread.

        Args:
            output: It gets each `Result`.
            name: What messages call it.
            newest_only: Skip the results that it is too slow for, even those of files. That suits a display.
            source: The name of the only camera whose results it gets.
        """
        self._require_new(source)
        self._outlets.append(Outlet(output, name, newest_only, source))

    def add_frame_output(
        self, output: Output[Frame], name: str = "A frame output", source: str | None = None
    ) -> None:
        """The same for the source's frames, including those that the detector is too slow for."""
        self._require_new(source)
        self._frame_outlets.append(Outlet(output, name, source=source))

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
        """A snapshot, for any thread. Rates and times are those of the last second, unless `whole_run`."""
        lost = sum(outlet.lost for outlet in self._all_outlets)
        lost += self._results.dropped if self._results and self._results.lossy else 0
        each = {feed.name: feed.stats(whole_run) for feed in self._feeds}
        stats = self._meter.stats(whole_run)
        stalled = stats.silent_s > MAX_SILENCE_S
        return replace(
            stats,
            dropped=sum(one.dropped for one in each.values()),
            lost=sum(one.lost for one in each.values()),
            unpaired=sum(one.unpaired for one in each.values()),
            output_drops=lost,
            reopens=sum(one.reopens for one in each.values()),
            gaps_s=sum(one.gaps_s for one in each.values()),
            zones=combined(self.zones, []) if stalled else self._zone_states(),
            sources=each if len(each) > 1 else {},
        )

    @property
    def lingering(self) -> bool:
        """After `close`: a call has not returned, and its thread was left behind."""
        threads = [*self._readers, self._worker, *(outlet.thread for outlet in self._all_outlets)]
        return any(feed.capture.lingering for feed in self._feeds) or any(one.is_alive() for one in threads)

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
        join([*self._readers, self._worker], _CLOSED_S)
        for feed in self._feeds:
            if feed.capture.decoder:
                feed.capture.decoder.shutdown(wait=False)
        if failures := self._failures + self._lost:
            raise failures[0]
        for outlet in self._all_outlets:
            if outlet.thread.is_alive() and not outlet.newest_only:
                raise RgbdError(f"{outlet.name} is stuck, and was left unfinished. Check its disk or reader.")
        for feed, reader in zip(self._feeds, self._readers, strict=True):
            if feed.capture.holds_camera and reader.is_alive():
                raise feed.capture.not_stopping()

    def __enter__(self) -> "Pipeline":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, Exception):
            self._failures.append(error)
        self.close()

    @property
    def _all_outlets(self) -> list[Outlet]:
        return self._frame_outlets + self._outlets

    def _require_new(self, source: str | None = None) -> None:
        if self._started or self._closed:
            raise RgbdError("This pipeline has already started. Make a new one, and add its outputs first.")
        require_choice("source", source, [feed.name for feed in self._feeds])

    def _check_outputs(self) -> None:
        # The folder of the clips may well hold the source, which is an earlier clip.
        outputs = {"clips": self._clips / "clip"} if self._clips else {}
        for outlet in self._all_outlets:
            if outlet.path:
                name = outlet.name.strip("`") if outlet.name.startswith("`") else "output"
                outputs[f"{name} {len(outputs) + 1}" if name in outputs else name] = outlet.path
        check_paths(outputs, self._feeds, self._protected)

    def _start(self, looping: bool = False) -> None:
        self._require_new()
        self._started = True
        try:
            self._open(looping)
        except Exception as error:  # a loop outside a `with` block would leave the cameras open
            self.__exit__(type(error), error, None)

    def _open(self, looping: bool) -> None:
        captures = [feed.capture for feed in self._feeds]
        for feed, reader in zip(self._feeds, self._readers, strict=True):
            # Depth is registered only as finely as the model reads it, unless frames or shapes are wanted.
            if self._detector and not (self._frame_outlets or self._detector.shapes):
                feed.options.setdefault("depth_detail_px", self._detector.spec.size_px)
            feed.capture.patient = len(captures) > 1
            reader.start()
        for capture in captures:
            while not capture.opened.wait(_POLL_S):
                if self._stopping:
                    return
        if all(capture.absent for capture in captures):
            raise next(capture.absent for capture in captures if capture.absent)
        self._check_outputs()
        live = any(capture.live for capture in captures)
        self._playback.live = live
        self._turns.strict = not (live or self._pace)
        if len(files := [capture for capture in captures if not capture.live]) > 1:
            # Each thread that decodes keeps its own scratch memory, so recordings share one.
            decoder = ThreadPoolExecutor(1, "rgbd-decode")
            for capture in files:
                capture.decoder = decoder
        for feed in self._feeds:
            feed.capture.pace = self._pace or live  # files beside a camera must not crowd it out
            if feed.capture.live and self._detector:
                feed.queue.size, feed.queue.lossy = 1, True
            if not feed.capture.absent:
                logger.info("Source%s: %s", f" {feed.name}" * (len(captures) > 1), feed.capture.description)
        if looping:
            self._results = Channel(len(captures), lossy=live)
        for outlet in self._all_outlets:
            outlet.start(live, self._failures, self.stop)
        self._worker.start()
        for capture in captures:
            capture.wanted.set()
        if looping:
            threading.Thread(target=self._end_loop, name="rgbd-loop", daemon=True).start()

    def _replay(self, make: Callable[[], "Pipeline"], show: Sink) -> None:
        with make() as again:
            self._shown, again._playback = again, self._playback
            for feed in again._feeds:
                feed.perceive.controls = self.controls
            for result in again:
                if self._stopping:
                    break
                show(result)

    def _end_loop(self) -> None:
        """`stop` may take no lock, so someone must wake a loop that waits for a silent camera."""
        while self._worker.is_alive() and not self._stopping:
            self._worker.join(_POLL_S)
        assert self._results is not None
        self._results.close(discard=self._stopping)

    def _wait(self) -> None:
        """Let the stages finish their work, unless told to stop."""
        writers = [outlet.thread for outlet in self._all_outlets if not outlet.newest_only]
        for thread in self._worker, *writers, *self._readers:
            while thread.is_alive() and not self._stopping:
                thread.join(_POLL_S)

    def _halt(self) -> None:
        self._stopping = True
        self._stop_reading()
        if self._results:
            self._results.close(discard=True)

    def _stop_reading(self) -> None:
        for feed in self._feeds:
            feed.capture.stop()
            feed.queue.close(discard=True)

    def _take(self, feed: Feed, captured: Captured) -> bool:
        for outlet in self._frame_outlets:
            outlet.put(captured.frame, feed.name)
        feed.queue.put((feed, captured))
        if not feed.queue.lossy and captured.number == self._limit:
            feed.queue.close()
            return False
        return True

    def _read(self, feed: Feed) -> None:
        try:
            feed.capture.run()
        except BaseException as error:  # raised again in the caller's thread
            if not feed.capture.wanted.is_set() or feed.capture.survey:
                self._failures.append(error)
                self.stop()
            elif len(self._feeds) == 1:
                self._failures.append(error)
            else:
                logger.error("%s has failed, and the other cameras go on. %s", feed.name, error)
                self._lost.append(error)
        feed.queue.close()

    def _work(self) -> None:
        try:
            for result in self._all_results():
                for outlet in self._outlets:
                    outlet.put(result, result.source)
                if self._results:
                    self._results.put(result)
        except BaseException as error:  # raised again in the caller's thread
            self._failures.append(error)
        self._stop_reading()
        for outlet in self._all_outlets:
            outlet.channel.close()

    def _all_results(self) -> Iterator[Result]:
        index, frames, told_s = 0, 0, time.monotonic()
        told: dict[str, ZoneState] | None = None
        watches = [feed.perceive.watch for feed in self._feeds if feed.perceive.watch]
        while self._turns.open and frames != self._limit:
            silent = None
            if item := self._turns.take(_SILENCE_POLL_S if self.zones else None):
                feed, captured = item
                self._playback.wait_for_turn()
                result, frames = feed.perceive(captured, index, feed.capture.live), frames + 1
                self._meter.add(result)
                if watches and warn_of_unseen(self.zones, watches):
                    watches = []
            elif silent := next((feed for feed in self._feeds if self.zones and feed.capture.silent), None):
                result = silent.perceive.silence(index)
            else:
                continue
            if self.zones:
                result.zones.update(self._zone_states())
            # With no frame to carry the news, outputs hear of it at once, and then again now and then.
            due = time.monotonic() > told_s + _SILENCE_REPEAT_S or told not in (None, result.zones)
            if not silent or (due and not self._stopping):
                index, told, told_s = index + 1, result.zones, time.monotonic()
                yield result

    def _zone_states(self) -> dict[str, ZoneState]:
        opinions = [
            watch.opinions(trusted=feed.queue in self._turns.open and not feed.capture.silent)
            for feed in self._feeds
            if (watch := feed.perceive.watch)
        ]
        return combined(self.zones, opinions)
