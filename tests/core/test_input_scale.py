import numpy as np
import pytest

from rgbd_edge.core.frame import Frame
from rgbd_edge.core.resize import at_input_scale, frame_inputs
from rgbd_edge.core.spec import ModelSpec


@pytest.mark.parametrize("resize", ["letterbox", "stretch"])
@pytest.mark.parametrize("shape", [(720, 1280), (333, 101), (20, 30)])
def test_a_frame_at_input_scale_gives_the_same_tensors(shape, resize):
    rng = np.random.default_rng(0)
    spec = ModelSpec(architecture="compact", labels=("a",), resize=resize, pad_value=114)
    color, depth = rng.integers(0, 256, (*shape, 3), np.uint8), rng.random(shape, np.float32)
    for frame in Frame(color, depth), Frame(color), Frame(depth=depth):
        np.testing.assert_equal(
            frame_inputs(at_input_scale(frame, spec), spec)[0], frame_inputs(frame, spec)[0]
        )
