"""From a frame to boxes with positions."""

import logging
import os
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from rgbd_edge.core.backend import Backend
from rgbd_edge.core.boxes import select
from rgbd_edge.core.detections import OPTICAL_FRAME, Detections, class_list
from rgbd_edge.core.errors import InputError, RgbdError, require_number
from rgbd_edge.core.files import StrPath
from rgbd_edge.core.frame import Frame
from rgbd_edge.core.model_files import STARTER
from rgbd_edge.core.progress import lap
from rgbd_edge.core.resize import InputWriter
from rgbd_edge.runtime.backends import AUTO, open_backend
from rgbd_edge.runtime.locate import measure_inside, warm_up
from rgbd_edge.runtime.masks import on_cpu
from rgbd_edge.runtime.mount import AUTO as AUTO_MOUNT
from rgbd_edge.runtime.mount import Mount
from rgbd_edge.runtime.shapes import find_shapes

if TYPE_CHECKING:
    from rgbd_edge.runtime.backends.tensorrt.masks import MaskEngine

logger = logging.getLogger(__name__)

_NOISE_SCORE = 0.1  # a threshold below this lets every candidate through, which is no news


class Detector:
    """Call it with a frame. Threads may share one, and take turns.

    Args:
        model: An .onnx or .safetensors file, "starter", or an open back end, which `close` then closes.
        backend: A name in `BACKENDS`, or "auto".
        threshold: The least score to report, in 0..1. The default is the model's own. It can be changed
            between frames.
        threads: For the network. The default suits the cores that this process may use.
        mount: The camera's pose on the robot, or what `Mount.parse` takes. With it, positions are in the
            robot's frame. "auto" takes the height, pitch and roll from the floor in the first frame.
        classes: The labels to report. The default is all of the model's.
        shapes: Give each detection its `Shape`. The detections then keep their frame in memory.

    Attributes:
        path: The model's file, if it was given as one.
        finds_mount: Whether `mount` was given as "auto".
    """

    def __init__(
        self,
        model: StrPath | Backend = STARTER,
        backend: str = AUTO,
        threshold: float | None = None,
        threads: int | None = None,
        mount: Mount | StrPath | None = None,
        *,
        classes: str | Iterable[str] | None = None,
        shapes: bool = False,
    ) -> None:
        require_number("threshold", threshold, 0, 1)
        self.mount, wanted = as_mount(mount), class_list(classes)
        self.finds_mount, self.shapes = mount == AUTO_MOUNT, shapes
        self.path: Path | None = None
        if isinstance(model, str | os.PathLike):
            self.path = None if model == STARTER else Path(model).expanduser()
            model = open_backend(self.path or STARTER, backend, threads)
        elif not hasattr(model, "spec"):
            raise InputError(f"`model` must be a model's file or {STARTER!r}, not a {type(model).__name__}.")
        self.backend, self.spec = model, model.spec
        self.threshold = threshold
        if isinstance(classes, str) and classes in self.labels:  # a label may hold a comma
            wanted = (classes,)
        self.classes = wanted or self.labels
        if absent := [label for label in self.classes if label not in self.labels]:
            model.close()
            raise InputError(
                f"`classes` names {absent[0]!r}, which the model does not know. "
                f"Choose from: {', '.join(self.labels)}."
            )
        self._wanted = np.isin(self.labels, wanted) if wanted else None
        self._writer = InputWriter(self.spec, self.backend.inputs)
        warm_up()  # shapes and zones use the CPU beside an engine too
        self._mask_engine = _mask_engine_for(self.backend)
        self._lock = threading.Lock()
        self._closed = self._told_full = False

    @property
    def threshold(self) -> float:
        return self._threshold

    @threshold.setter
    def threshold(self, threshold: float | None) -> None:
        require_number("threshold", threshold, 0, 1)
        self._threshold = self.spec.threshold if threshold is None else threshold

    @property
    def labels(self) -> tuple[str, ...]:
        return self.spec.labels

    def __call__(self, frame: Frame, mount: Mount | StrPath | None = None) -> Detections:
        """The objects in a frame, best score first. `mount` is for a frame from another camera."""
        if not isinstance(frame, Frame):
            raise InputError(f"A detector takes Frame(color=..., depth=...), not {type(frame).__name__}.")
        mount = as_mount(mount)
        with self._lock:
            if self._closed:
                raise RgbdError("This detector is closed. Make a new one.")
            if self.finds_mount and not (mount or self.mount):
                self.mount = find_mount([frame], "the camera")
            mount = mount or self.mount
            with lap("resize"):
                placement = self._writer.write(frame)
            with lap("network"):
                outputs = self.backend.run()
            with lap("select"):
                found = select(outputs, placement, self.spec, self._threshold)
                if self._wanted is not None:
                    found = found[self._wanted[found.class_ids]]
        if found.truncated and not self._told_full and self._threshold >= _NOISE_SCORE:
            self._told_full = True
            logger.warning(
                "All %d candidates of the model passed the threshold, so objects may be missing. "
                "Export it with a larger `max_candidates` (its top K), or raise `threshold`.",
                outputs["scores"].size,
            )
        with lap("locate"):
            positions, sizes_m, depth_shares = measure_inside(frame, found.boxes, self._mask_engine or on_cpu)
            return found.replace(
                positions=positions if mount is None else mount.apply(positions),
                sizes_m=sizes_m,
                depth_shares=depth_shares,
                coordinate_frame=OPTICAL_FRAME if mount is None else mount.frame_name,
                shapes=np.fromiter(find_shapes(frame, found.boxes, mount), object) if self.shapes else None,
            )

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self.backend.close()
            if self._mask_engine:
                self._mask_engine.close()

    def __enter__(self) -> "Detector":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _mask_engine_for(backend: Backend) -> "MaskEngine | None":
    if backend.name != "tensorrt":
        return None
    from rgbd_edge.runtime.backends.tensorrt.engines import open_mask_engine

    return open_mask_engine()


def as_mount(mount: Mount | StrPath | None) -> Mount | None:
    """None for "auto" too, which is not known yet."""
    if mount is None or isinstance(mount, Mount):
        return mount
    if not isinstance(mount, str | os.PathLike):
        raise InputError(
            f'`mount` cannot be a {type(mount).__name__}. Give "x y z roll pitch yaw" as text, '
            "or Mount(matrix)."
        )
    if mount == AUTO_MOUNT:
        return None
    return Mount.parse(mount if isinstance(mount, str) else Path(mount))


def find_mount(frames: Iterable[Frame], camera: str) -> Mount:
    mount = Mount.from_floor(frames)
    logger.info('The floor gives the pose of %s. To keep it, use `mount` "%s".', camera, mount.pose)
    return mount
