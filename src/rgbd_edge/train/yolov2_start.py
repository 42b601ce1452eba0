"""The weights that `yolov2` starts from in the recipe of Ophoff et al. (2019)."""

from pathlib import Path

from msgspec.structs import asdict

from rgbd_edge.core.errors import InputError
from rgbd_edge.core.spec import ModelSpec
from rgbd_edge.models.checkpoint import load_checkpoint
from rgbd_edge.models.darknet import read_darknet19
from rgbd_edge.models.network import Network
from rgbd_edge.models.yolov2 import Options, YoloV2

# What a depth stream's weights depend on: the options that a user sets, and those fitted to the data.
_CHOSEN, _FITTED = ("width", "depth_colors"), ("anchors", "depth_range_m")


def load_darknet(network: Network, path: Path) -> None:
    """Into the stream that reaches the output: color's, or depth's in a depth-only network."""
    assert isinstance(network, YoloV2)
    weights = read_darknet19(path)
    stream = network.color if network.spec.uses_color else network.depth
    if stream.channels[0] == 1 and network.spec.uses_color:
        weights["1.0.weight"] = weights["1.0.weight"].sum(dim=1, keepdim=True)  # gray is three equal channels
    elif stream.channels[0] == 1:
        weights = {name: tensor for name, tensor in weights.items() if not name.startswith("1.")}
    stream.load_state_dict(weights, strict=False)


def open_depth_only(path: Path, spec: ModelSpec) -> tuple[YoloV2, ModelSpec]:
    """The checkpoint at `path`, and `spec` with the options under which its stream was trained."""
    if (spec.architecture, spec.inputs) != ("yolov2", "both"):
        raise InputError("--depth-from is for --model yolov2 with both sensors. Leave it out.")
    source = load_checkpoint(path)
    if not isinstance(source, YoloV2) or source.spec.uses_color:
        raise InputError(f"{path} does not suit --depth-from. Train it with --model yolov2 --inputs depth.")
    if source.spec.labels != spec.labels:
        raise InputError(f"{path} has other labels than this dataset. Train it on the same data.")
    trained, asked = source.spec.options, asdict(Options()) | spec.options
    for name in _CHOSEN:
        if asked[name] != trained[name]:
            raise InputError(f"{path} was trained with {name} {trained[name]}. Ask for the same.")
    return source, spec.replace(options=spec.options | {name: trained[name] for name in _FITTED})


def load_depth_stream(network: Network, source: YoloV2) -> None:
    assert isinstance(network, YoloV2)
    network.depth.load_state_dict(source.depth.state_dict(), strict=False)  # it ends at the fusion
