"""What `yolov2` starts from: anchors and a depth range that fit the data, Darknet-19 and a depth network."""

import struct
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from msgspec.structs import asdict
from torch import Tensor

from rgbd_edge.core.boxes import box_iou
from rgbd_edge.core.errors import InputError, ModelError
from rgbd_edge.core.resize import place
from rgbd_edge.core.spec import Inputs, ModelSpec
from rgbd_edge.datasets.dataset import Dataset, spread
from rgbd_edge.models.architecture import Stage, Start, transfer_weights
from rgbd_edge.models.network import Network
from rgbd_edge.models.yolov2.network import LAST, STRIDE_PX, Options, Stream, YoloV2

# What a depth stream's weights depend on: the options that a user sets, and those fitted to the data.
_CHOSEN, _FITTED = ("width", "depth_colors"), ("anchors", "depth_range_m")
_ANCHORS = 5
_ROUNDS = 50
_SAMPLED_FRAMES = 300
_DEPTH_STEP_PX = 16
_FAR_QUANTILE = 0.99
_HEADROOM = 1.25  # for scenes a little deeper than those trained on
BACKBONE_LAYERS = 23
_VERSION = struct.Struct("<3i")  # major, minor, revision
_MAX_VERSION = 999
_BLOCK_ORDER = ("1.bias", "1.weight", "1.running_mean", "1.running_var", "0.weight")
_REMEDY = "Use darknet19_448.conv.23, or other Darknet weights that begin with Darknet-19."


def start(asked: Start, darknet: str | None = None, depth_from: str | None = None) -> YoloV2:
    """`darknet` holds Darknet-19's weights, and `depth_from` a depth-only network for the depth stream."""
    spec, depth_only = asked.spec, None
    if asked.source and darknet:
        raise InputError("`init` already gives the first weights. Leave out `darknet`, or it.")
    if darknet and spec.options.get("width", 1) != 1:
        raise InputError("Darknet-19's weights fit only a `width` of 1. Leave out `darknet`.")
    if depth_from:
        path = Path(depth_from).expanduser()
        depth_only, spec = _with_depth_only(asked.load(path), path, spec)
    network = YoloV2(fit_to_data(spec, asked.training))
    if isinstance(asked.source, YoloV2):
        _transfer(asked.source, network)
    if darknet:
        _load_darknet(network, Path(darknet).expanduser())
    if depth_only:
        network.depth.load_state_dict(depth_only.depth.state_dict(), strict=False)  # it ends at the fusion
    return network


def first_stage(inputs: Inputs | None, options: Mapping[str, Any]) -> Stage | None:
    """The paper trains a depth-only network from Darknet-19, and starts the fused one from both."""
    has_depth_stream = inputs in (None, "both") and options.get("fuse_at") != 0
    needed = has_depth_stream and "darknet" in options and "depth_from" not in options
    return Stage("depth", "depth_from") if needed else None


def _transfer(source: YoloV2, network: YoloV2) -> None:
    if source.options.width != network.options.width:
        raise InputError(f"`init` has width {source.options.width:g}, and fits no other. Leave out `width`.")
    if network.spec.inputs != "both" or network.fuse_at != LAST:
        transfer_weights(source, network)
        return
    # This fuse layer mixes logits, so both its rows and its columns follow the classes.
    mix, fresh = network.fuse.mix.weight.detach(), network.fuse.mix.weight.detach().clone()
    transfer_weights(source, network)
    mix.copy_(fresh)
    anchors, shared = len(source.options.anchors), network.rows_before_classes
    if source.spec.inputs == "both" and source.fuse_at == LAST and anchors == len(network.options.anchors):
        old_labels, labels = source.spec.labels, network.spec.labels
        kept = [label for label in labels if label in old_labels]
        old, new = (
            torch.tensor([*range(shared), *(shared + names.index(label) for label in kept)])
            + torch.arange(2 * anchors)[:, None] * (shared + len(names))
            for names in (old_labels, labels)
        )
        old_rows, new_rows = old[:anchors].reshape(-1, 1), new[:anchors].reshape(-1, 1)
        mix[new_rows] = 0
        mix[new_rows, new.flatten()] = source.fuse.mix.weight.detach()[old_rows, old.flatten()]


def _load_darknet(network: YoloV2, path: Path) -> None:
    """Into the stream that reaches the output: color's, or depth's in a depth-only network."""
    weights = read_darknet19(path)
    stream = network.color if network.spec.uses_color else network.depth
    if stream.channels[0] == 1 and network.spec.uses_color:
        weights["1.0.weight"] = weights["1.0.weight"].sum(dim=1, keepdim=True)  # gray is three equal channels
    elif stream.channels[0] == 1:
        weights = {name: tensor for name, tensor in weights.items() if not name.startswith("1.")}
    stream.load_state_dict(weights, strict=False)


def _with_depth_only(source: Network, path: Path, spec: ModelSpec) -> tuple[YoloV2, ModelSpec]:
    """The checkpoint from `path`, and `spec` with the options under which its stream was trained."""
    if spec.inputs != "both":
        raise InputError("`depth_from` is for a network with both sensors. Leave it out.")
    if not isinstance(source, YoloV2) or source.spec.uses_color:
        raise InputError(f"{path} does not suit `depth_from`. Train a yolov2 with `inputs` depth.")
    if source.spec.labels != spec.labels:
        raise InputError(f"{path} has other labels than this dataset. Train it on the same data.")
    trained, asked = source.spec.options, asdict(Options()) | spec.options
    for name in _CHOSEN:
        if asked[name] != trained[name]:
            raise InputError(f"{path} was trained with `{name}` {trained[name]}. Ask for the same.")
    return source, spec.replace(options=spec.options | {name: trained[name] for name in _FITTED})


def fit_to_data(spec: ModelSpec, training: Dataset) -> ModelSpec:
    """Options that `spec` already has, as from a starting checkpoint, are kept."""
    if {"anchors", "depth_range_m"} <= spec.options.keys():
        return spec
    sizes_px: list[np.ndarray] = []
    depths_m = [np.empty(0)]
    sampled = spread(len(training), _SAMPLED_FRAMES)
    for count, index in enumerate([*sampled, *range(len(training))]):
        if count >= len(sampled) and sizes_px:  # only sparsely labelled data goes on, to its first object
            break
        frame, truth = (sample := training[index]).frame, sample.truth
        boxes = place(frame.size_px, spec.size_px, spec.resize).to_input(truth.boxes[~truth.ignored])
        sizes_px.extend((boxes[:, 2:] - boxes[:, :2]).clip(min=1))
        if frame.depth is not None and count < len(sampled):
            depth_m = frame.depth[::_DEPTH_STEP_PX, ::_DEPTH_STEP_PX]
            depths_m.append(depth_m[depth_m > 0])
    if not sizes_px:
        raise InputError("The train split has only ignore regions. Label some objects in it.")
    fitted: dict[str, object] = {"anchors": cluster(np.array(sizes_px, float) / STRIDE_PX).round(4).tolist()}
    if (depth_m := np.concatenate(depths_m)).size:
        fitted["depth_range_m"] = [0.0, round(float(np.quantile(depth_m, _FAR_QUANTILE)) * _HEADROOM, 3)]
    return spec.replace(options=fitted | spec.options)


def cluster(sizes: np.ndarray, count: int = _ANCHORS) -> np.ndarray:
    """k-means of widths and heights by their overlap, smallest first. It draws no random numbers."""
    sizes = sizes[sizes.prod(axis=1).argsort()]
    anchors = sizes[((np.arange(count) + 0.5) / count * len(sizes)).astype(int)]
    for _ in range(_ROUNDS):
        nearest = box_iou(*(np.pad(shapes, ((0, 0), (2, 0))) for shapes in (sizes, anchors))).argmax(axis=1)
        for index in np.unique(nearest):
            anchors[index] = sizes[nearest == index].mean(axis=0)
    return anchors[anchors.prod(axis=1).argsort()]


def read_darknet19(path: Path) -> dict[str, Tensor]:
    """Layers 1 to 23, named as in a `Stream`. Darknet's file is a header, then floats without names."""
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
