import pytest
import torch

from rgbd_edge.core.errors import InputError
from rgbd_edge.datasets.simulated import SimulatedDataset
from rgbd_edge.models.checkpoint import save_checkpoint
from rgbd_edge.models.compact.network import Hidden, keep_channels
from rgbd_edge.models.compact.start import choose_channels
from rgbd_edge.models.layers import conv_block
from rgbd_edge.train.recipe import Recipe
from rgbd_edge.train.start import initial_network
from rgbd_edge.train.validation import validate

SCENES = SimulatedDataset(range(8))


def test_channels_that_repeat_others_are_dropped_at_no_cost():
    torch.manual_seed(0)
    maker, reader, image = conv_block(3, 8).eval(), torch.nn.Conv2d(8, 5, 3), torch.randn(4, 3, 16, 16)
    with torch.no_grad():
        maker[0].weight[1::2] = 3 * maker[0].weight[::2]
        before, rows = reader(maker(image)), maker(image).transpose(0, 1).flatten(1)
        keep_channels(Hidden([maker], reader), *choose_channels(rows @ rows.T, reader, 4))
        assert maker(image).shape[1] == 4
        torch.testing.assert_close(reader(maker(image)), before, atol=1e-3, rtol=0)


def test_a_thinned_starter_still_detects_before_any_training():
    whole, thin = (
        initial_network(Recipe(init="starter", options=one), SCENES, False) for one in ({}, {"width": 0.3})
    )
    assert sum(map(torch.numel, thin.parameters())) < sum(map(torch.numel, whole.parameters()))
    assert validate(thin.eval(), SCENES).ap50 > 0.7 * validate(whole.eval(), SCENES).ap50 > 0.5


@pytest.mark.parametrize(
    ("made", "width", "message"), [({"width": 0.5}, 1, "cannot grow"), ({"fuse_at": 1}, 0.5, "level 1")]
)
def test_a_start_that_would_lose_its_weights_is_refused(made, width, message, tmp_path):
    path = tmp_path / "start.safetensors"
    save_checkpoint(initial_network(Recipe(init="random", options=made), SCENES, False), path)
    with pytest.raises(InputError, match=message):
        initial_network(Recipe(init=str(path), options={"width": width}), SCENES, False)


@pytest.mark.parametrize("inputs", ["both", "depth"])
@pytest.mark.parametrize("level", range(5))
def test_every_level_runs_thin(inputs, level):
    recipe = Recipe(init="random", inputs=inputs, size_px=(64, 64), options={"width": 0.4, "fuse_at": level})
    color = torch.zeros(1, 64, 64, 3, dtype=torch.uint8) if inputs == "both" else None
    boxes = initial_network(recipe, SCENES, False).eval()(color, torch.ones(1, 64, 64))[0]
    assert boxes.isfinite().all()
