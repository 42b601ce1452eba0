"""What `compact` starts from: ImageNet's weights or a checkpoint's, cut down where it is to be narrower."""

import torch
from torch import Tensor, nn

from rgbd_edge.core.errors import InputError
from rgbd_edge.core.model_files import STARTER_CHECKPOINT
from rgbd_edge.core.resize import frame_inputs
from rgbd_edge.core.spec import ModelSpec
from rgbd_edge.datasets.dataset import Dataset, spread
from rgbd_edge.models.architecture import Start, transfer_weights
from rgbd_edge.models.compact.network import Compact, hidden_channels, keep_channels

_FRAMES = 32
_RIDGE = 1e-6


def start(asked: Start) -> Compact:
    spec, source = asked.spec, asked.source
    # A checkpoint of another shape leaves color layers unfilled; those get ImageNet's weights.
    covered = source is not None and (source.spec.uses_color or source.spec.inputs == spec.inputs)
    imagenet = asked.pretrained and not covered
    network = Compact(spec, pretrained=imagenet)
    if imagenet and _width(network) < 1:
        # A fusion at level 1 would stand between the stem and its reader.
        whole = spec.options | {"width": 1.0, "fuse_at": 2 if network.fuse_at == 1 else network.fuse_at}
        wide = Compact(spec.replace(options=whole), pretrained=True)
        transfer_weights(_thinned_for(network, wide, asked.training), network)
    begin_depth_stream(network.depth_stages, network.spec, asked)
    if isinstance(source, Compact):
        transfer_weights(_thinned_for(network, source, asked.training), network)
    return network


def begin_depth_stream(stages: nn.ModuleDict, spec: ModelSpec, asked: Start) -> None:
    """Give it the starter's first layers, which have learned the shapes of simulated rooms."""
    if not (asked.pretrained and stages) or (asked.source and asked.source.spec.uses_depth):
        return
    starter = asked.load(STARTER_CHECKPOINT)
    if isinstance(starter, Compact) and starter.spec.depth_encoding == spec.depth_encoding:
        for key in stages.keys() & starter.depth_stages.keys():
            stages[key].load_state_dict(starter.depth_stages[key].state_dict())


def _width(network: Compact) -> float:
    return network.spec.options["width"]


@torch.no_grad()
def _thinned_for(target: Compact, source: Compact, training: Dataset) -> Compact:
    """`source` itself, cut down in place to the channels that matter on the training frames."""
    if _width(target) > _width(source):
        raise InputError(f"`init` has width {_width(source):g}, and cannot grow. Lower or drop `width`.")
    if _width(target) == _width(source):
        return source
    if source.spec.uses_depth and source.fuse_at == 1:
        raise InputError("`init` fuses at level 1, so it cannot be thinned. Leave out `init` or `width`.")
    frames = [frame_inputs(training[index].frame, source.spec)[0] for index in spread(len(training), _FRAMES)]
    narrow = Compact(source.spec.replace(options=source.spec.options | {"width": _width(target)}))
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


def choose_channels(moments: Tensor, reader: nn.Conv2d, count: int) -> tuple[Tensor, Tensor]:
    """The `kept` and `rebuilt` that change the reader's output least, given the channels' second moments.

    The reader is refitted to the rest by least squares (He et al., 2017).
    """
    moments = moments.double()
    moments = moments + _RIDGE * moments.diagonal().mean() * torch.eye(len(moments))
    taps = reader.weight.detach().double().transpose(0, 1).flatten(1)
    read, unexplained, kept = taps @ taps.T, moments.clone(), list[int]()
    for _ in range(count):
        gains = (unexplained * (read @ unexplained)).sum(dim=0) / unexplained.diagonal()
        gains[kept] = -torch.inf
        kept.append(best := int(gains.argmax()))
        unexplained -= unexplained[best].outer(unexplained[best]) / unexplained[best, best]
    rows = torch.tensor(sorted(kept))
    return rows, torch.linalg.solve(moments[rows][:, rows], moments[rows]).T
