"""Starting a narrow `compact` from a wider one, with the channels that matter on the training frames."""

import torch
from torch import Tensor, nn

from rgbd_edge.core.errors import InputError
from rgbd_edge.core.resize import frame_inputs
from rgbd_edge.datasets.dataset import Dataset, spread
from rgbd_edge.models.compact.network import Compact, hidden_channels, keep_channels
from rgbd_edge.models.network import Network
from rgbd_edge.models.thinning import choose_channels

_FRAMES = 32


def width_of(network: Network) -> float:
    return network.spec.options["width"]


@torch.no_grad()
def thinned_for(target: Network, source: Network, training: Dataset) -> Network:
    """`source` itself, cut down in place if `target` is a narrower `compact`."""
    if not (isinstance(target, Compact) and isinstance(source, Compact)):
        return source
    if width_of(target) > width_of(source):
        raise InputError(f"--init has width {width_of(source):g}, and cannot grow. Lower or drop --width.")
    if width_of(target) == width_of(source):
        return source
    if source.spec.uses_depth and source.fuse_at == 1:
        raise InputError("--init fuses at level 1, so it cannot be thinned. Leave out --init or --width.")
    frames = [frame_inputs(training[index].frame, source.spec)[0] for index in spread(len(training), _FRAMES)]
    narrow = Compact(source.spec.replace(options=source.spec.options | {"width": width_of(target)}))
    moments: list[Tensor] = []

    def record(reader: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        rows = inputs[0].transpose(0, 1).flatten(1)
        moments[:] = [sum(moments, rows @ rows.T)]

    # One after another, so that each is fitted to what the thinned layers before it give.
    for hidden, goal in zip(
        hidden_channels(source.eval().stages), hidden_channels(narrow.stages), strict=True
    ):
        with hidden.reader.register_forward_pre_hook(record):
            for inputs in frames:
                source(**{name: torch.from_numpy(array) for name, array in inputs.items()})
        keep_channels(hidden, *choose_channels(moments.pop(), hidden.reader, goal.reader.in_channels))
    return source
