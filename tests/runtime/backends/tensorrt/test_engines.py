"""The cache, the check and `auto`, against the stand-in."""

import errno
import multiprocessing
import shutil
import subprocess
import sys
import time
from contextlib import closing

import numpy as np
import onnx
import pytest
from fake_cuda import fake_gpu
from fake_tensorrt_builder import fake_board, state
from toy_model import SPEC, toy_graph, toy_sample, write_toy

from rgbd_edge import Detector
from rgbd_edge.core.errors import BackendError, InputError, ParityError
from rgbd_edge.core.model_files import STARTER_CHECKPOINT, STARTER_FP16, STARTER_INT8
from rgbd_edge.export.exporter import export_model
from rgbd_edge.runtime.backends import auto, open_backend, resolve
from rgbd_edge.runtime.backends.onnx_runtime import OnnxRuntimeBackend
from rgbd_edge.runtime.backends.tensorrt import cache, check, engines, library
from rgbd_edge.runtime.backends.tensorrt.builder import build_plan


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("RGBD_EDGE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(check, "CHECK_FRAMES", 1)
    monkeypatch.setattr(engines, "open_mask_engine", lambda: None)  # so that only the detector's builds count
    return tmp_path / "cache/engines"


@pytest.fixture
def model(tmp_path):
    return write_toy(tmp_path / "toy.onnx")


@pytest.fixture
def board():
    with fake_board() as (gpu, _):
        yield gpu


def build_ahead(model, data=None):
    result = export_model(model, engine=True, data=data)
    return result.engine_path, result.engine_parity


def left_edge(model):
    """Of the box that the engine finds, which is 32 unless the weights are shifted."""
    with Detector(model, "tensorrt") as detector:
        return detector(toy_sample(5).frame).boxes[0, 0]


def test_an_engine_is_built_once_and_stored_as_a_plain_plan(board, model):
    plan_path, parity = build_ahead(model)
    assert parity.passed and parity.frames == 2
    assert plan_path.read_bytes() == model.read_bytes()
    assert left_edge(model) == left_edge(model.rename(model.with_name("renamed.onnx"))) == 32
    assert len(state.builds) == 1


def test_new_weights_under_the_old_name_are_built_with_the_old_timings(board, model):
    assert left_edge(model) == 32
    assert left_edge(write_toy(model, shift_px=2)) == 36
    assert state.builds == [b"", b"+"]


@pytest.mark.parametrize(
    "other",
    [
        {"version": "11.4.1"},
        {"name": "Thor"},
        {"compute_capability": (11, 0)},
        {"multiprocessors": 4},
        {"memory_gib": 16},
    ],
)
def test_an_engine_from_elsewhere_is_rebuilt_with_both_named(other, model, caplog):
    with fake_board(**other):
        left_edge(model)
    caplog.clear()
    with fake_board():
        assert left_edge(model) == 32
        assert state.builds == [b""]
    assert "for TensorRT 10.3.0 on Fake Orin (8.7" in caplog.text
    assert f"cached engine is for TensorRT {other.get('version', '10.3.0')}" in caplog.text


@pytest.mark.parametrize(
    ("suffix", "spoil", "cause"),
    [
        (".plan", lambda data: data[:-9], "damaged"),
        (".plan", lambda data: toy_graph(shift_px=2), "not the one that was checked"),
        (".json", lambda data: b"\xff" + data, "damaged"),
        (".json", lambda data: data.replace(b"10.3.0", b"8.5.2"), "is for TensorRT 8.5.2"),
    ],
)
def test_a_spoiled_entry_is_rebuilt_and_never_run(board, model, suffix, spoil, cause, caplog):
    path = build_ahead(model)[0].with_suffix(suffix)
    path.write_bytes(spoil(path.read_bytes()))
    assert left_edge(model) == left_edge(model) == 32
    assert len(state.builds) == 2
    assert cause in caplog.text


def test_an_intact_plan_that_does_not_load_is_rebuilt(board, model, caplog):
    engines.Engines(model)._cache.write_plan(b"for another driver")
    assert left_edge(model) == 32
    assert "does not load" in caplog.text


@pytest.mark.parametrize(
    ("reason", "remedy"),
    [
        ("Error Code 2: OutOfMemory (Requested size was 1048576 bytes.)", "free memory"),
        (
            "IRuntime::deserializeCudaEngine: CUDA initialization failure with error: 35",
            "suits this GPU and driver",
        ),
    ],
)
def test_a_load_that_fails_for_the_machines_sake_gives_the_reason_and_builds_nothing(
    board, model, reason, remedy
):
    left_edge(model)
    board.failures["deserialize"] = reason
    with pytest.raises(BackendError, match=remedy) as caught:
        left_edge(model)
    assert reason in str(caught.value) and "damaged" not in str(caught.value) and len(state.builds) == 1


@pytest.mark.parametrize(
    "strong", [lambda: None, lambda: toy_graph(shift_px=2)], ids=["no plan", "wrong plan"]
)
def test_on_tensorrt_10_a_failed_build_is_tried_again_weakly_typed(board, model, strong):
    state.compile = lambda graph, monitor: graph if state.network._weak else strong()
    assert left_edge(model) == left_edge(model) == 32
    assert state.builds == [b"", b"+"]


def test_tensorrt_11_and_a_lack_of_memory_get_no_second_try(model):
    with fake_board("11.4.1"), pytest.raises(BackendError, match="could not build"):
        state.compile = lambda graph, monitor: None
        left_edge(model)
    assert len(state.builds) == 1
    with fake_board() as (_, trt), pytest.raises(BackendError, match="OutOfMemory"):
        state.compile = lambda graph, monitor: library.logger_of(trt).errors.append("OutOfMemory")
        left_edge(model)
    assert len(state.builds) == 1


def test_a_weakly_typed_build_keeps_in_fp32_what_the_graph_does(board):
    model = onnx.load(STARTER_FP16)
    build_plan(library.import_tensorrt(), model.SerializeToString(), weakly_typed=True)
    pinned = {
        node.op_type
        for node, layer in zip(model.graph.node, state.network._layers, strict=True)
        if layer.precision
    }
    assert state.flags == {"FP16", "PREFER_PRECISION_CONSTRAINTS"}
    assert {"Log", "TopK"} <= pinned and "Conv" not in pinned  # depth's encoding, and the decoding


def test_a_service_that_restarts_does_not_build_a_refused_engine_for_ever(board, model, folder):
    state.compile = lambda graph, monitor: toy_graph(shift_px=2)
    for _ in range(3):
        with pytest.raises(ParityError, match="boxes differ by 2 px"):
            left_edge(model)
    assert len(state.builds) == 2  # strongly and weakly typed
    state.compile = lambda graph, monitor: graph
    build_ahead(model)
    assert state.builds[2] == b"++" and left_edge(model) == 32 and not list(folder.glob("*.refused"))


def test_tensorrt_rtx_compiles_its_kernels_once(model):
    with fake_board() as (gpu, trt):
        trt.__name__ = "tensorrt_rtx"
        assert left_edge(model) == left_edge(model) == 32
        assert gpu.calls["compile"] == 1


def test_the_doctors_tiny_engine_runs_and_shows_a_wrong_result(board, folder):
    assert "TensorRT 10.3.0 built and ran a tiny engine on Fake Orin" in check.try_tiny_engine()
    state.compile = lambda graph, monitor: graph.replace(
        np.float32(1 / 256).tobytes(), np.float32(1).tobytes()
    )
    with pytest.raises(BackendError, match="wrong results"):
        check.try_tiny_engine()
    assert not folder.exists()


@pytest.mark.skipif(auto.has_gpu(), reason="needs a machine without a GPU")
def test_real_tensorrt_builds_the_tiny_engine_and_says_why_it_cannot_load_it(monkeypatch):
    pytest.importorskip("tensorrt_rtx")
    monkeypatch.setattr(library, "MODULES", ("tensorrt_rtx",))
    with (
        fake_gpu(),
        pytest.raises(BackendError, match=r"could not load the engine \(.*(CUDA|driver)") as caught,
    ):
        check.try_tiny_engine()
    assert "damaged" not in str(caught.value)


class Jumpy(OnnxRuntimeBackend):
    """As INT8 on frames where a model is sure of nothing: any change of the input moves its scores."""

    def run(self):
        outputs = super().run()
        return outputs | {"scores": outputs["scores"] * (0.92 if (self.inputs["color"] == 1).any() else 1)}


@pytest.mark.parametrize(
    ("reference", "gain", "passed"),
    [(Jumpy, 0.88, True), (Jumpy, 0.75, False), (OnnxRuntimeBackend, 0.88, False)],
)
def test_an_int8_engine_may_drift_only_as_far_as_its_graph_does_by_itself(
    reference, gain, passed, monkeypatch
):
    monkeypatch.setattr(check, "OnnxRuntimeBackend", reference)
    spec = SPEC.replace(precision="int8", target="tensorrt")
    engine = OnnxRuntimeBackend(toy_graph(spec, gain=gain))
    parity = check.compare_engine(engine, toy_graph(spec), [toy_sample(5).frame], 1)
    assert parity.score_drift > 0.1 and parity.passed == passed


def test_damaged_timings_never_reach_tensorrt(board, model, folder):
    left_edge(model)
    (timings,) = folder.glob("*.timings")
    timings.write_bytes(timings.read_bytes() + b"+")
    left_edge(write_toy(model, shift_px=2))
    assert state.builds == [b"", b""]


@pytest.mark.parametrize("use", [left_edge, build_ahead, open_backend])
def test_an_engine_that_differs_is_neither_run_nor_kept(board, model, folder, use):
    state.compile = lambda graph, monitor: toy_graph(channel=2)
    with pytest.raises(ParityError, match=r"engine differs from .*toy\.onnx"):
        use(model)
    assert not list(folder.glob("*.plan"))


def test_building_ahead_checks_a_cached_engine_again_on_the_given_frames(board, model):
    engines.Engines(model)._cache.write_plan(toy_graph(shift_px=2))
    plan_path, parity = build_ahead(model, "simulated:4")
    assert plan_path.read_bytes() == model.read_bytes()
    assert parity.frames > 2


@pytest.mark.parametrize("refusing", ["FileLock.acquire", "write_atomic"])
def test_a_read_only_cache_serves_what_it_has_and_builds_the_rest(
    board, model, refusing, monkeypatch, caplog
):
    def refuse(*arguments, **options):  # permissions would not stop root
        raise OSError(errno.EROFS, "Read-only file system")

    left_edge(model)
    monkeypatch.setattr(f"{cache.__name__}.{refusing}", refuse)
    assert left_edge(model) == 32
    assert len(state.builds) == 1
    assert left_edge(write_toy(model, shift_px=2)) == 36
    assert "Read-only file system). Set RGBD_EDGE_CACHE" in caplog.text
    with pytest.raises(BackendError, match="Set RGBD_EDGE_CACHE"):
        build_ahead(model)


def test_a_cache_folder_that_cannot_be_made_does_not_stop_a_run(board, model, folder):
    folder.parent.write_text("a file")
    assert left_edge(model) == 32


def test_two_processes_share_one_build(model, tmp_path):
    processes = multiprocessing.get_context("fork")
    together = processes.Barrier(2)

    def start():
        with fake_board():
            state.compile = lambda graph, monitor: time.sleep(0.3) or graph
            together.wait(30)
            assert left_edge(model) == 32
            with (tmp_path / "builds").open("a") as log:
                log.write(str(len(state.builds)))

    pair = [processes.Process(target=start, daemon=True) for _ in range(2)]
    for process in pair:
        process.start()
    for process in pair:
        process.join(60)
    assert sorted((tmp_path / "builds").read_text()) == ["0", "1"]


def test_int8_for_the_cpu_is_refused_or_under_auto_warned_of(board, model, caplog):
    write_toy(model, spec=SPEC.replace(precision="int8"))
    with pytest.raises(BackendError, match="tensorrt target"):
        open_backend(model, "tensorrt")
    assert resolve(model) == (model, "onnxruntime")
    assert "will run on the CPU" in caplog.text


def test_a_checkpoint_is_refused_or_under_auto_warned_of(board, caplog):
    with pytest.raises(InputError, match="is a checkpoint"):
        build_ahead(STARTER_CHECKPOINT)
    assert resolve(STARTER_CHECKPOINT)[1] == "torch"
    assert "torch-cuda" in caplog.text


def test_auto_takes_tensorrt_and_says_so(board, model, caplog):
    assert resolve("starter") == (STARTER_FP16, "tensorrt")
    with caplog.at_level("INFO", "rgbd_edge"), closing(open_backend(model)) as backend:
        assert backend.name == "tensorrt"
    assert "Running toy.onnx (fp32) on tensorrt" in caplog.text


def test_a_gpu_without_tensorrt_is_an_error_or_under_auto_a_warning(board, monkeypatch, caplog):
    monkeypatch.setattr(library, "MODULES", ("absent_tensorrt",))
    with pytest.raises(BackendError, match="--system-site-packages"):
        open_backend("starter", "tensorrt")
    assert resolve("starter") == (STARTER_INT8, "onnxruntime")
    assert "will run on the CPU. This Python has no TensorRT" in caplog.text


@pytest.mark.skipif(
    auto.has_gpu() or bool(shutil.which("nvidia-smi")), reason="needs a machine without a GPU"
)
def test_without_a_gpu_tensorrt_is_an_error_and_auto_imports_nothing(model, command):
    done = command("rgbd-run", model, "--backend", "tensorrt", "--frames", 1)
    assert (done.returncode, done.stdout) == (1, "")
    assert "Traceback" not in done.stderr
    assert "--backend onnxruntime" in done.stderr or "pip install" in done.stderr
    look = "import sys, rgbd_edge.runtime.backends as b; b.resolve('starter'); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", look], text=True).split()
    assert not [name for name in modules if "tensorrt" in name or name in ("onnx", "cuda", "torch")]
