import numpy as np
import torch

from rgbd_edge.core.onnx_session import open_session
from rgbd_edge.runtime.masks import BATCH
from rgbd_edge.runtime.masks.crops import CHANNELS, GRID, Crops, write_inputs
from rgbd_edge.train.masks import fit_masks, write_masks
from rgbd_edge.train.masks.examples import gather_examples


def test_the_recipe_learns_and_its_file_runs_a_part_of_its_batch(tmp_path):
    crops, masks = examples = gather_examples(2)
    network = fit_masks(examples, steps=80)
    write_masks(network, tmp_path / "masks.onnx")
    assert b"rgbd_edge" not in (tmp_path / "masks.onnx").read_bytes()

    inputs, count = np.zeros((BATCH, CHANNELS, GRID, GRID), np.float32), min(len(masks), BATCH - 1)
    write_inputs(Crops(*(one[:count] for one in crops)), inputs[:count])
    session = open_session(tmp_path / "masks.onnx", threads=1)
    (found,) = session.run(None, {"crops": inputs, "count": np.array([count])})
    assert np.allclose(found, network(torch.from_numpy(inputs[:count])).sigmoid().detach(), atol=1e-4)
    assert np.mean((found[:, 0] > 0.5) == masks[:count]) > 0.8
    assert len(session.run(None, {"crops": inputs})[0]) == BATCH
