import sys

import pytest

from rgbd_edge.core.errors import BackendError
from rgbd_edge.core.extras import require_torch


def test_missing_torch_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(BackendError, match=r"Training needs PyTorch.*\[train\]"):
        require_torch("Training")
