import numpy as np
import pytest
import torch

from rgbd_edge.core.errors import InputError, ModelError
from rgbd_edge.core.spec import ModelSpec
from rgbd_edge.models.checkpoint import load_checkpoint, save_checkpoint, write_tensors
from rgbd_edge.models.compact.network import LEVELS, LogSlope
from rgbd_edge.models.network import top_candidates
from rgbd_edge.models.registry import build_network

SPEC = ModelSpec(architecture="compact", labels=("a", "b", "c"), size_px=(96, 64), max_candidates=20)


def images(inputs):
    generator = torch.Generator().manual_seed(0)
    color = torch.randint(0, 256, (2, 64, 96, 3), dtype=torch.uint8, generator=generator)
    depth = torch.rand(2, 64, 96, generator=generator) + 0.5
    return (None if inputs == "depth" else color), (None if inputs == "color" else depth)


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("inputs", ["both", "color", "depth"])
def test_every_variant_follows_the_contract_and_uses_all_its_weights(inputs, level):
    network = build_network(SPEC.replace(inputs=inputs, options={"fuse_at": level}))
    boxes, scores, class_ids = network(*images(inputs))
    assert (boxes.shape, scores.shape, class_ids.shape) == ((2, 20, 4), (2, 20), (2, 20))
    sum(output.square().sum() for output in network.dense(*images(inputs))).backward()
    assert [name for name, weight in network.named_parameters() if weight.grad is None] == []


@pytest.mark.parametrize("pictures", [1, 2])
@pytest.mark.parametrize("classes", [1, 2, 7])
def test_the_top_candidates_are_the_best_pairs_of_cell_and_class(pictures, classes):
    generator = torch.Generator().manual_seed(0)
    boxes, ranks = (torch.rand(pictures, 50, width, generator=generator) for width in (4, classes))
    found, best, class_ids = top_candidates(boxes, ranks, 12)
    expected, pairs = ranks[-1].flatten().topk(12)
    assert torch.equal(best[-1], expected)
    assert torch.equal(found[-1], boxes[-1, pairs // classes])
    assert class_ids[-1].tolist() == (pairs % classes).tolist()


def test_slopes_ignore_range_and_holes():
    ramp = torch.linspace(1, 2, 16).repeat(1, 16, 1)
    near, far = LogSlope()(ramp), LogSlope()(ramp * 7)
    np.testing.assert_allclose(near[:, 2:], far[:, 2:], atol=1e-4)
    flat = torch.ones(1, 16, 16) * 3
    flat[:, 4:8, 4:8] = 0
    encoded = LogSlope()(flat)
    assert not encoded[:, 2:].any()
    assert not encoded[:, :, 2:4, 2:4].any()


@pytest.mark.parametrize(
    "change", [{"options": {"fuse_at": 5}}, {"size_px": (100, 64)}, {"architecture": "x"}]
)
def test_impossible_networks_are_refused(change):
    with pytest.raises(InputError):
        build_network(SPEC.replace(**change))


def test_a_checkpoint_gives_back_the_same_network(tmp_path):
    network = build_network(SPEC).eval()
    save_checkpoint(network, tmp_path / "a.safetensors")
    loaded = load_checkpoint(tmp_path / "a.safetensors")
    assert loaded.spec == network.spec
    assert torch.equal(loaded(*images("both"))[0], network(*images("both"))[0])


def test_bad_checkpoints_are_named(tmp_path):
    path = tmp_path / "a.safetensors"
    save_checkpoint(build_network(SPEC), path)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(ModelError, match=r"a\.safetensors is truncated"):
        load_checkpoint(path)
    for metadata, cause in [
        ({"format": "pt"}, "not an rgbd-edge model"),
        (SPEC.replace(format_version=99).to_metadata(), "format version 99"),
        (SPEC.to_metadata(), "does not hold the weights"),
    ]:
        write_tensors(path, {"x": torch.zeros(1)}, metadata)
        with pytest.raises(ModelError, match=cause):
            load_checkpoint(path)
