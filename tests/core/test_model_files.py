from pathlib import Path

import pytest

from rgbd_edge.core.errors import ModelError
from rgbd_edge.core.model_files import model_path


def test_only_the_word_means_the_starter(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bundled = tmp_path / "bundled.onnx"
    bundled.touch()
    assert model_path("starter", bundled) == bundled
    with pytest.raises(ModelError, match="no model file starter"):
        model_path(Path("starter"), bundled)
