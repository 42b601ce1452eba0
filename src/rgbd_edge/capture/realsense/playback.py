"""A RealSense .bag or .db3, played frame by frame at the reader's pace."""

from pathlib import Path
from typing import Any

from rgbd_edge.capture.realsense import sdk
from rgbd_edge.capture.realsense.pipeline import PipelineSource, enable, video_profiles
from rgbd_edge.capture.source import SourceOptions
from rgbd_edge.capture.streams import Image
from rgbd_edge.core.errors import InputError


class RealSenseRecording(PipelineSource):
    live = False

    def __init__(self, text: str, options: SourceOptions) -> None:
        path = Path(text).expanduser()
        super().__init__(f"RealSense recording {path}", options)
        self._path = path
        self._players: dict[str, tuple[Any, Any]] = {}
        self._next: dict[str, Image] = {}
        try:
            self._device = sdk.context().load_device(str(path))
            self._use(self._recorded_streams())
            for sensor, profile in self._streams.items():
                self._players[sensor] = self._play(profile)
        except RuntimeError as error:
            self.close()
            raise self._unreadable(error) from error
        self._playing = set(self._players)

    def _recorded_streams(self) -> dict[str, Any]:
        streams = {sensor: found[0] for sensor, found in video_profiles(self._device).items() if found}
        if not streams:
            raise InputError(
                f"{self._path} holds neither Z16 depth nor 8-bit color. Record those two streams."
            )
        return streams

    def _play(self, profile: Any) -> tuple[Any, Any]:
        """One player for each stream: a shared one starts reading before its second sensor listens."""
        pipeline, config = self._rs.pipeline(sdk.context()), self._rs.config()
        config.enable_device_from_file(str(self._path), repeat_playback=False)
        enable(config, profile)
        playback = config.resolve(pipeline).get_device().as_playback()
        playback.set_real_time(False)  # after the start, this races with the first frames
        pipeline.start(config)
        return pipeline, playback

    def _poll(self) -> list[Image] | None:
        for sensor in self._playing - self._next.keys():
            pipeline, playback = self._players[sensor]
            try:
                # Asked before the wait, because the last frames are still queued when the status changes.
                ended = playback.current_status() == self._rs.playback_status.stopped
                images = self._read(pipeline)
            except RuntimeError as error:
                raise self._unreadable(error) from error
            if images:
                self._next[sensor] = images[0]
            elif ended:
                self._playing.remove(sensor)
            else:
                return []
        if not self._next:
            return None
        return [self._next.pop(min(self._next, key=lambda sensor: self._next[sensor][1]))]

    def _stop(self) -> None:
        for pipeline, _ in self._players.values():
            pipeline.stop()

    def _unreadable(self, error: RuntimeError) -> InputError:
        return InputError(
            f"The SDK cannot read {self.description}: {' '.join(str(error).split())}. If it was cut short, "
            "copy or record it again. A .db3 file needs a recent SDK: pip install -U pyrealsense2"
        )
