"""Where results go. An output is a context manager that yields a `Sink`."""

from collections.abc import Callable

from rgbd_edge.runtime.result import Result

Sink = Callable[[Result], None]
