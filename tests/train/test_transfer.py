import torch

from rgbd_edge.core.spec import ModelSpec
from rgbd_edge.models.checkpoint import build_network
from rgbd_edge.train.transfer import transfer_weights


def test_yolov2_keeps_its_boxes_and_the_classes_that_it_knows_by_name():
    spec = ModelSpec(
        architecture="yolov2", labels=("cup", "box"), size_px=(64, 64), options={"width": 0.0625}
    )
    source, target = build_network(spec), build_network(spec.replace(labels=("box", "pen", "cup")))
    transfer_weights(source, target)
    images = torch.randint(256, (2, 64, 64, 3), dtype=torch.uint8), torch.rand(2, 64, 64)
    before, after = (network.by_anchor(network.raw(*images)) for network in (source.train(), target.train()))
    torch.testing.assert_close(after[..., [0, 1, 2, 3, 4, 7, 5]], before)
