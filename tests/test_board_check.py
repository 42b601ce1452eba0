"""The one command for a board's owner, against the stand-in for TensorRT and NVIDIA's real builder."""

import getpass
import json
import logging
import platform
from pathlib import Path

import pytest
from fake_tensorrt_builder import fake_board

from rgbd_edge import board_check
from rgbd_edge.core.errors import BackendError, InputError
from rgbd_edge.runtime import doctor
from rgbd_edge.runtime.backends.tensorrt.builder import build_plan


@pytest.fixture(autouse=True)
def short_and_in_this_process(monkeypatch, tmp_path):
    """A child process would not meet the stand-in."""
    for module in board_check, doctor:
        monkeypatch.setattr(module, "call_in_child", lambda function, *given, **_: function(*given))
    monkeypatch.setattr(board_check, "has_gpu", lambda: True)
    monkeypatch.setattr(board_check, "PRECISIONS", ("fp16",))
    monkeypatch.setattr(board_check, "SCENES", range(8))
    monkeypatch.setattr(board_check, "TIMED_FRAMES", 2)
    monkeypatch.setattr(logging.getLogger("rgbd_edge"), "handlers", [])
    monkeypatch.setenv("RGBD_EDGE_CACHE", str(tmp_path / "cache"))


def test_each_model_is_checked_and_timed_beside_onnx_runtime(tmp_path):
    with fake_board():
        report = board_check.check_board(tmp_path / "board.json")
    assert report.passed, str(report)
    written = json.loads((tmp_path / "board.json").read_text())
    assert written["machine"]["GPU"] == "Fake Orin" and not (tmp_path / "cache").exists()
    assert [one["model"] for one in written["board_trials"]] == ["starter", "many classes", "import"]
    for trial in written["board_trials"]:
        assert trial["engine_parity"]["passed"] and trial["engine_parity"]["matched_boxes"] > 0
        assert list(trial["network"]) == list(trial["detect"]) == ["tensorrt", "onnxruntime"]


def test_a_crash_costs_one_trial_and_the_file_holds_nothing_private(tmp_path, monkeypatch):
    secrets = str(Path.home() / "env"), getpass.getuser(), platform.node()

    def crash(function, trial, model, engines, timeout_s):
        if trial.model == "starter":
            raise BackendError("status -11 in {}/libnvinfer.so, as {} on {}, with {}".format(*secrets, model))
        return trial

    monkeypatch.setattr(board_check, "call_in_child", crash)
    with fake_board():
        report = board_check.check_board(tmp_path / "board.json")
    assert not report.passed and [bool(one.fault) for one in report.board_trials] == [True, False, False]
    assert report.board_trials[0].fault == (
        "status -11 in libnvinfer.so, as [private] on [private], with starter.onnx"
    )
    assert secrets[0] not in (tmp_path / "board.json").read_text()


def test_a_gpu_on_which_no_engine_could_be_tried_does_not_pass(tmp_path, monkeypatch):
    monkeypatch.setattr(doctor, "ask", lambda *_: doctor.Answer("refused", "This Python has no TensorRT."))
    monkeypatch.setattr(board_check, "call_in_child", lambda function, trial, *_, **__: trial)
    report = board_check.check_board(tmp_path / "board.json")
    assert not report.passed and "No engine was tried. This Python has no TensorRT." in str(report)
    (tmp_path / "camera.json").write_text("{}")
    with pytest.raises(InputError, match="write over"):
        board_check.check_board(tmp_path / "camera.json")


def test_nvidias_builder_takes_the_many_class_model(tmp_path):
    model = board_check.write_models(tmp_path)["many classes"]
    assert build_plan(pytest.importorskip("tensorrt_rtx"), model.read_bytes())
