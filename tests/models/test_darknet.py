import struct

import numpy as np
import pytest
import torch

from rgbd_edge.core.errors import ModelError
from rgbd_edge.models.yolov2.network import Stream
from rgbd_edge.models.yolov2.start import read_darknet19

FLOATS = 19_824_576 + 2 * 7200  # parameters, and batch norm's statistics


def test_weights_that_lightnet_wrote_give_its_features(tmp_path):
    lightnet = pytest.importorskip("lightnet")
    torch.manual_seed(0)
    theirs = lightnet.models.Darknet19(10).eval()
    for layer in theirs.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            for tensor in layer.weight, layer.running_var:
                tensor.data.uniform_(0.5, 1.5)
            for tensor in layer.bias, layer.running_mean:
                tensor.data.normal_(0, 0.1)
    theirs.save(str(tmp_path / "darknet19.weights"))
    ours = Stream(3, 23, 1.0, 0).eval()
    ours.load_state_dict(read_darknet19(tmp_path / "darknet19.weights"))
    image = torch.rand(1, 3, 32, 32)
    torch.testing.assert_close(ours.run(image, range(1, 24))[0], theirs.backbone(image))


def test_the_older_header_is_shorter(tmp_path):
    values = np.zeros(FLOATS, "<f4")
    values[0] = 7
    (tmp_path / "old.conv.23").write_bytes(struct.pack("<4i", 0, 1, 0, 99) + values.tobytes())
    assert read_darknet19(tmp_path / "old.conv.23")["1.1.bias"][0] == 7


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda: b"", "not a Darknet"),
        (lambda: b"<!DOCTYPE html><html>", "not a Darknet"),
        (lambda: struct.pack("<3iq", 0, 2, 0, 0) + bytes(402), "truncated"),
        (lambda: struct.pack("<3iq", 0, 2, 0, 0) + struct.pack("<f", -1) * FLOATS, "another network"),
    ],
)
def test_other_files_are_refused(tmp_path, content, cause):
    (tmp_path / "a.weights").write_bytes(content())
    with pytest.raises(ModelError, match=cause):
        read_darknet19(tmp_path / "a.weights")


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(ModelError, match=r"a\.weights cannot be read"):
        read_darknet19(tmp_path / "a.weights")
