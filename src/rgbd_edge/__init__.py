"""RGB+depth object detection for robots."""

import os

# Both libraries read these once, at import, so they are set before anything else is loaded.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

from rgbd_edge.capture.sources import open_source
from rgbd_edge.core.detections import Detections
from rgbd_edge.core.errors import RgbdError
from rgbd_edge.core.frame import Frame, Intrinsics
from rgbd_edge.runtime.detector import Detector
from rgbd_edge.runtime.locate import locate

__all__ = ["Detections", "Detector", "Frame", "Intrinsics", "RgbdError", "locate", "open_source"]
