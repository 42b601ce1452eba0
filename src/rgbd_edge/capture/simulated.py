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
        for index in count():
            yield replace(
                render_scene(FIRST_SEED + index, SIZE_PX).frame, timestamp_s=index / NOMINAL_RATE_HZ
            )
