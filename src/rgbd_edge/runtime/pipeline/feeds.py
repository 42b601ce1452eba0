"""A pipeline's cameras, each with its name, its reader and its queue to the detector."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from rgbd_edge.capture.source import Source
from rgbd_edge.core.errors import InputError
from rgbd_edge.runtime.outputs import file_name
from rgbd_edge.runtime.pipeline.capture import AnySource, CameraConfig, Capture, Captured, Recovery
from rgbd_edge.runtime.pipeline.perception import Perception
from rgbd_edge.runtime.pipeline.queues import Channel
from rgbd_edge.runtime.result import Stats
from rgbd_edge.sources import open_source, source_paths

MAX_CAMERAS = 32


def named_cameras(
    sources: AnySource | CameraConfig | Sequence[AnySource | CameraConfig],
) -> dict[str, CameraConfig]:
    """A source that is given twice without a name gets a number."""
    listed = sources if isinstance(sources, list | tuple) else [sources]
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
            raise InputError(f"`source` must be a name, a path or a Source, not {source!r}.")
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
        self.options = {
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
