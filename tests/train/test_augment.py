import numpy as np
import pytest

from rgbd_edge.core.detections import LabelledFrame, Truth
from rgbd_edge.core.frame import Frame
from rgbd_edge.core.spec import ModelSpec
from rgbd_edge.train import augment

SPEC = ModelSpec(architecture="compact", labels=("object",), size_px=(160, 128))


def square():
    """A white square 1 m away, before a black wall at 4 m."""
    color, depth = np.zeros((240, 320, 3), np.uint8), np.full((240, 320), 4, np.float32)
    color[90:150, 100:160], depth[90:150, 100:160] = 255, 1
    boxes = np.array([[100, 90, 160, 150]], np.float32)
    return LabelledFrame(Frame(color, depth), Truth(boxes, np.zeros(1, np.int64), np.zeros(1, bool)))


def extent(mask):
    rows, columns = np.nonzero(mask)
    return [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]


@pytest.mark.parametrize("seed", range(12))
def test_color_depth_and_boxes_move_together(seed, monkeypatch):
    monkeypatch.setattr(augment, "_SPLIT_CHANCE", 0)
    monkeypatch.setattr(augment, "_punch_holes", lambda depth, rng: None)
    rng = np.random.default_rng(seed)
    sample = augment.augmented_sample(square, SPEC.replace(inputs="color"), (160, 128), rng, 0.3)
    color, depth, (box,) = sample.frame.color, sample.frame.depth, sample.truth.boxes
    surfaces_m = np.unique(depth[depth > 0].round(3))
    assert len(surfaces_m) == 2, "no surface is invented at the edges"
    np.testing.assert_allclose(extent(np.isclose(depth, surfaces_m[0], atol=0.01)), box, atol=0.6)
    np.testing.assert_allclose(extent(color[..., 1] > color[..., 1].max() / 2), box, atol=1.1)
    # Zoom keeps the metric size: 30 input pixels at 1 m.
    assert np.sqrt(np.prod(box[2:] - box[:2])) * surfaces_m[0] == pytest.approx(30, rel=0.01)


def test_each_sensor_is_dropped_at_times_but_never_both():
    frames = [
        augment.augmented_sample(square, SPEC, (160, 128), np.random.default_rng(n), 0.3).frame
        for n in range(60)
    ]
    seen = {(bool(frame.color.any()), bool(frame.depth.any())) for frame in frames}
    assert seen == {(True, True), (True, False), (False, True)}
