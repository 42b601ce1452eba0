"""What is particular to the mask network as an engine: its batch and its check."""

import threading
from contextlib import closing
from types import ModuleType
from typing import Literal

import numpy as np
import onnx

from rgbd_edge.core.errors import ParityError
from rgbd_edge.core.frame import Frame
from rgbd_edge.runtime.backends.tensorrt.builder import Timings
from rgbd_edge.runtime.backends.tensorrt.device import Device
from rgbd_edge.runtime.backends.tensorrt.runner import PlanRunner
from rgbd_edge.runtime.masks import NETWORK_FILE, on_cpu, predict
from rgbd_edge.runtime.masks.crops import CHANNELS, GRID

ENGINE_BATCH = 32  # an engine copies and computes all of it, however few boxes a frame has
_CHECK_SETTINGS: tuple[Literal["room", "table"], ...] = ("room", "room", "table")
_CHECK_PX = (320, 240)
_MAX_DRIFT = 0.01  # of a sample's probability; both sides compute in FP32


class MaskEngine:
    """A `MaskNetwork` on the GPU. Threads may share one, and take turns."""

    def __init__(self, trt: ModuleType, plan: bytes, device: Device, kernels: Timings | None) -> None:
        blanks = {"crops": np.zeros((ENGINE_BATCH, CHANNELS, GRID, GRID), np.float32)}
        self._runner = PlanRunner(trt, plan, blanks, device, kernels)
        self._lock = threading.Lock()

    def __call__(self, inputs: np.ndarray, count: int) -> np.ndarray:
        probability = np.empty((count, GRID, GRID), np.float32)
        with self._lock:
            for start in range(0, count, ENGINE_BATCH):
                used = min(ENGINE_BATCH, count - start)  # earlier crops pad the rest
                self._runner.inputs["crops"][:used] = inputs[start : start + used]
                probability[start : start + used] = self._runner.run()["masks"][:used, 0]
        return probability

    def close(self) -> None:
        self._runner.close()


def fixed_graph() -> bytes:
    """The shipped network for ENGINE_BATCH crops, without the input that lets a CPU run fewer."""
    model = onnx.load(NETWORK_FILE)
    graph = model.graph
    del graph.input[1:], graph.value_info[:]
    for tensor in (*graph.input, *graph.output):
        tensor.type.tensor_type.shape.dim[0].dim_value = ENGINE_BATCH
    return model.SerializeToString()


def check_masks(engine: MaskEngine) -> str:
    """Against ONNX Runtime, on simulated objects and people, and also with each sensor out."""
    from rgbd_edge.capture.simulated import FIRST_SEED
    from rgbd_edge.capture.simulation import render_scene

    drifts = []
    with closing(engine):
        for seed, setting in enumerate(_CHECK_SETTINGS, FIRST_SEED):
            scene = render_scene(seed, _CHECK_PX, setting)
            boxes = np.vstack([scene.boxes, (0, 0, *_CHECK_PX)], dtype=np.float32)  # a room may be empty
            batch = np.resize(boxes, (ENGINE_BATCH, 4))  # so that every row of the engine is tried
            for frame in scene.frame, Frame(color=scene.frame.color), Frame(depth=scene.frame.depth):
                found, wanted = (predict(frame, batch, boxes, network)[1] for network in (engine, on_cpu))
                drifts.append(np.abs(found - wanted).max())
    agreement = f"probabilities differ from ONNX Runtime's by up to {np.max(drifts):.2g}"
    if not np.max(drifts) <= _MAX_DRIFT:  # NaN fails too
        raise ParityError(f"The engine of {NETWORK_FILE.name} was not kept, as its {agreement}.")
    return agreement
