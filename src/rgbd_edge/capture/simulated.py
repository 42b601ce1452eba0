"""An endless run of simulated clips or of unrelated stills, the same on every run."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import count

from rgbd_edge.capture.options import SourceOptions
from rgbd_edge.capture.simulation import render_any
from rgbd_edge.capture.simulation.clip import render_clip
from rgbd_edge.capture.source import NOMINAL_RATE_HZ, Source
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.frame import Frame

FIRST_SEED = 3_000_000_000  # datasets draw from below, so no model has seen these scenes
SIZE_PX = (640, 480)
FIRST_CLIP_SEED = FIRST_SEED + 52  # all that is in it stands apart, which reads well in a demo
CLIP_FRAMES = 120
CLIP_GAP_S = 1.5  # longer than a track lasts unseen


class SimulatedSource(Source):
    def __init__(self, source: str, options: SourceOptions) -> None:
        kinds = {"simulated": _clips, "simulated:stills": _stills}
        if source not in kinds:
            raise InputError(f"There is no source '{source}'. Give 'simulated' or 'simulated:stills'.")
        self._render = kinds[source]
        super().__init__(f"simulated scenes, {SIZE_PX[0]}x{SIZE_PX[1]}")

    def _frames(self) -> Iterator[Frame]:
        yield from self._render()


def _clips() -> Iterator[Frame]:
    start_s = 0.0
    for seed in count(FIRST_CLIP_SEED):
        shown = 0
        for frame in render_clip(seed, SIZE_PX, CLIP_FRAMES):
            yield replace(frame, timestamp_s=start_s + shown / NOMINAL_RATE_HZ)
            shown += 1
        if shown:
            start_s += shown / NOMINAL_RATE_HZ + CLIP_GAP_S


def _stills() -> Iterator[Frame]:
    scenes = (render_any(seed, SIZE_PX) for seed in count(FIRST_SEED))
    # Empty scenes teach a model, but in a demo they look like a fault.
    return (scene.frame for scene in scenes if len(scene.boxes))
