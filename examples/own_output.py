"""Log JSON lines, and say whether the way ahead is clear: python own_output.py SOURCE FRAMES LOG"""

import sys

from rgbd_edge import Detector, Mount, Pipeline, Result, Tracker, Zone
from rgbd_edge.runtime.outputs.text import json_lines

NEWS = {
    "clear": "nothing is in the way",
    "occupied": "something is in the way",
    "unknown": "unknown, so something may be in the way",
}


def warn(result: Result) -> None:
    """Runs in its own thread, so it may be slow. Only "clear" means that the robot may go."""
    print(f"frame {result.index}: {NEWS[result.zones['ahead']]}")


source, frames, log = sys.argv[1:]
mount = Mount.parse("0.1 0 0.5 0 0 0")  # 10 cm ahead of base_link, 50 cm up, level
ahead = Zone("ahead", [(0.5, -0.4), (2, -0.4), (2, 0.4), (0.5, 0.4)])  # x forward and y left, in meters

with Detector(mount=mount) as detector:
    pipeline = Pipeline(source, detector, Tracker(), frames=int(frames), zones=[ahead])
    pipeline.add_output(warn)
    pipeline.add_output(json_lines(log))
    stats = pipeline.run()
print(f"{stats.frames} frames, {stats.dropped} dropped")
