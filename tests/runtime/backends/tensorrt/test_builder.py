"""The builder, through NVIDIA's real parser and optimizer wherever they show the behavior."""

import os
import signal
import sys
import time

import fake_tensorrt_builder as fake
import onnx
import pytest
from toy_model import SPEC, toy_graph

from rgbd_edge.core.errors import BackendError, ModelError
from rgbd_edge.runtime.backends.tensorrt import builder, library
from rgbd_edge.runtime.backends.tensorrt.builder import Timings, build_plan


@pytest.fixture
def rtx():
    return pytest.importorskip("tensorrt_rtx")


@pytest.fixture
def stand_in():
    with fake.fake_board() as (_, trt):
        yield trt


def test_a_plan_is_plain(rtx):
    assert build_plan(rtx, toy_graph())[1:4] == b"trt"  # TensorRT's own magic, with no header before it


@pytest.mark.parametrize(
    ("index", "operator", "cause"),
    [
        (3, "Frobnicate", "TensorRT has no such operator"),
        (3, "NonZero", "TensorRT has no such operator"),
        (0, "Relu", "Found unsupported input type of UINT8"),
    ],
)
def test_a_parser_error_names_the_node_in_plain_words(rtx, index, operator, cause, capfd):
    model = onnx.load_model_from_string(toy_graph())
    model.graph.node[index].op_type, model.graph.node[index].name = operator, "odd"
    with pytest.raises(ModelError, match=f"read a.onnx: at the {operator} node 'odd', {cause}. Export"):
        build_plan(rtx, model.SerializeToString(), "a.onnx")
    assert capfd.readouterr() == ("", "")


def test_a_failed_build_gives_the_reason(rtx):
    with pytest.raises(BackendError, match="K exceeds the maximum") as caught:
        build_plan(rtx, toy_graph(SPEC.replace(max_candidates=5000)))
    assert ".cpp" not in str(caught.value)


def test_a_node_without_a_name_is_given_by_number(stand_in):
    fake.state.fault = 'Assertion failed: !antialias && "Antialiasing is not supported."'
    with pytest.raises(ModelError, match=r"Resize node 3, Antialiasing is not supported\. Export"):
        build_plan(stand_in, b"graph")


def test_a_warning_is_shown_once_and_a_routine_one_only_when_debugging(stand_in, caplog):
    routine = [f"Converting conv {kind} scales to fp32." for kind in ("activation", "weight")]
    with caplog.at_level("DEBUG", "rgbd_edge"):
        for message in [*routine, "Low on memory.", "An old driver."] * 3:
            library.logger_of(stand_in).log(stand_in.ILogger.WARNING, message)
    shown = [record.message for record in caplog.records if record.levelname == "WARNING"]
    assert shown == ["TensorRT: Low on memory.", "TensorRT: An old driver."] and len(caplog.records) == 12


def test_timings_of_another_device_are_dropped(stand_in):
    build_plan(stand_in, b"graph", timings=Timings(b"foreign"))
    assert fake.state.builds == [b""]


def test_a_long_build_reports_progress_and_stops_at_ctrl_c(stand_in, monkeypatch, caplog):
    stopped = []

    def build_slowly(graph, monitor):
        monitor.phase_start("Timing kernels", None, 9)
        monitor.step_complete("Timing kernels", 3)
        deadline_s = time.monotonic() + 20
        while "Timing kernels 4/9" not in caplog.text and time.monotonic() < deadline_s:
            time.sleep(0.01)
        os.kill(os.getpid(), signal.SIGINT)
        while monitor.step_complete("Timing kernels", 4) and time.monotonic() < deadline_s:
            time.sleep(0.01)
        stopped.append(not monitor.step_complete("Timing kernels", 5))

    fake.state.compile = build_slowly
    monkeypatch.setattr(builder, "REPORT_EVERY_S", 0.01)
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs ignore it
    with caplog.at_level("INFO", "rgbd_edge"), pytest.raises(KeyboardInterrupt):
        build_plan(stand_in, b"graph")
    signal.signal(signal.SIGINT, inherited)
    assert stopped == [True]
    assert "Timing kernels 4/9" in caplog.text


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("__version__ = '8.6.2'", r"TensorRT 8\.6\.2 is too old.*JetPack 6\.1"),
        ("__version__ = '10.0.1'", "too old"),
        ("raise ImportError('libnvinfer.so.10')", "does not load.*libnvinfer"),
        ("import absent_bindings", "does not load.*absent_bindings"),
    ],
)
def test_an_unusable_tensorrt_is_named(source, message, tmp_path, monkeypatch):
    (tmp_path / "tensorrt.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "tensorrt", None)  # so that the entry is restored afterwards
    del sys.modules["tensorrt"]
    with pytest.raises(BackendError, match=message):
        library.import_tensorrt()
