import struct

import numpy as np
import pytest
import torch
from msgspec.structs import replace

from rgbd_edge.core.errors import InputError
from rgbd_edge.datasets.simulated import SimulatedDataset
from rgbd_edge.models import yolov2_layers
from rgbd_edge.models.checkpoint import load_checkpoint
from rgbd_edge.models.darknet import read_darknet19
from rgbd_edge.train.initial_network import initial_network
from rgbd_edge.train.paper_recipe import depth_only_path, fit_in_stages
from rgbd_edge.train.settings import Recipe


class Scenes(list):
    labels = SimulatedDataset(range(1), (64, 64)).labels


SCENES = Scenes(map(SimulatedDataset(range(3), (128, 96)).__getitem__, range(3)))


@pytest.fixture
def recipe(tmp_path, monkeypatch):
    """Width 1 is shrunk to 8 channels a layer, in the reader and the network alike."""
    monkeypatch.setattr(yolov2_layers, "scaled_channels", lambda channels, width: 8)
    values = np.random.default_rng(0).uniform(0.1, 1, 10_000).astype("<f4")
    path = tmp_path / "darknet19.weights"
    path.write_bytes(struct.pack("<3iq", 0, 2, 0, 0) + values.tobytes())
    return Recipe(architecture="yolov2", darknet=str(path), size_px=(64, 64), steps=2, batch_size=2)


def layers_alike(stream, weights):
    state = stream.state_dict()
    kernels = [name for name in state if name.endswith(".0.weight") and name in weights]
    return {name.split(".")[0] for name in kernels if torch.equal(state[name], weights[name])}


BACKBONE = {str(n) for n in range(1, 24) if n not in (2, 4, 8, 12, 18)}


@pytest.mark.parametrize(
    ("inputs", "options", "loaded"),
    [("color", {}, BACKBONE), ("depth", {}, BACKBONE - {"1"}), ("depth", {"depth_colors": True}, BACKBONE)],
)
def test_a_baseline_starts_from_darknet(tmp_path, recipe, inputs, options, loaded):
    network = initial_network(replace(recipe, inputs=inputs, options=options), SCENES, False)
    assert layers_alike(getattr(network, inputs), read_darknet19(tmp_path / "darknet19.weights")) == loaded


def test_gray_starts_as_color_would_on_a_gray_picture(recipe):
    picture = torch.arange(64, dtype=torch.uint8).expand(1, 3, 64, 64).permute(0, 2, 3, 1)
    seen = []
    for gray in False, True:
        network = initial_network(replace(recipe, inputs="color", options={"gray": gray}), SCENES, False)
        network.color["1"][0].register_forward_hook(lambda layer, inputs, output: seen.append(output))
        network.raw(picture, None)
    torch.testing.assert_close(*seen)


def test_the_fused_network_starts_from_darknet_and_the_trained_depth_network(tmp_path, recipe):
    output, recipe = tmp_path / "a.safetensors", replace(recipe, options={"fuse_at": 26})
    fit_in_stages(SCENES, None, output, recipe)
    depth_only = load_checkpoint(depth_only_path(output))
    assert (depth_only.spec.inputs, load_checkpoint(output).spec.pad_value) == ("depth", 127)
    start = initial_network(replace(recipe, depth_from=str(depth_only_path(output))), SCENES, False)
    twinned = BACKBONE | {"24", "25", "26", "passthrough"}
    assert layers_alike(start.depth, depth_only.depth.state_dict()) == twinned
    assert layers_alike(start.color, read_darknet19(tmp_path / "darknet19.weights")) == BACKBONE
    with pytest.raises(InputError, match="--inputs depth"):
        initial_network(replace(recipe, depth_from=str(output)), SCENES, False)


@pytest.mark.parametrize("steps_before", [0, 2])
def test_either_stage_resumes(tmp_path, recipe, steps_before):
    reports = []

    def interrupt(status):
        reports.append(status)
        if len(reports) == steps_before + 1:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fit_in_stages(SCENES, None, tmp_path / "a.safetensors", recipe, report=interrupt)
    reports.clear()
    fit_in_stages(SCENES, None, tmp_path / "a.safetensors", recipe, resume=True, report=reports.append)
    assert len(reports) == 4 - steps_before
    assert not list(tmp_path.glob("*.resume"))


@pytest.mark.parametrize("change", [{"architecture": "compact"}, {"options": {"width": 0.5}}])
def test_a_network_that_the_weights_do_not_fit_is_refused(tmp_path, recipe, change):
    with pytest.raises(InputError, match="fit only"):
        fit_in_stages(SCENES, None, tmp_path / "a.safetensors", replace(recipe, **change))
