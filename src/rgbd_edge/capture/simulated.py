"""An endless run of simulated scenes, the same on every run."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from itertools import count

from rgbd_edge.capture.simulation import render_scene
from rgbd_edge.capture.source import NOMINAL_RATE_HZ, Source, SourceOptions
from rgbd_edge.core.frame import Frame

logger = logging.getLogger(__name__)

FIRST_SEED = 3_000_000_000  # datasets draw from below, so no model has seen these scenes
SIZE_PX = (640, 480)


class SimulatedSource(Source):
    def __init__(self, source: str, options: SourceOptions) -> None:
        if options.calibration or options.depth_units_per_meter is not None:
            logger.warning("Simulated scenes have their own camera and unit; the ones given are not used.")
        super().__init__(f"simulated scenes, {SIZE_PX[0]}x{SIZE_PX[1]}")

    def _frames(self) -> Iterator[Frame]:
        scenes = (render_scene(seed, SIZE_PX) for seed in count(FIRST_SEED))
        # Empty scenes teach a model, but in a demo they look like a fault.
        for index, scene in enumerate(scene for scene in scenes if len(scene.boxes)):
            yield replace(scene.frame, timestamp_s=index / NOMINAL_RATE_HZ)
