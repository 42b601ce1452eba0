"""Darknet-19's weights, read from Darknet's own file: a header, then bare floats with no names or shapes."""

import struct
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from rgbd_edge.core.errors import ModelError
from rgbd_edge.models.yolov2_layers import Stream

BACKBONE_LAYERS = 23
_VERSION = struct.Struct("<3i")  # major, minor, revision
_MAX_VERSION = 999
_BLOCK_ORDER = ("1.bias", "1.weight", "1.running_mean", "1.running_var", "0.weight")
_REMEDY = "Use darknet19_448.conv.23, or other Darknet weights that begin with Darknet-19."


def read_darknet19(path: Path) -> dict[str, Tensor]:
    """Layers 1 to 23, named as in a `Stream`. Whatever follows them, such as a classifier, is not read."""
    with torch.device("meta"):
        blank = Stream(3, BACKBONE_LAYERS, width=1.0, logits=0).state_dict()
    names = [
        name for n in range(BACKBONE_LAYERS) for part in _BLOCK_ORDER if (name := f"{n + 1}.{part}") in blank
    ]
    counts = [blank[name].numel() for name in names]
    values = _read_floats(path, sum(counts))
    parts = torch.from_numpy(values).split(counts)
    tensors = {name: part.reshape(blank[name].shape) for name, part in zip(names, parts, strict=True)}
    # With no shapes stored, another network shows only by kernels landing where variances belong.
    variances = torch.cat([tensors[name] for name in names if name.endswith("running_var")])
    if not np.isfinite(values).all() or (variances < 0).any():
        raise ModelError(f"{path} is damaged, or holds another network than Darknet-19. {_REMEDY}")
    return tensors


def _read_floats(path: Path, count: int) -> np.ndarray:
    try:
        with path.open("rb") as file:
            major, minor, revision = _VERSION.unpack(file.read(_VERSION.size).ljust(_VERSION.size, b"\xff"))
            if not all(0 <= number <= _MAX_VERSION for number in (major, minor, revision)):
                raise ModelError(f"{path} is not a Darknet weights file. {_REMEDY}")
            file.read(8 if major * 10 + minor >= 2 else 4)  # the number of images seen
            values = np.fromfile(file, "<f4", count)
    except OSError as error:
        raise ModelError(f"{path} cannot be read ({error.strerror}). {_REMEDY}") from error
    if len(values) < count:
        raise ModelError(
            f"{path} holds {len(values):,} weights, and Darknet-19 needs {count:,}: it is truncated, "
            f"or is a smaller network. {_REMEDY}"
        )
    return values
