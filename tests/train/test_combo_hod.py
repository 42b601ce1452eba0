import cv2
import numpy as np
import pytest

from rgbd_edge.core.detections import LabelledFrame, Truth
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.frame import Frame
from rgbd_edge.export.exporter import export
from rgbd_edge.train.fit import fit
from rgbd_edge.train.gray_as_depth import GrayAsDepth
from rgbd_edge.train.settings import Recipe


class Discs(list):
    labels = ("disc",)

    def __init__(self, seeds):
        for rng in map(np.random.default_rng, seeds):
            x, y, radius = (int(rng.integers(*limits)) for limits in ((24, 104), (24, 72), (14, 20)))
            mask = cv2.circle(np.zeros((96, 128), np.uint8), (x, y), radius, 1, -1)
            color = (rng.integers(30, 50, (96, 128, 3)) + 150 * mask[..., None]).astype(np.uint8)
            frame = Frame(color, rng.normal(3, 0.01, mask.shape) - mask)
            boxes = np.array([[x - radius, y - radius, x + radius, y + radius]], np.float32)
            self.append(LabelledFrame(frame, Truth(boxes, np.zeros(1, int), np.zeros(1, bool))))


def recipe(**changes):
    return Recipe(architecture="combo-hod", size_px=(128, 96), **changes)


def test_it_learns_and_exports_with_parity(tmp_path):
    last = fit(Discs(range(6)), Discs(range(10, 16)), tmp_path / "a.safetensors", recipe())
    assert last.accuracy.ap50 > 0.9
    assert export(tmp_path / "a.safetensors", tmp_path / "a.onnx").parity.total.compared > 100


@pytest.mark.parametrize("adaptation", ["mixed", "pooled"])
def test_color_images_change_what_few_depth_frames_teach(tmp_path, adaptation):
    few, unseen = Discs(range(2)), Discs(range(10, 16))
    fit(few, None, tmp_path / "plain.safetensors", recipe(inputs="depth"))
    adapted = recipe(inputs="depth", adaptation=adaptation)
    last = fit(few, unseen, tmp_path / "a.safetensors", adapted, color_source=Discs(range(20, 28)))
    assert last.accuracy.ap50 > 0.8
    assert (tmp_path / "a.safetensors").read_bytes() != (tmp_path / "plain.safetensors").read_bytes()


def test_too_few_frames_are_named(tmp_path):
    with pytest.raises(InputError, match="needs 2"):
        fit(Discs([0]), None, tmp_path / "a.safetensors", recipe())


def test_brighter_is_shown_as_nearer():
    sample = GrayAsDepth(Discs([0]))[0].frame
    bright = sample.color[..., 0] > 100
    assert sample.depth[bright].max() < sample.depth[~bright].min()
