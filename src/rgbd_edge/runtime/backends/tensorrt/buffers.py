"""Several tensors in one host block and its twin on the device, so that one copy moves them all."""

import math
import mmap
from collections.abc import Mapping

import numpy as np

from rgbd_edge.runtime.backends.tensorrt.device import Stream

Layout = Mapping[str, tuple[tuple[int, ...], np.dtype]]
_ALIGNMENT_BYTES = 256  # what TensorRT asks of a tensor's address


class Block:
    """The host side is ordinary memory, so arrays that outlive the stream stay readable.

    Attributes:
        tensors: Zeroed views of `host`, by name.
        addresses: Where each lies on the device.
    """

    def __init__(self, stream: Stream, layout: Layout) -> None:
        offsets, end = {}, 0
        for name, (shape, dtype) in layout.items():
            offsets[name] = end
            end += _round_up(math.prod(shape) * dtype.itemsize, _ALIGNMENT_BYTES)
        pages = mmap.mmap(-1, _round_up(end, mmap.PAGESIZE), access=mmap.ACCESS_COPY)
        self.host = np.frombuffer(pages, np.uint8)
        self.address = stream.mirror(self.host)
        self.addresses = {name: self.address + offset for name, offset in offsets.items()}
        self.tensors: dict[str, np.ndarray] = {
            name: np.ndarray(shape, dtype, self.host, offsets[name])
            for name, (shape, dtype) in layout.items()
        }


def _round_up(size: int, step: int) -> int:
    return -(-size // step) * step
