"""The builder half of the TensorRT stand-in. Its plan is the ONNX graph itself.

Classes carry TensorRT's names and have slots, so that whatever the product uses of them is listed here,
where test_names.py compares it with the real bindings.
"""

import sys
from contextlib import contextmanager
from enum import Enum
from types import SimpleNamespace

import onnx
import pytest
from fake_cuda import fake_gpu
from fake_tensorrt import DataType, runtime_module

from rgbd_edge.runtime.backends import auto

# `builds` gets the timing cache of each build, and `compile` turns the graph into the plan.
# `network` and `flags` are those of the last build.
state = SimpleNamespace()
BuilderFlag = Enum("BuilderFlag", ["TF32", "FP16", "INT8", "PREFER_PRECISION_CONSTRAINTS"])
MemoryPoolType = Enum("MemoryPoolType", ["WORKSPACE"])
NetworkDefinitionCreationFlag = Enum("NetworkDefinitionCreationFlag", ["STRONGLY_TYPED"], type=int)


class IProgressMonitor:
    def phase_start(self, phase_name, parent_phase, num_steps): ...
    def step_complete(self, phase_name, step): ...
    def phase_finish(self, phase_name): ...


class ParserError:
    __slots__ = ()

    def desc(self):
        return state.fault

    def node(self):
        return 3

    def node_name(self):
        return ""

    def node_operator(self):
        return "Resize"


class OnnxParser:
    __slots__ = ("_network", "num_errors")

    def __init__(self, network, logger):
        self._network, self.num_errors = network, int(state.fault is not None)

    def parse(self, model):
        self._network._model = model
        return not self.num_errors

    def get_error(self, index):
        return ParserError()


class ITimingCache:
    __slots__ = ("_data",)

    def __init__(self, data):
        self._data = data

    def serialize(self):
        return memoryview(self._data + b"+")


class ITensor:
    __slots__ = ("dtype",)

    def __init__(self):
        self.dtype = DataType.FLOAT  # as a weakly typed network may report it, whatever the graph says


class ILayer:
    __slots__ = ("metadata", "name", "num_inputs", "precision")

    def __init__(self, node):
        self.name, self.metadata, self.num_inputs, self.precision = (
            "unnamed",
            f"[ONNX Layer: {node.name}]",
            len(node.input),
            None,
        )

    def get_input(self, index):
        return ITensor()

    def get_output(self, index):
        return ITensor()

    def set_output_type(self, index, dtype): ...


class INetworkDefinition:
    __slots__ = ("_layers", "_model", "_weak")

    def __init__(self, weak):
        self._weak, self._layers = weak, []

    @property
    def num_layers(self):
        self._layers = self._layers or [*map(ILayer, onnx.load_from_string(self._model).graph.node)]
        return len(self._layers)

    def get_layer(self, index):
        return self._layers[index]


class IBuilderConfig:
    __slots__ = ("_flags", "_timings", "progress_monitor")

    def __init__(self):
        self._flags = {BuilderFlag.TF32}

    def set_memory_pool_limit(self, pool, pool_size): ...

    def clear_flag(self, flag):
        self._flags.discard(flag)

    def set_flag(self, flag):
        self._flags.add(flag)

    def create_timing_cache(self, serialized_timing_cache):
        return ITimingCache(serialized_timing_cache)

    def set_timing_cache(self, cache, ignore_mismatch):
        self._timings = cache._data
        return ignore_mismatch or not cache._data.strip(b"+")


class Builder:
    __slots__ = ()

    def __init__(self, logger): ...

    def create_network(self, flags):
        assert flags in (0, 1 << NetworkDefinitionCreationFlag.STRONGLY_TYPED)
        return INetworkDefinition(weak=not flags)

    def create_builder_config(self):
        return IBuilderConfig()

    def build_serialized_network(self, network, config):
        assert BuilderFlag.TF32 not in config._flags and (network._weak or not config._flags)
        state.network, state.flags = network, {flag.name for flag in config._flags}
        state.builds.append(getattr(config, "_timings", None))
        return state.compile(network._model, config.progress_monitor)


@contextmanager
def fake_board(version="10.3.0", **description):
    """Make the product find a GPU and a whole TensorRT. Yields both."""
    state.builds, state.compile, state.fault = [], lambda graph, monitor: graph, None
    with fake_gpu(**description) as gpu, pytest.MonkeyPatch.context() as patch:
        trt = runtime_module(gpu, version)
        parts = (
            BuilderFlag,
            MemoryPoolType,
            NetworkDefinitionCreationFlag,
            IProgressMonitor,
            OnnxParser,
            Builder,
        )
        vars(trt).update({part.__name__: part for part in parts})
        patch.setitem(sys.modules, "tensorrt", trt)
        patch.setattr(auto, "has_gpu", lambda: True)
        yield gpu, trt
