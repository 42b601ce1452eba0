"""Reads the source ros2 while its driver sends FRAMES frames, and prints what came as JSON."""

import json
import logging
import sys

from rgbd_edge import open_source
from rgbd_edge.capture import streams
from rgbd_edge.capture.ros import live

logging.basicConfig()
live.STALL_S = streams.STALL_S = 60  # a busy machine is slow to start the driver

frames, depth_topic = int(sys.argv[1]), sys.argv[2]
with open_source("ros2", depth_topic=depth_topic) as source:
    first, whole = next(source), 0
    dropped, lost = source.dropped, source.lost
    for frame in source:
        whole += frame.color is not None and (frame.depth is not None or depth_topic == "none")
        if (sent := round(30 * (frame.timestamp_s - first.timestamp_s))) >= frames:
            break
    counts = {"sent": sent, "whole": whole, "dropped": source.dropped - dropped, "lost": source.lost - lost}
print(json.dumps({**counts, "size_px": frame.size_px}))
