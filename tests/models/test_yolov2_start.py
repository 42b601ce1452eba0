import struct

import numpy as np
import pytest
import torch

from rgbd_edge.core.detections import LabelledFrame, Truth
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.frame import Frame
from rgbd_edge.core.spec import ModelSpec
from rgbd_edge.datasets.simulated import SimulatedDataset
from rgbd_edge.models.architecture import transfer_weights
from rgbd_edge.models.checkpoint import load_checkpoint, save_checkpoint
from rgbd_edge.models.registry import build_network
from rgbd_edge.models.yolov2 import network as yolov2
from rgbd_edge.models.yolov2.start import cluster, fit_to_data, read_darknet19
from rgbd_edge.train.fit import fit
from rgbd_edge.train.recipe import Recipe
from rgbd_edge.train.start import initial_network

SPEC = ModelSpec(architecture="yolov2", labels=("a",), size_px=(64, 64))


def street(ignored):
    truth = Truth(np.array([[0, 0, 64, 32], [0, 0, 9, 9]], np.float32), np.zeros(2, int), np.array(ignored))
    return [LabelledFrame(Frame(None, np.full((96, 128), 40, np.float32)), truth)]


def test_clusters_are_found():
    shapes = np.array([[1, 1], [1, 4], [6, 2]])
    sizes = np.repeat(shapes, 50, axis=0) * np.random.default_rng(0).uniform(0.9, 1.1, (150, 2))
    np.testing.assert_allclose(cluster(sizes, 3), shapes, rtol=0.03)


def test_anchors_are_in_cells_of_the_input_and_the_range_covers_the_scene():
    options = fit_to_data(SPEC, street([False, True])).options
    assert options == {"anchors": [[1, 0.5]] * 5, "depth_range_m": [0, 50]}


def test_given_anchors_stay():
    spec = SPEC.replace(options={"anchors": [[2, 3]]})
    assert fit_to_data(spec, street([False, False])).options["anchors"] == [[2, 3]]


def test_ignore_regions_alone_are_refused():
    with pytest.raises(InputError, match="only ignore regions"):
        fit_to_data(SPEC, street([True, True]))


def test_yolov2_keeps_its_boxes_and_the_classes_that_it_knows_by_name():
    spec = ModelSpec(
        architecture="yolov2", labels=("cup", "box"), size_px=(64, 64), options={"width": 0.0625}
    )
    source, target = build_network(spec), build_network(spec.replace(labels=("box", "pen", "cup")))
    transfer_weights(source, target)
    images = torch.randint(256, (2, 64, 64, 3), dtype=torch.uint8), torch.rand(2, 64, 64)
    before, after = (network.by_anchor(network.raw(*images)) for network in (source.train(), target.train()))
    torch.testing.assert_close(after[..., [0, 1, 2, 3, 4, 7, 5]], before)


class Scenes(list):
    labels = SimulatedDataset(range(1), (64, 64)).labels


SCENES = Scenes(map(SimulatedDataset(range(3), (128, 96)).__getitem__, range(3)))


@pytest.fixture
def settings(tmp_path, monkeypatch):
    """Width 1 is shrunk to 8 channels a layer, in the reader and the network alike."""
    monkeypatch.setattr(yolov2, "scaled_channels", lambda channels, width: 8)
    values = np.random.default_rng(0).uniform(0.1, 1, 10_000).astype("<f4")
    path = tmp_path / "darknet19.weights"
    path.write_bytes(struct.pack("<3iq", 0, 2, 0, 0) + values.tobytes())
    return {"model": "yolov2", "darknet": path, "size_px": (64, 64), "steps": 2, "batch_size": 2}


def first_weights(settings, inputs=None, **options):
    options["darknet"] = settings["darknet"]
    recipe = Recipe.checked(options, architecture="yolov2", size_px=(64, 64), inputs=inputs)
    return initial_network(recipe, SCENES)


def layers_alike(stream, weights):
    state = stream.state_dict()
    kernels = [name for name in state if name.endswith(".0.weight") and name in weights]
    return {name.split(".")[0] for name in kernels if torch.equal(state[name], weights[name])}


BACKBONE = {str(n) for n in range(1, 24) if n not in (2, 4, 8, 12, 18)}


@pytest.mark.parametrize(
    ("inputs", "options", "loaded"),
    [("color", {}, BACKBONE), ("depth", {}, BACKBONE - {"1"}), ("depth", {"depth_colors": True}, BACKBONE)],
)
def test_a_baseline_starts_from_darknet(tmp_path, settings, inputs, options, loaded):
    network = first_weights(settings, inputs, **options)
    assert layers_alike(getattr(network, inputs), read_darknet19(tmp_path / "darknet19.weights")) == loaded


def test_gray_starts_as_color_would_on_a_gray_picture(settings):
    picture = torch.arange(64, dtype=torch.uint8).expand(1, 3, 64, 64).permute(0, 2, 3, 1)
    seen = []
    for gray in False, True:
        network = first_weights(settings, "color", gray=gray)
        network.color["1"][0].register_forward_hook(lambda layer, inputs, output: seen.append(output))
        network.raw(picture, None)
    torch.testing.assert_close(*seen)


def test_the_fused_network_starts_from_darknet_and_the_trained_depth_network(tmp_path, settings):
    output, first = tmp_path / "a.safetensors", tmp_path / "a.depth-only.safetensors"
    fit(SCENES, output, fuse_at=26, **settings)
    depth_only = load_checkpoint(first)
    assert (depth_only.spec.inputs, load_checkpoint(output).spec.pad_value) == ("depth", 127)
    start = first_weights(settings, fuse_at=26, depth_from=first)
    twinned = BACKBONE | {"24", "25", "26", "passthrough"}
    assert layers_alike(start.depth, depth_only.depth.state_dict()) == twinned
    assert layers_alike(start.color, read_darknet19(tmp_path / "darknet19.weights")) == BACKBONE
    with pytest.raises(InputError, match="`inputs` depth"):
        first_weights(settings, depth_from=output)


@pytest.mark.parametrize("steps_before", [0, 2])
def test_either_stage_resumes(tmp_path, settings, steps_before):
    reports = []

    def interrupt(status):
        reports.append(status)
        if len(reports) == steps_before + 1:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fit(SCENES, tmp_path / "a.safetensors", **settings, on_progress=interrupt)
    reports.clear()
    fit(SCENES, tmp_path / "a.safetensors", **settings, resume=True, on_progress=reports.append)
    assert len(reports) == 4 - steps_before
    assert not list(tmp_path.glob("*.resume"))


@pytest.mark.parametrize("change", [{"model": "compact"}, {"width": 0.5}])
def test_a_network_that_the_weights_do_not_fit_is_refused(tmp_path, settings, change):
    with pytest.raises(InputError, match=r"fit only|`darknet` does not suit compact"):
        fit(SCENES, tmp_path / "a.safetensors", **settings | change)


@pytest.mark.parametrize("labels", [("box", "cup"), ("box", "pen", "cup")])
def test_a_fusion_of_logits_follows_the_classes_too(tmp_path, labels):
    options = {"width": 0.0625, "fuse_at": 27, "depth_range_m": (0, 1)}
    source = build_network(
        ModelSpec(architecture="yolov2", labels=("cup", "box"), size_px=(64, 64), options=options)
    )
    torch.nn.init.normal_(source.fuse.mix.weight)
    save_checkpoint(source, path := tmp_path / "a.safetensors")
    scenes = Scenes(SCENES)
    scenes.labels = labels
    target = initial_network(Recipe(init=str(path)), scenes)
    images = torch.randint(256, (2, 64, 64, 3), dtype=torch.uint8), torch.rand(2, 64, 64)
    before, after = (network.by_anchor(network.raw(*images)) for network in (source.train(), target.train()))
    torch.testing.assert_close(after[..., [0, 1, 2, 3, 4, -1, 5]], before, atol=1e-4, rtol=0)
    with pytest.raises(InputError, match="fits no other"):
        initial_network(Recipe(init=str(path), options={"width": 0.125}), scenes)


def test_a_new_class_starts_from_the_class_of_any_object():
    spec = ModelSpec(
        architecture="yolov2", labels=("person", "object"), size_px=(64, 64), options={"width": 0.0625}
    )
    source, target = build_network(spec), build_network(spec.replace(labels=("cup", "person")))
    transfer_weights(source, target)
    old, new = (one.get_parameter("color.27.0.weight") for one in (source, target))
    assert new[[5, 6]].equal(old[[6, 5]])
