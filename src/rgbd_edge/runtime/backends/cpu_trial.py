"""One model on both CPU back ends: the same detections first, and then the faster."""

from pathlib import Path
from time import perf_counter
from timeit import repeat

from rgbd_edge.capture.simulated import FIRST_SEED
from rgbd_edge.capture.simulation import render_scene
from rgbd_edge.core.errors import ModelError
from rgbd_edge.core.parity import compare_backends
from rgbd_edge.runtime.backends import onnx_runtime, open_vino

_FRAMES, _FRAME_PX = 4, (320, 240)
_TIMING_S = 0.4


def trial(path: Path, threads: int) -> tuple[str, str]:
    """The winner's name, and why. ONNX Runtime is the reference, as the export checked it with PyTorch."""
    base = onnx_runtime.load(path, threads)
    try:
        rival = open_vino.load(path, threads)
    except ModelError:
        return base.name, "OpenVINO cannot run this model."
    frames = (render_scene(FIRST_SEED + number, _FRAME_PX).frame for number in range(_FRAMES))
    if faults := compare_backends(base, rival, frames).faults:
        return base.name, f"OpenVINO fails parity with this model: {'; '.join(faults)}."
    # The best of many turns, as other programs can only add time.
    best_s = dict.fromkeys((base.name, rival.name), float("inf"))
    end_s = perf_counter() + _TIMING_S
    while perf_counter() < end_s:
        for backend in base, rival:
            best_s[backend.name] = min(best_s[backend.name], *repeat(backend.run, number=1, repeat=3))
    times = " and ".join(f"{1000 * time_s:.3g} ms on {name}" for name, time_s in best_s.items())
    return min(best_s, key=best_s.__getitem__), f"Both agree. The network takes {times}."
