"""Azure Kinect recordings, read through PyAV with no SDK."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from rgbd_edge.calibrate.rig import Rig
from rgbd_edge.calibrate.rig_files import read_rig
from rgbd_edge.capture.aligned import Aligner
from rgbd_edge.capture.depth_units import check_units_per_meter
from rgbd_edge.capture.kinect.azure_calibration import azure_rig
from rgbd_edge.capture.pairing import pair_stream
from rgbd_edge.capture.source import Source, SourceOptions
from rgbd_edge.core.errors import BackendError, InputError
from rgbd_edge.core.frame import Frame

logger = logging.getLogger(__name__)


class AzureMkvSource(Source):
    def __init__(self, source: str, options: SourceOptions) -> None:
        try:
            import av
        except ImportError as error:
            raise BackendError(
                'Azure Kinect recordings need PyAV. In the rgbd-edge checkout, run: pip install ".[kinect]"'
            ) from error
        check_units_per_meter(options.depth_units_per_meter)
        self._path, self._options, self._damage = Path(source).expanduser(), options, av.FFmpegError
        with ExitStack() as stack:
            try:
                # An absolute path and a fixed format, so that FFmpeg never takes either for a URL.
                self._file = stack.enter_context(av.open(str(self._path.absolute()), format="matroska"))
            except av.FFmpegError as error:
                raise InputError(
                    f"{self._path} cannot be read as Matroska: {error.strerror}. Copy or record it again."
                ) from error
            titled = {track.metadata.get("title", "").lower(): track for track in self._file.streams.video}
            self._tracks = {sensor: titled[sensor] for sensor in ("color", "depth") if sensor in titled}
            if not self._tracks:
                raise InputError(
                    f"{self._path} has no COLOR or DEPTH track. Give a recording made by k4arecorder."
                )
            rig = read_rig(options.calibration) if options.calibration else self._own_rig()
            self._aligner = Aligner(rig, options)
            stack.pop_all()
        tracks = " and ".join(f"{name} {one.width}x{one.height}" for name, one in self._tracks.items())
        super().__init__(f"{self._path}: Azure Kinect recording, {tracks}")

    def close(self) -> None:
        super().close()
        self._file.close()

    def _own_rig(self) -> Rig:
        attached: dict[Any, Any] = {
            one.metadata.get("filename"): one for one in self._file.streams.attachments
        }
        if "calibration.json" not in attached:
            raise InputError(f"{self._path} has no calibration.json attached. Give --calibration.")
        modes = {name: one.metadata.get(f"K4A_{name.upper()}_MODE", "") for name, one in self._tracks.items()}
        try:
            factory = bytes(attached["calibration.json"].data)
            return azure_rig(factory, modes.get("depth", "OFF"), modes.get("color", "OFF"))
        except InputError as error:
            raise InputError(f"{self._path}: {error}") from error

    def _frames(self) -> Iterator[Frame]:
        units = np.float32(self._options.depth_units_per_meter or 1000)
        pairs = pair_stream(self._images(), self._options.max_skew_ms / 1000, self._count_unpaired)
        for time_s, color, depth in pairs:
            if depth is not None and not depth.format.name.startswith("gray16"):
                raise InputError(
                    f"{self._path} holds depth as {depth.format.name}, not 16-bit values. Give the recording "
                    "as k4arecorder wrote it."
                )
            rgb = None if color is None else np.ascontiguousarray(color.to_ndarray(format="rgb24"))
            yield self._aligner.frame(rgb, None if depth is None else depth.to_ndarray() / units, time_s)

    def _images(self) -> Iterator[tuple[str, float, Any]]:
        sensors = {track.index: sensor for sensor, track in self._tracks.items()}
        try:
            for packet in self._file.demux(*self._tracks.values()):
                sensor = sensors[packet.stream.index]
                try:
                    images: list[Any] = packet.decode()
                except self._damage:  # USB errors leave broken JPEGs in real recordings
                    logger.warning("Skipped a damaged %s image in %s.", sensor, self._path)
                    continue
                yield from ((sensor, image.time, image) for image in images)
        except self._damage as error:
            raise InputError(f"{self._path} is damaged from here on: {error}. Copy it again.") from error

    def _count_unpaired(self) -> None:
        self.unpaired += 1
