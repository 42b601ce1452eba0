"""Seeded RGB-D scenes of objects on a surface, with exact labels and sensor-like noise."""

from rgbd_edge.capture.simulation.objects import KINDS
from rgbd_edge.capture.simulation.scene import Scene, render_scene

__all__ = ["KINDS", "Scene", "render_scene"]
