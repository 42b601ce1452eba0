"""Where detections go. An output is a context manager that yields a `Sink`."""

from collections.abc import Callable

from rgbd_edge.core.detections import Detections
from rgbd_edge.core.frame import Frame

Sink = Callable[[int, Frame, Detections], None]  # the frame's number, the frame and what it holds
