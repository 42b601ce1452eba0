import numpy as np
import torch

from rgbd_edge.core.onnx_session import open_session
from rgbd_edge.train.masks import fit_masks, write_masks
from rgbd_edge.train.masks.examples import gather_examples
from rgbd_edge.train.masks.graph import inputs_graph


def test_the_recipe_learns_and_its_file_gives_the_networks_masks(tmp_path):
    crops, masks = examples = gather_examples(2)
    network = fit_masks(examples, steps=80)
    write_masks(network, tmp_path / "masks.onnx")
    assert b"rgbd_edge" not in (tmp_path / "masks.onnx").read_bytes()

    (inputs,) = open_session(inputs_graph().SerializeToString()).run(None, crops._asdict())
    (found,) = open_session(tmp_path / "masks.onnx").run(["masks"], crops._asdict())
    assert np.allclose(found, network(torch.from_numpy(inputs)).sigmoid().detach(), atol=1e-4)
    assert np.mean((found[:, 0] > 0.5) == masks) > 0.8
