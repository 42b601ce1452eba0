"""From a frame in memory to boxes: TensorRT beside PyTorch eager on the same GPU. The goal is a ratio of 5.

Usage: python benchmarks/gpu_latency.py [CHECKPOINT] [--data DATASET]
"""

import argparse
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from itertools import islice
from pathlib import Path

import numpy as np
from race import print_ratios

from rgbd_edge import Detector, Frame, open_source
from rgbd_edge.core.errors import RgbdError
from rgbd_edge.core.model_files import STARTER, STARTER_CHECKPOINT, model_path
from rgbd_edge.export.exporter import export_model
from rgbd_edge.runtime.backends.pytorch import TorchCudaBackend, read_network
from rgbd_edge.runtime.backends.tensorrt.device import open_device

_FRAMES = 32
_WARM_UP_ROUNDS = 2


def take_turns(
    detectors: Mapping[str, Detector], frames: Sequence[Frame], rounds: int
) -> dict[str, np.ndarray]:
    """Each detector's median milliseconds in each round."""
    times_ms = {name: np.empty((_WARM_UP_ROUNDS + rounds, len(frames))) for name in detectors}
    for turn in range(_WARM_UP_ROUNDS + rounds):
        for name, detector in detectors.items():
            for index, frame in enumerate(frames):
                start_s = time.perf_counter()
                detector(frame)
                times_ms[name][turn, index] = 1000 * (time.perf_counter() - start_s)
    return {name: np.median(times[_WARM_UP_ROUNDS:], axis=1) for name, times in times_ms.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", nargs="?", default=STARTER)
    parser.add_argument("--data", default="simulated", help="frames to time, and to calibrate INT8 on")
    parser.add_argument("--precisions", nargs="+", default=["fp16", "fp32", "int8"], help="the first is 1.00")
    parser.add_argument("--rounds", type=int, default=20)
    options = parser.parse_args()

    device = open_device()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        frames = list(islice(stack.enter_context(open_source(options.data)), _FRAMES))
        network = read_network(model_path(options.checkpoint, STARTER_CHECKPOINT), None)
        # PyTorch keeps its default of TF32, since switching that off would flatter the ratio.
        detectors = {"PyTorch eager": stack.enter_context(Detector(TorchCudaBackend(network, exact=False)))}
        for precision in options.precisions:
            path = folder / f"{precision}.onnx"
            export_model(options.checkpoint, path, precision=precision, target="tensorrt", data=options.data)
            detectors[f"TensorRT {precision}"] = stack.enter_context(Detector(path, "tensorrt"))
        medians_ms = take_turns(detectors, frames, options.rounds)
    print(f"{device.gpu.name} through {device.adapter}. The goal for PyTorch eager is 5 times as long.\n")
    print_ratios("On the GPU", medians_ms, f"TensorRT {options.precisions[0]}")


if __name__ == "__main__":
    try:
        main()
    except RgbdError as error:
        raise SystemExit(str(error)) from None
