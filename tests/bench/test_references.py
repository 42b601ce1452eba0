from dataclasses import replace

import numpy as np
import pytest
from toy_model import SPEC, ToyDataset, toy_graph

from rgbd_edge import Detector
from rgbd_edge.bench.references import SavedReference
from rgbd_edge.bench.scoring import accuracy_on
from rgbd_edge.core.errors import InputError
from rgbd_edge.runtime.backends.onnx_runtime import OnnxRuntimeBackend
from rgbd_edge.runtime.outputs.text import json_line
from rgbd_edge.runtime.result import Result

DATASET = ToyDataset()
FRAMES = [sample.frame for sample in DATASET]
INT8 = SPEC.replace(precision="int8")


def save(path, frames=FRAMES, threshold=0.4, **change):
    detector = Detector(OnnxRuntimeBackend(toy_graph(**change)), threshold=threshold)
    path.write_text("\n".join(json_line(Result(n, one, detector(one))) for n, one in enumerate(frames)))
    return path


def faults(path, frames=FRAMES, dataset=None, **change):
    model = OnnxRuntimeBackend(toy_graph(**change))
    accuracy = dataset and accuracy_on(model, dataset)
    return " ".join(SavedReference(path, dict(enumerate(frames)), dataset).compare(model, accuracy).faults)


def test_frames_without_names_are_matched_by_number(tmp_path):
    frames = [replace(frame, name=None) for frame in FRAMES]
    path = save(tmp_path / "run.jsonl", frames)
    assert not faults(path, frames)
    assert "scores differ" in faults(path, frames[::-1])
    with pytest.raises(InputError, match="no line for 1"):
        faults(path, [*frames, frames[0]])


def test_a_box_that_noise_lifts_over_the_files_threshold_is_no_fault(tmp_path):
    # The background scores 0.39 in the file's run, which leaves it out, and 0.405 in the model's.
    assert not faults(save(tmp_path / "run.jsonl", gain=1.3), spec=INT8, gain=1.35)


def test_a_reference_that_is_sure_of_nothing_still_tells_models_apart(tmp_path):
    path = save(tmp_path / "run.jsonl", threshold=0.005, gain=0.1)
    assert not faults(path, gain=0.1) and "boxes differ" in faults(path, gain=0.1, shift_px=1)
    with pytest.raises(InputError, match="no box"):
        faults(save(path, gain=0.1), gain=0.1)


def test_a_frame_whose_boxes_are_lost_is_the_worst(tmp_path):
    *lines, last = save(path := tmp_path / "run.jsonl").read_text().splitlines()
    path.write_text("\n".join([*lines, last.replace('"object"', '"cup"')]))
    assert f"fewest in {FRAMES[-1].name}" in faults(path)


def test_ap_is_compared_where_the_file_holds_the_whole_curve(tmp_path):
    top_row = np.arange(128)[:, None] < 2  # depth there gives the cells at the top a faint score
    frames = [replace(frame, depth=frame.depth * ((frame.depth < 2) | top_row)) for frame in FRAMES]
    dataset = ToyDataset()
    dataset[:] = [replace(sample, frame=frame) for sample, frame in zip(dataset, frames, strict=True)]
    whole, cut = save(tmp_path / "whole.jsonl", frames, 0), save(tmp_path / "cut.jsonl", frames)
    assert "AP falls" in faults(whole, frames, dataset, spec=INT8, shift_px=2)
    assert "AP falls" not in faults(cut, frames, dataset, spec=INT8, shift_px=2)


def test_contributions_are_compared_with_the_saved_ones(tmp_path):
    def gated(color):
        backend = OnnxRuntimeBackend(toy_graph())
        run, shares = backend.run, np.tile(np.float32([color, 1 - color]), (1, SPEC.max_candidates, 1))
        backend.run = lambda: run() | {"contributions": shares}
        return backend

    detector, path = Detector(gated(0.7)), tmp_path / "run.jsonl"
    path.write_text("\n".join(json_line(Result(n, one, detector(one))) for n, one in enumerate(FRAMES)))
    saved = SavedReference(path, dict(enumerate(FRAMES)), None)
    assert saved.compare(gated(0.7), None).passed
    assert "contributions differ" in saved.compare(gated(0.3), None).faults[0]
    assert "NaN" in saved.compare(gated(np.nan), None).faults[0]
