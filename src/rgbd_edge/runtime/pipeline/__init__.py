"""Capture, detection and outputs, each in a thread of its own."""

from rgbd_edge.runtime.pipeline.capture import CameraConfig, Recovery
from rgbd_edge.runtime.pipeline.pipeline import Pipeline

__all__ = ["CameraConfig", "Pipeline", "Recovery"]
