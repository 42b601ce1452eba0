"""A pipeline's cameras, each with its name, its reader and its queue to the detector."""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from rgbd_edge.capture.source import Source
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.files import Paths, check_outputs
from rgbd_edge.runtime.detector import Detector
from rgbd_edge.runtime.outputs import file_name
from rgbd_edge.runtime.pipeline.capture import AnySource, CameraConfig, Capture, Captured, Recovery
from rgbd_edge.runtime.pipeline.perception import Perception
from rgbd_edge.runtime.pipeline.queues import Channel
from rgbd_edge.runtime.result import Stats
from rgbd_edge.runtime.zones import Zone, check_zones
from rgbd_edge.sources import open_source, source_paths

logger = logging.getLogger(__name__)

MAX_CAMERAS = 32


def named_cameras(
    sources: AnySource | CameraConfig | Sequence[AnySource | CameraConfig],
) -> dict[str, CameraConfig]:
    """A source that is given twice without a name gets a number."""
    listed: Sequence[Any] = sources if isinstance(sources, list | tuple) else [sources]
    if not 0 < len(listed) <= MAX_CAMERAS:
        raise InputError(f"`source` must give 1 to {MAX_CAMERAS} sources, not {len(listed)}.")
    configs = [one if isinstance(one, CameraConfig) else CameraConfig(one) for one in listed]
    stated = [file_name(config.name) for config in configs if config.name]
    if len(set(stated)) < len(stated):
        raise InputError(f"Two cameras are called {max(stated, key=stated.count)}. Give each its own name.")
    cameras, taken = {}, set(stated)
    for config in configs:
        if isinstance(source := config.source, str | os.PathLike):
            stem = os.fspath(source)
        elif isinstance(source, Source) or callable(source):
            stem = source.name if isinstance(source, Source) else "camera"
        else:
            raise InputError(f"`source` must be a name, a path or a Source, not a {type(source).__name__}.")
        name, number = config.name or stem, 1
        while not config.name and file_name(name) in taken:
            name = f"{stem}-{(number := number + 1)}"
        cameras[name] = config
        taken.add(file_name(name))
    return cameras


class Feed:
    """`deliver` gets this feed and each frame that it captures.

    Attributes:
        options: What the source is opened with. They may change until it is.
    """

    def __init__(
        self,
        config: CameraConfig,
        options: dict[str, Any],
        recovery: Recovery,
        perceive: Perception,
        queue: "Channel[tuple[Feed, Captured]]",
        deliver: Callable[["Feed", Captured], bool],
    ) -> None:
        self.name, self.perceive, self.queue, self._source = perceive.name, perceive, queue, config.source
        self.options: dict[str, Any] = {
            name: value
            for name, value in (*options.items(), *config.source_options.items())
            if value is not None
        }
        if self.options and not isinstance(self._source, str | os.PathLike):
            raise InputError(
                f"`{min(self.options)}` needs the source's name or path. Give it to open_source."
            )
        again = None if isinstance(self._source, Source) else config.recovery or recovery
        self.capture = Capture(self._open, lambda captured: deliver(self, captured), again)

    def _open(self) -> Source:
        if isinstance(self._source, str | os.PathLike):
            return open_source(self._source, **self.options)
        return self._source if isinstance(self._source, Source) else self._source()

    def paths(self) -> list[Path]:
        """What it reads. For a source that came as a function, that is known only once it is open."""
        if isinstance(self._source, str | os.PathLike):
            return source_paths(self._source, **self.options)
        opened = self.capture.source
        return [] if opened is None or opened.options is None else source_paths(opened.name, **opened.options)

    def stats(self, whole_run: bool) -> Stats:
        capture, stats = self.capture, self.perceive.meter.stats(whole_run)
        skipped = capture.skipped()
        return replace(
            stats,
            dropped=stats.dropped + skipped["dropped"],
            unpaired=skipped["unpaired"],
            lost=skipped["lost"],
            reopens=capture.reopens,
            gaps_s=capture.down_s,
        )


def check_mounts(feeds: Sequence[Feed], zones: Sequence[Zone], detector: Detector | None) -> None:
    mounts = [feed.perceive.mount for feed in feeds]
    found = sum(bool(feed.capture.survey) for feed in feeds)
    if found > 1:
        logger.warning("The floor does not tell where cameras stand or face. Give each its own `mount`.")
    if len({mount.matrix.tobytes() for mount in mounts if mount}) < sum(map(bool, mounts)):
        logger.warning("Several cameras have the same `mount`. Give each its own pose.")
    if not zones:
        return
    if detector is None or mounts.count(None) > found:
        raise InputError(
            "Zones lie on the robot's floor, so they need a detector and each camera's pose. "
            "Give the detector or the camera a `mount`, which may be auto to take it from the floor."
        )
    if len({mount.frame_name for mount in mounts if mount}) > 1:
        raise InputError("Zones need all mounts to be in one frame of the robot. Give them one name.")
    check_zones(zones, detector.classes)


def check_paths(outputs: Mapping[str, Path], feeds: Sequence[Feed], protected: Mapping[str, Paths]) -> None:
    if outputs:
        sources = [path for feed in feeds for path in feed.paths()]
        mounts = [mount.path for feed in feeds if (mount := feed.perceive.mount) and mount.path]
        check_outputs(outputs, {"source": sources, "mount": mounts, **protected})
