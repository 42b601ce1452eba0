from pathlib import Path

import pytest

from rgbd_edge.core.errors import InputError, ModelError
from rgbd_edge.core.spec import METADATA_KEY, ModelSpec, parse_size_px


def test_a_spec_survives_its_metadata():
    spec = ModelSpec(architecture="toy", labels=("tasse à café",), options={"fuse_at": 2}, nms_iou=None)
    assert ModelSpec.from_metadata(spec.to_metadata(), Path("m")) == spec


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "not an rgbd-edge model"),
        ("{", "damaged"),
        ('{"format_version": 1, "architecture": "toy", "labels": []}', "damaged"),
        ('{"format_version": 99, "labels": 3}', "version 99.*Upgrade"),
    ],
)
def test_bad_metadata_names_the_file_and_the_cause(text, message):
    with pytest.raises(ModelError, match=f"m.onnx .*{message}"):
        ModelSpec.from_metadata(text and {METADATA_KEY: text}, Path("m.onnx"))


@pytest.mark.parametrize("text", ["320x256", " 320 X 256 "])
def test_sizes_are_width_first(text):
    assert parse_size_px(text) == (320, 256)


@pytest.mark.parametrize("text", ["320", "0x32", "-32x32", "32x32x3", "9999x32", ""])
def test_bad_sizes_are_refused(text):
    with pytest.raises(InputError, match="WIDTHxHEIGHT"):
        parse_size_px(text)
