"""Log JSON lines, and warn of objects ahead of the robot: python own_output.py SOURCE FRAMES LOG"""

import sys

from rgbd_edge import Detector, Mount, Pipeline, Tracker
from rgbd_edge.runtime.outputs.text import json_lines
from rgbd_edge.runtime.result import Result


def warn(result: Result) -> None:
    """Runs in its own thread, so it may be slow."""
    ahead_m, left_m, _ = result.found.positions.T
    if count := ((ahead_m < 2) & (abs(left_m) < 0.4)).sum():
        print(f"frame {result.index}: {count} in the way")


source, frames, log = sys.argv[1:]
mount = Mount.parse("0.1 0 0.5 0 0 0")  # 10 cm ahead of base_link, 50 cm up, level

with Detector(mount=mount) as detector:
    pipeline = Pipeline(source, detector, Tracker(), frames=int(frames))
    pipeline.add_output(warn)
    pipeline.add_output(json_lines(log))
    stats = pipeline.run()
print(f"{stats.frames} frames, {stats.dropped} dropped")
