"""A hand-built graph that follows the contract, and frames on which its answer is known.

It splits 64x64 pixels into 16 cells. A cell scores up to 0.6 for red and up to 0.3 for having depth.
"""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from rgbd_edge import Frame, Intrinsics
from rgbd_edge.core.detections import LabelledFrame, Truth
from rgbd_edge.core.spec import ModelSpec

SPEC = ModelSpec(architecture="toy", labels=("object",), size_px=(64, 64), max_candidates=8)


def toy_graph(spec=SPEC, shift_px=0.0, channel=0, gain=1.0, metadata=None):
    corners = np.array([(x, y) for y in range(0, 64, 16) for x in range(0, 64, 16)], np.float32)
    constants = {
        "cells": np.hstack([corners, corners + 16]) + np.float32(shift_px),
        "channel": np.array(channel),
        "per_red": np.float32(0.6 * gain / 255),
        "per_depth": np.float32(0.3 * gain),
        "grid": np.array([1, 1, 64, 64]),
        "row": np.array([1, 16]),
        "k": np.array([spec.max_candidates]),
        "class_ids": np.zeros((1, spec.max_candidates), np.int32),
    }
    node, tensor = helper.make_node, helper.make_tensor_value_info
    inputs, nodes = [], []
    if spec.uses_color:
        inputs.append(tensor("color", TensorProto.UINT8, [1, 64, 64, 3]))
        nodes.append(node("Cast", ["color"], ["rgb"], to=TensorProto.FLOAT))
        nodes.append(node("Gather", ["rgb", "channel"], ["red"], axis=3))
        nodes.append(node("Mul", ["red", "per_red"], ["from_color"]))
    if spec.uses_depth:
        inputs.append(tensor("depth", TensorProto.FLOAT, [1, 64, 64]))
        nodes.append(node("Sign", ["depth"], ["known"]))
        nodes.append(node("Mul", ["known", "per_depth"], ["from_depth"]))
    nodes += [
        node("Sum", [f"from_{one.name}" for one in inputs], ["pixels"]),
        node("Reshape", ["pixels", "grid"], ["image"]),
        node("AveragePool", ["image"], ["pooled"], kernel_shape=[16, 16], strides=[16, 16]),
        node("Reshape", ["pooled", "row"], ["flat"]),
        node("TopK", ["flat", "k"], ["scores", "best"]),
        node("Gather", ["cells", "best"], ["boxes"]),
    ]
    outputs = [
        tensor("boxes", TensorProto.FLOAT, [1, spec.max_candidates, 4]),
        tensor("scores", TensorProto.FLOAT, [1, spec.max_candidates]),
        tensor("class_ids", TensorProto.INT32, [1, spec.max_candidates]),
    ]
    weights = [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()]
    graph = helper.make_graph(nodes, "toy", inputs, outputs, weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    helper.set_model_props(model, spec.to_metadata() if metadata is None else metadata)
    return model.SerializeToString()


def write_toy(path, **options):
    path.write_bytes(toy_graph(**options))
    return path


def toy_sample(cell):
    """A 128x128 frame of a wall at 3 m, with a red square at 1 m that fills one cell."""
    left, top = 32 * (cell % 4), 32 * (cell // 4)
    color, depth = np.zeros((128, 128, 3), np.uint8), np.full((128, 128), 3, np.float32)
    color[top : top + 32, left : left + 32, 0] = 255
    depth[top : top + 32, left : left + 32] = 1
    boxes = np.array([[left, top, left + 32, top + 32]], np.float32)
    frame = Frame(color, depth, Intrinsics(100, 100, 63.5, 63.5), name=f"cell{cell}")
    return LabelledFrame(frame, Truth(boxes, np.array([0]), np.array([False])))


class ToyDataset(list):
    labels = SPEC.labels

    def __init__(self, cells=(5, 6, 9, 10)):
        super().__init__(map(toy_sample, cells))
