import numpy as np
import pytest
import torch

from rgbd_edge.core.detections import Truth
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.spec import ModelSpec
from rgbd_edge.datasets.simulated import SimulatedDataset
from rgbd_edge.models.checkpoint import save_checkpoint
from rgbd_edge.models.gated.fitting import Observation, fit_parameters, fit_table
from rgbd_edge.models.gated.gates import Candidates, cue_maps
from rgbd_edge.models.gated.network import ExpertSpec, GatedOptions
from rgbd_edge.models.registry import build_network
from rgbd_edge.train.gates import _sensor_to_trust, fit_gates

SPEC = ModelSpec(architecture="compact", labels=("object",), size_px=(96, 64))


def gated():
    experts = (ExpertSpec(SPEC.replace(inputs=sensor), onnx_bytes=1) for sensor in ("color", "depth"))
    return build_network(GatedOptions(*experts, (96, 64)).spec(SPEC.labels))


def observe(rng, clean):
    """An object 1 m wide at a focal length of 60 px. Experts stay sure, but miss it as their data goes."""
    side, lost = rng.uniform(20, 40), rng.random(2) * (not clean)
    box = np.array([[10, 10, 10 + side, 10 + side]], np.float32)
    color, depth = torch.full((1, 64, 96, 3), 128.0), torch.full((1, 64, 96), 60 / side)
    color[:, : round(10 + lost[0] * side)], depth[:, :, : round(10 + lost[1] * side)] = 0, 0
    experts = []
    for share, slide in zip(lost, ([1, 0, 1, 0], [0, 1, 0, 1]), strict=True):
        shift = np.multiply(slide, 0 if rng.random() > share else 0.4 * side)  # along the damage's edge
        boxes = torch.tensor(np.r_[box + shift, [[70, 0, 90, 9]]], dtype=torch.float32)
        experts.append(Candidates(boxes, torch.tensor([0.8, 0.1]), torch.tensor([0, 0])))
    truth = Truth(box, np.zeros(1, np.int64), np.zeros(1, bool))
    return Observation((cue_maps(color, depth), *experts), truth, clean)


def test_the_gates_learn_to_trust_the_sensor_that_has_data():
    rng, network = np.random.default_rng(0), gated()
    fit_parameters(network, [observe(rng, index < 20) for index in range(300)])
    cues = network.gates.cues
    assert (cues.slope.item(), cues.intercepts.exp().item()) == pytest.approx((-1, 60), rel=0.01)
    no_color, no_depth = network.gates.look_up(torch.tensor([[0.9, 0.1, 0.9], [0.1, 0.9, 0.1]]))
    assert no_color[0] < 0.4 < 0.7 < no_color[1]
    assert no_depth[1] < 0.4 < 0.7 < no_depth[0]
    assert no_depth[2] < 0.2 < 0.8 < no_color[2]
    fresh = [observe(rng, False) for _ in range(100)]
    best = [network.gates(*one.evidence)[1].max() for one in fresh]
    assert np.mean(best) > 0.55  # three in four of these objects are found by an expert


def test_too_few_samples_say_how_many_are_needed():
    rng = np.random.default_rng(0)
    with pytest.raises(InputError, match=r"at least 20 right.*has 12 and 12"):
        fit_parameters(gated(), [observe(rng, True) for _ in range(12)])
    with pytest.raises(InputError, match=r"at least 10 labelled objects.*hold 9"):
        fit_parameters(gated(), [observe(rng, True) for _ in range(9)])
    with pytest.raises(InputError, match=r"at 8 different.*has them at 1\."):
        fit_table("gate", np.zeros((50, 3)), np.ones(50), np.ones(50))


def test_unfit_experts_and_data_are_refused(tmp_path):
    color, depth = paths = tmp_path / "color.safetensors", tmp_path / "depth.safetensors"
    for path in paths:
        save_checkpoint(build_network(SPEC.replace(inputs=path.stem)), path)
    output = tmp_path / "out.safetensors"
    scene = SimulatedDataset(range(4), (96, 64))
    with pytest.raises(InputError, match="color expert first"):
        fit_gates(depth, color, scene, output)
    with pytest.raises(InputError, match="No class is shared"):
        fit_gates(color, depth, SimulatedDataset(range(1), (96, 64), by_kind=True), output)
    with pytest.raises(InputError, match="at least 20 right"):
        fit_gates(color, depth, scene, output, samples=16)
    with pytest.raises(InputError, match="read as `color_model`"):
        fit_gates(color, depth, "simulated", color)
    with pytest.raises(InputError, match="cannot be fitted on test"):
        fit_gates(color, depth, "simulated", tmp_path / "out.safetensors", split="test")


@pytest.mark.parametrize(
    ("color_misses", "depth_misses", "frames", "trusted"),
    [
        ({0, 1}, set(), 40, "depth"),
        (set(), {0, 1}, 40, "color"),
        ({0, 1}, {2}, 40, None),
        ({0, 1}, {2}, 8, "depth"),
    ],
)
def test_the_better_sensor_is_trusted_unless_mixing_surely_gains(color_misses, depth_misses, frames, trusted):
    observations = []
    for index in range(frames):
        frame = observe(np.random.default_rng(index), True)
        for expert, misses in zip(frame.evidence[1:], (color_misses, depth_misses), strict=True):
            if index % 4 in misses:
                expert.boxes[0], expert.scores[0] = torch.tensor([60, 30, 90, 60]), 0.2
        observations.append(frame)
    assert _sensor_to_trust(gated(), observations) == trusted
