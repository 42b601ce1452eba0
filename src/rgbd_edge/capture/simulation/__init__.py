"""Seeded RGB-D scenes of objects and people, with exact labels and sensor-like noise."""

from rgbd_edge.capture.simulation.objects import KINDS
from rgbd_edge.capture.simulation.scene import Scene, render_any, render_scene

__all__ = ["KINDS", "Scene", "render_any", "render_scene"]
