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
from rgbd_edge.runtime.masks import NETWORK_FILE, OUTPUT_NAMES, on_cpu
from rgbd_edge.runtime.masks.crops import Crops, crop

ENGINE_BATCH = 32  # an engine copies and computes all of it, however few boxes a frame has
_CHECK_SETTINGS: tuple[Literal["room", "table"], ...] = ("room", "room", "table")
_CHECK_PX = (320, 240)
_MAX_DRIFT = 0.01  # of a sample's probability, and of a depth; both sides compute in FP32
_LEAST_SAME_DEPTHS = 0.97  # a sample right at the threshold can tip a median to another surface


class MaskEngine:
    """A `MaskGraph` on the GPU. Threads may share one, and take turns."""

    def __init__(self, trt: ModuleType, plan: bytes, device: Device, kernels: Timings | None) -> None:
        boxes = np.tile(np.array([0, 0, 1, 1], np.float32), (ENGINE_BATCH, 1))
        blanks = crop(Frame(depth=np.ones((1, 1), np.float32)), boxes, boxes)._asdict()
        self._runner = PlanRunner(trt, plan, blanks, device, kernels)
        self._lock = threading.Lock()

    def __call__(self, crops: Crops) -> list[np.ndarray]:
        parts = []
        with self._lock:
            for start in range(0, len(crops.angles), ENGINE_BATCH):
                used = min(ENGINE_BATCH, len(crops.angles) - start)  # earlier crops pad the rest
                for name, values in crops._asdict().items():
                    self._runner.inputs[name][:used] = values[start : start + used]
                outputs = self._runner.run()
                parts.append([outputs[name][:used].copy() for name in OUTPUT_NAMES])
        return list(map(np.concatenate, zip(*parts, strict=True)))

    def close(self) -> None:
        self._runner.close()


def fixed_graph() -> bytes:
    """The shipped graph, for ENGINE_BATCH crops."""
    model = onnx.load(NETWORK_FILE)
    graph = model.graph
    for tensor in (*graph.input, *graph.output):
        tensor.type.tensor_type.shape.dim[0].dim_value = ENGINE_BATCH
    return model.SerializeToString()


def check_masks(engine: MaskEngine) -> str:
    """Against ONNX Runtime, on simulated objects and people, and also with each sensor out."""
    from rgbd_edge.capture.simulated import FIRST_SEED
    from rgbd_edge.capture.simulation import render_scene

    drifts, same_depths = [], []
    with closing(engine):
        for seed, setting in enumerate(_CHECK_SETTINGS, FIRST_SEED):
            scene = render_scene(seed, _CHECK_PX, setting)
            boxes = np.vstack([scene.boxes, (0, 0, *_CHECK_PX)], dtype=np.float32)  # a room may be empty
            batch = np.resize(boxes, (ENGINE_BATCH, 4))  # so that every row of the engine is tried
            for frame in scene.frame, Frame(color=scene.frame.color), Frame(depth=scene.frame.depth):
                found, wanted = (graph(crop(frame, batch, boxes)) for graph in (engine, on_cpu))
                drifts += [np.abs(found[index] - wanted[index]).max() for index in (0, 2)]
                same_depths.append(np.isclose(found[1], wanted[1], _MAX_DRIFT, equal_nan=True))
    agreement = (
        f"probabilities differ from ONNX Runtime's by up to {np.max(drifts):.2g}, "
        f"and {np.mean(same_depths):.0%} of its depths agree"
    )
    if not (np.max(drifts) <= _MAX_DRIFT and np.mean(same_depths) >= _LEAST_SAME_DEPTHS):  # NaN fails too
        raise ParityError(f"The engine of {NETWORK_FILE.name} was not kept, as its {agreement}.")
    return agreement
