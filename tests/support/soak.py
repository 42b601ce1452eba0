"""A long run with stalls, hung reads, unplugs and a stuck viewer."""

import gc
import os
import threading
import time
from pathlib import Path

from fake_live import Camera, Model

from rgbd_edge import Pipeline
from rgbd_edge.core.errors import CameraError
from rgbd_edge.runtime.outputs.text import json_lines
from rgbd_edge.runtime.pipeline import Recovery


def usage():
    gc.collect()
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    handles = len(list(Path("/proc/self/fd").iterdir()))
    return {
        "mb": pages * os.sysconf("SC_PAGE_SIZE") / 1e6,
        "threads": threading.active_count(),
        "handles": handles,
    }


def soak(frames, fault_every, tracker=None):
    """Returns the run's Stats, and the usage after a fifth of the frames and at the end."""
    taken, unstuck, samples = threading.Semaphore(1), threading.Event(), []

    def before(number):
        # Measured in the camera's thread between two faults, when no reopening is under way.
        if number % fault_every == fault_every // 2 and len(samples) < 2:
            if pipeline.stats().frames >= (frames if samples else frames // 5):
                samples.append(usage())
            if len(samples) == 2:
                unstuck.set()
                pipeline.stop()
        if number and number % fault_every == 0:
            kind = number // fault_every % 10
            if kind == 2:  # a read that comes back only after it was given up
                closed = camera.closed
                while camera.closed == closed:
                    time.sleep(0.01)
                return
            camera.refusals = 3 * (kind % 2)
            raise CameraError("Unplugged." if camera.refusals else "Stalled.")
        taken.acquire(timeout=0.05)  # as fast as the detector goes, so that little time is spent on drops

    def work(frame):
        taken.release()

    camera = Camera(before)
    pipeline = Pipeline(camera, Model(work), tracker, recovery=Recovery(0.001, 0.004, hang_s=0.3))
    pipeline.add_output(json_lines(os.devnull))
    pipeline.add_output(lambda result: unstuck.wait(), "The stuck viewer")
    return pipeline.run(), *samples
