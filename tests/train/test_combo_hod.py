import numpy as np
import pytest
import torch

from rgbd_edge.core.detections import LabelledFrame, Truth
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.frame import Frame
from rgbd_edge.core.spec import ModelSpec
from rgbd_edge.export.exporter import export_model
from rgbd_edge.models.checkpoint import load_checkpoint
from rgbd_edge.models.combo_hod.start import describe, untrained, views_of
from rgbd_edge.models.combo_hod.svm import mine, mixed
from rgbd_edge.train.data import GrayAsDepth
from rgbd_edge.train.fit import fit
from rgbd_edge.train.validation import validate

HOD = {"model": "combo-hod", "size_px": (96, 64)}


class Shapes(list):
    labels = ("square", "disk")

    def __init__(self, count, seed=0, sensors=("color", "depth")):
        rng, (rows, columns) = np.random.default_rng(seed), np.mgrid[:64, :96]
        for _ in range(count):
            (x, y), (u, v) = centers = rng.integers([[14, 14], [62, 14]], [[34, 50], [82, 50]])
            mask = (np.maximum(abs(columns - x), abs(rows - y)) < 12) | (np.hypot(columns - u, rows - v) < 12)
            color = (rng.integers(40, 50, (64, 96, 3)) + 150 * mask[..., None]).astype(np.uint8)
            images = {"color": color, "depth": (2 - mask).astype(np.float32)}
            frame = Frame(*(image if sensor in sensors else None for sensor, image in images.items()))
            boxes = np.hstack([centers - 12, centers + 12]).astype(np.float32)
            self.append(LabelledFrame(frame, Truth(boxes, np.arange(2), np.zeros(2, bool))))


def test_it_learns_two_classes_and_keeps_them_when_a_sensor_is_out(tmp_path):
    path = tmp_path / "a.safetensors"
    assert fit(Shapes(6), path, validation=Shapes(4, 1), **HOD).accuracy.ap50 > 0.9
    for sensor in "color", "depth":
        assert validate(load_checkpoint(path), Shapes(4, 1, [sensor])).ap50 > 0.9
    assert export_model(path, tmp_path / "a.onnx").parity.passed


@pytest.mark.parametrize("adaptation", ["mixed", "pooled"])
def test_color_images_alone_can_be_the_source(tmp_path, adaptation):
    helped = {"adaptation": adaptation, "adapt_from": Shapes(4, 2, ["color"])}
    adapted, alone = (
        load_checkpoint(fit(Shapes(2, 0, ["depth"]), tmp_path / name, inputs="depth", **HOD, **more).path)
        for name, more in (("adapted.safetensors", helped), ("alone.safetensors", {}))
    )
    assert not torch.equal(adapted.svms["depth"].weight, alone.svms["depth"].weight)
    assert validate(adapted, Shapes(4, 1)).ap50 > 0.9


def test_beta_rejects_a_misleading_source():
    network = untrained(
        Shapes(4), ModelSpec(architecture="combo-hod", labels=Shapes.labels, size_px=(96, 64))
    )
    views = views_of(network, describe(network, Shapes(4), "depth"), 0)
    samples = mine(views, np.random.default_rng(0))
    assert mixed(views, samples, -100 * samples.fit()).beta == 0


def test_one_frame_is_too_few(tmp_path):
    with pytest.raises(InputError, match="in 1 frames, and combo-hod needs 2"):
        fit(Shapes(1), tmp_path / "a.safetensors", **HOD)


def test_gray_as_depth_needs_no_depth_and_puts_bright_things_nearer(tmp_path):
    shapes = Shapes(2, 0, ["color"])
    sample = GrayAsDepth(shapes)[0]
    x, y = sample.truth.boxes[0, :2].astype(int) + 12
    assert 0 < sample.frame.depth[y, x] < 0.9 * sample.frame.depth[0, 0]
    short = {"inputs": "depth", "size_px": (96, 64), "init": "random", "steps": 1, "batch_size": 2}
    assert np.isfinite(fit(shapes, tmp_path / "a.safetensors", gray_as_depth=True, **short).loss)
