"""RGB+depth object detection for robots."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

# Both libraries read these once, at import, so they are set before anything else is loaded.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

__version__ = "0.2.0"

if TYPE_CHECKING:
    from rgbd_edge.core.detections import Detections
    from rgbd_edge.core.errors import RgbdError
    from rgbd_edge.core.frame import Frame, Intrinsics
    from rgbd_edge.runtime.detector import Detector
    from rgbd_edge.runtime.locate import locate
    from rgbd_edge.runtime.mount import Mount
    from rgbd_edge.runtime.pipeline import Pipeline
    from rgbd_edge.runtime.tracker import Tracker
    from rgbd_edge.sources import open_source

__all__ = [
    "Detections",
    "Detector",
    "Frame",
    "Intrinsics",
    "Mount",
    "Pipeline",
    "RgbdError",
    "Tracker",
    "locate",
    "open_source",
]

# Loaded on first use, so that `rgbd-run --doctor` starts even when NumPy or OpenCV is broken.
_HOMES = {
    "open_source": "sources",
    "Detections": "core.detections",
    "RgbdError": "core.errors",
    "Frame": "core.frame",
    "Intrinsics": "core.frame",
    "Detector": "runtime.detector",
    "locate": "runtime.locate",
    "Mount": "runtime.mount",
    "Pipeline": "runtime.pipeline",
    "Tracker": "runtime.tracker",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
