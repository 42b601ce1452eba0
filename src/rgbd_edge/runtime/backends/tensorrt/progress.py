"""Following and stopping a build, which takes minutes on a board."""

import logging
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from types import ModuleType
from typing import Any

REPORT_EVERY_S = 10.0
_log = logging.getLogger(__name__)


def with_progress(trt: ModuleType, build: Callable[[Any], bytes]) -> bytes:
    """Call `build` with a progress monitor, on a thread of its own: TensorRT would swallow Ctrl-C."""
    monitor, start_s = _new_monitor(trt), time.monotonic()
    with ThreadPoolExecutor(1, "tensorrt-build") as pool:
        try:
            building = pool.submit(build, monitor)
            while not wait([building], REPORT_EVERY_S).done:
                phases = list(monitor.phases.items())[:2]
                steps = "".join(f"; {name} {done}/{total}" for name, (done, total) in phases)
                _log.info("Still building after %.0f s%s.", time.monotonic() - start_s, steps)
            return building.result()
        finally:
            monitor.wanted = False


def _new_monitor(trt: ModuleType) -> Any:
    class Monitor(trt.IProgressMonitor):  # type: ignore[name-defined]
        def __init__(self) -> None:
            trt.IProgressMonitor.__init__(self)
            self.phases: dict[str, list[int]] = {}  # steps done and in all, outermost first
            self.wanted = True

        def phase_start(self, name: str, parent: str | None, steps: int) -> None:
            self.phases[name] = [0, steps]

        def step_complete(self, name: str, step: int) -> bool:
            if name in self.phases:
                self.phases[name][0] = step + 1
            return self.wanted

        def phase_finish(self, name: str) -> None:
            self.phases.pop(name, None)

    return Monitor()
