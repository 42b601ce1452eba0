"""The pipeline's latency, throughput and endurance, with stand-ins for the camera and the model."""

import argparse
import logging
import sys
import time
from pathlib import Path

import numpy as np

from rgbd_edge import Pipeline, Tracker

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))
from fake_live import Camera, Model, at_rate
from soak import soak


def latency() -> bool:
    ages_ms = []
    pipeline = Pipeline(Camera(at_rate(30), count=300), Model(lambda frame: time.sleep(0.1)), Tracker())
    pipeline.add_output(lambda result: ages_ms.append(1000 * (time.monotonic() - result.arrived_s)))
    pipeline.add_output(lambda result: time.sleep(0.5), newest_only=True)
    stats = pipeline.run()
    print(
        f"30 FPS behind a 100 ms model: results {np.median(ages_ms):.0f} ms old, at most {max(ages_ms):.0f}; "
        f"{stats.frames} detected, {stats.dropped} dropped"
    )
    return max(ages_ms) < 250


def throughput() -> bool:
    """Stages sleep, as they do for a camera, a GPU and a disk, so that cores are no limit."""
    shares = []
    for slowest in "capture", "network", "output":
        laps_s: dict[str, list[float]] = {"capture": [], "network": [], "output": []}

        def stage(name, slowest=slowest, laps_s=laps_s):
            def wait(_):
                began_s = time.monotonic()
                time.sleep(0.02 if name == slowest else 0.015)
                laps_s[name].append(time.monotonic() - began_s)

            return wait

        pipeline = Pipeline(Camera(stage("capture"), 150, live=False), Model(stage("network")), Tracker())
        pipeline.add_output(stage("output"))
        began_s = time.monotonic()
        fps = pipeline.run().frames / (time.monotonic() - began_s)
        shares.append(fps * np.mean(laps_s[slowest]))
        print(f"Slowest stage {slowest}: {fps:.1f} FPS, {shares[-1]:.0%} of that stage alone")
    return min(shares) >= 0.85


def endurance() -> bool:
    logging.disable(logging.WARNING)
    began_s = time.monotonic()
    stats, warm, last = soak(100_000, fault_every=1000, tracker=Tracker())
    print(
        f"{stats.frames} frames and {stats.reopens} reopenings in {time.monotonic() - began_s:.0f} s: memory "
        f"{last['mb'] - warm['mb']:+.2f} MB, threads {warm['threads']} to {last['threads']}, "
        f"file handles {warm['handles']} to {last['handles']}"
    )
    return last["mb"] - warm["mb"] < 5 and all(last[name] <= warm[name] for name in ("threads", "handles"))


if __name__ == "__main__":
    checks = {check.__name__: check for check in (latency, throughput, endurance)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=checks)
    only = parser.parse_args().only
    missed = [name for name, check in checks.items() if only in (None, name) and not check()]
    sys.exit(f"Missed: {', '.join(missed)}" if missed else 0)
