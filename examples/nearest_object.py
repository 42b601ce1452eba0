"""Print the nearest object in each frame: python nearest_object.py [SOURCE [FRAMES]]"""

import sys

import numpy as np

from rgbd_edge import Detector, Pipeline, Tracker

source = sys.argv[1] if len(sys.argv) > 1 else "simulated"
frames = int(sys.argv[2]) if len(sys.argv) > 2 else None

with Detector() as detector, Pipeline(source, detector, Tracker(), frames=frames) as pipeline:
    for result in pipeline:
        found = result.found
        distances_m = found.distances_m
        if np.isnan(distances_m).all():
            print(f"frame {result.index}: nothing with a position")
            continue
        row = np.nanargmin(distances_m)
        doubt = ", unless one without a position is nearer" if np.isnan(distances_m).any() else ""
        print(f"frame {result.index}: {found.labels[row]} at {distances_m[row]:.2f} m{doubt}")
