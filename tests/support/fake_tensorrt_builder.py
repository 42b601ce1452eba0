"""The builder half of the TensorRT stand-in. Its plan is the ONNX graph itself.

Classes carry TensorRT's names and have slots, so that whatever the product uses of them is listed here,
where test_names.py compares it with the real bindings.
"""

import sys
from contextlib import contextmanager
from enum import Enum
from types import SimpleNamespace

import pytest
from fake_cuda import fake_gpu
from fake_tensorrt import runtime_module

from rgbd_edge.runtime.backends import auto

# `builds` gets the timing cache of each build, and `compile` turns the graph into the plan.
state = SimpleNamespace()
BuilderFlag = Enum("BuilderFlag", ["TF32"])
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
        self._network.append(model)
        return not self.num_errors

    def get_error(self, index):
        return ParserError()


class ITimingCache:
    __slots__ = ("_data",)

    def __init__(self, data):
        self._data = data

    def serialize(self):
        return memoryview(self._data + b"+")


class IBuilderConfig:
    __slots__ = ("_tf32", "_timings", "progress_monitor")

    def __init__(self):
        self._tf32 = True

    def set_memory_pool_limit(self, pool, pool_size): ...

    def clear_flag(self, flag):
        self._tf32 &= flag is not BuilderFlag.TF32

    def create_timing_cache(self, serialized_timing_cache):
        return ITimingCache(serialized_timing_cache)

    def set_timing_cache(self, cache, ignore_mismatch):
        self._timings = cache._data
        return ignore_mismatch or not cache._data.strip(b"+")


class Builder:
    __slots__ = ()

    def __init__(self, logger): ...

    def create_network(self, flags):
        assert flags == 1 << NetworkDefinitionCreationFlag.STRONGLY_TYPED
        return []

    def create_builder_config(self):
        return IBuilderConfig()

    def build_serialized_network(self, network, config):
        assert not config._tf32
        state.builds.append(config._timings)
        return state.compile(network[0], config.progress_monitor)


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
