"""From a frame to boxes with positions."""

import os
import threading

from rgbd_edge.core.backend import Backend
from rgbd_edge.core.boxes import DEFAULT_THRESHOLD, select
from rgbd_edge.core.detections import OPTICAL_FRAME, Detections
from rgbd_edge.core.errors import InputError, RgbdError, require_number
from rgbd_edge.core.files import StrPath
from rgbd_edge.core.frame import Frame
from rgbd_edge.core.model_files import STARTER
from rgbd_edge.core.progress import lap
from rgbd_edge.core.resize import InputWriter
from rgbd_edge.runtime.backends import AUTO, open_backend
from rgbd_edge.runtime.locate import measure_inside
from rgbd_edge.runtime.mount import Mount


class Detector:
    """Call it with a frame. Threads may share one, and take turns.

    Args:
        model: An .onnx or .safetensors file, "starter", or an open back end, which `close` then closes.
        backend: A name in `BACKENDS`, or "auto".
        threshold: The least score to report, in 0..1. It can be changed between frames.
        threads: For the network. The default suits the cores that this process may use.
        mount: The camera's pose on the robot. With it, positions are in the robot's frame.
    """

    def __init__(
        self,
        model: StrPath | Backend = STARTER,
        backend: str = AUTO,
        threshold: float = DEFAULT_THRESHOLD,
        threads: int | None = None,
        mount: Mount | None = None,
    ) -> None:
        require_number("threads", threads, 1, whole=True)
        self.mount = mount
        self.threshold = threshold
        self.backend = (
            open_backend(os.fspath(model), backend, threads)
            if isinstance(model, str | os.PathLike)
            else model
        )
        self.spec = self.backend.spec
        self._writer = InputWriter(self.spec, self.backend.inputs)
        self._lock = threading.Lock()
        self._closed = False

    @property
    def threshold(self) -> float:
        return self._threshold

    @threshold.setter
    def threshold(self, threshold: float) -> None:
        require_number("threshold", threshold, 0, 1)
        self._threshold = threshold

    @property
    def labels(self) -> tuple[str, ...]:
        return self.spec.labels

    def __call__(self, frame: Frame) -> Detections:
        """The objects in a frame, best score first."""
        if not isinstance(frame, Frame):
            raise InputError(f"A detector takes Frame(color=..., depth=...), not {type(frame).__name__}.")
        with self._lock:
            if self._closed:
                raise RgbdError("This detector is closed. Make a new one.")
            with lap("resize"):
                placement = self._writer.write(frame)
            with lap("network"):
                outputs = self.backend.run()
            with lap("select"):
                found = select(outputs, placement, self.spec, self._threshold)
        with lap("locate"):
            positions, sizes_m, depth_shares = measure_inside(frame, found.boxes)
            return found.replace(
                positions=positions if self.mount is None else self.mount.apply(positions),
                sizes_m=sizes_m,
                depth_shares=depth_shares,
                coordinate_frame=OPTICAL_FRAME if self.mount is None else self.mount.frame_name,
            )

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self.backend.close()

    def __enter__(self) -> "Detector":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
