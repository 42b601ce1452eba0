"""Lightnet's YoloFusion weights as a `yolov2` network."""

import logging
import math
import re
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from rgbd_edge.core.errors import InputError, ModelError
from rgbd_edge.core.spec import ModelSpec
from rgbd_edge.export.importers.base import ImportOptions
from rgbd_edge.models.yolov2.network import OBJECTNESS, PAD_VALUE, SIZE_PX, VOC_ANCHORS, YoloV2

logger = logging.getLogger(__name__)

_BOX_VALUES = OBJECTNESS + 1  # for each anchor, ahead of the classes
_LAYER = re.compile(r"layers\.\d\.(?:(regular|fusion|combined)\.)?(P?\d+)_[a-z]+(?:_(regular|fusion))?(.*)")
_FUSE = re.compile(r"layers\.(\d)\.fuse\.weight")
_UNMARKED_POOLS = (4, 8, 12)  # fusing before or after one of these gives the same weights' names


def import_lightnet(path: Path, settings: ImportOptions) -> YoloV2:
    """The network in evaluation mode."""
    state = _read(path)
    weights = {name: value for key, value in state.items() if (name := _our_name(key))}
    if not {"fuse.weight", "color.1.weight", "color.27.bias"} <= weights.keys():
        raise ModelError(
            f"{path} does not hold the weights of Lightnet's YoloFusion, the only .pt file that is imported. "
            "Write it with network.save(FILE)."
        )
    labels, depth_range_m = settings.labels, settings.depth_range_m
    if labels is None or depth_range_m is None:
        asks = {
            "`labels` (the classes, in their training order)": labels,
            "`depth_range_m` (the meters that training mapped to 0 and 1)": depth_range_m,
        }
        missing = " and ".join(ask for ask, value in asks.items() if value is None)
        raise InputError(f"{path} holds only weights. Add {missing}.")
    level = _level(state, settings.fuse_at, path)
    options = {
        "fuse_at": level,
        "anchors": _anchors(weights["color.27.bias"].numel(), settings, path),
        "gray": _is_gray(weights, path),
        "depth_range_m": list(depth_range_m),
        "bgr": settings.channel_order == "bgr",
    }
    spec = ModelSpec(
        architecture="yolov2", options=options, labels=labels, size_px=SIZE_PX, pad_value=PAD_VALUE
    )
    network = YoloV2(spec.resized(settings.size_px or SIZE_PX))
    _fill(network, weights, path)
    logger.info(
        "%s fuses at level %d. It is fed %s from 0 to 1, and decoded with %s anchors.",
        path.name,
        level,
        "gray" if options["gray"] else (settings.channel_order or "rgb").upper(),
        "your" if settings.anchors else "Lightnet's default",
    )
    return network.eval()


def _read(path: Path) -> dict[str, Any]:
    with path.open("rb") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            state = torch.load(file, map_location="cpu", weights_only=True)
        except Exception as error:  # a damaged pickle can raise nearly anything
            raise ModelError(
                f"{path} is damaged, or holds pickled code, which is never run. From Lightnet, write it with "
                "network.save(FILE). From Ultralytics, export it to ONNX first."
            ) from error
    named = isinstance(state, dict) and all(isinstance(key, str) for key in state)
    return state if named and all(isinstance(state[key], Tensor) for key in state if _our_name(key)) else {}


def _our_name(key: str) -> str | None:
    """STREAM.LAYER.PART, where a batch norm's parts start with `norm.`."""
    if _FUSE.fullmatch(key):
        return "fuse.weight"
    found = _LAYER.fullmatch(key)
    if not found or key.endswith("num_batches_tracked"):
        return None
    stream = "depth" if "fusion" in (found[1], found[3]) else "color"
    return f"{stream}.{found[2]}{found[4].replace('.layers.0', '').replace('.layers.1', '.norm')}"


def _level(state: dict[str, Any], given: int | None, path: Path) -> int:
    """The last layer that the depth stream has. Pools have no weights, but PyTorch lists every module."""
    modules = getattr(state, "_metadata", None) or {}
    names = (_our_name(str(key)) or "" for key in (*state, *modules))
    last = max((int(found[1]) for name in names if (found := re.match(r"depth\.(\d+)", name))), default=0)
    group = next(int(found[1]) for key in state if (found := _FUSE.fullmatch(key)))
    levels = [max(last, {1: 2, 2: 18}.get(group, 0))]  # these two groups start with a pool
    if not modules and last + 1 in _UNMARKED_POOLS:
        levels.append(last + 1)
    choices = " or ".join(map(str, levels))
    if given is None and len(levels) > 1:
        raise InputError(
            f"{path} fuses at level {choices}, and does not say which. Give its fuse_layer with `fuse_at`."
        )
    if given is not None and given not in levels:
        raise InputError(f"{path} fuses at level {choices}, not {given}. Correct `fuse_at`.")
    return levels[0] if given is None else given


def _anchors(outputs: int, settings: ImportOptions, path: Path) -> list[list[float]]:
    """From pairs, or from text as in a Darknet .cfg file."""
    given = VOC_ANCHORS if settings.anchors is None else settings.anchors
    text = given if isinstance(given, str) else " ".join(str(side) for pair in given for side in pair)
    try:
        sides = [float(side) for side in re.findall(r"[^\s,()\[\]]+", text)]
    except ValueError:
        sides = []
    if not sides or len(sides) % 2 or not all(0 < side < math.inf for side in sides):
        raise InputError(
            f"`anchors` takes widths and heights in cells of 32 pixels, as in 1.3,1.7,3.2,4, not {given!r}."
        )
    anchors, classes = list(zip(sides[::2], sides[1::2], strict=True)), len(settings.labels or ())
    if outputs != len(anchors) * (_BOX_VALUES + classes):
        counts = [n for n in range(1, outputs // (_BOX_VALUES + 1) + 1) if outputs % n == 0]
        fits = ", ".join(f"{n} and {outputs // n - _BOX_VALUES}" for n in counts)
        raise InputError(
            f"{path} has {outputs} outputs, which does not fit {len(anchors)} anchors and {classes} labels. "
            f"Counts of anchors and labels that fit: {fits}. Correct `labels` or `anchors`."
        )
    return [list(anchor) for anchor in anchors]


def _is_gray(weights: dict[str, Tensor], path: Path) -> bool:
    color = weights["color.1.weight"].shape[1:2].numel()
    first = weights.get("depth.1.weight")
    depth = weights["fuse.weight"].shape[1:2].numel() - color if first is None else first.shape[1:2].numel()
    if color not in (1, 3) or depth != 1:
        raise ModelError(
            f"{path} takes {color} + {depth} input channels, and does not say what they hold. "
            "Only color or gray with one channel of depth can be imported."
        )
    return color == 1


def _fill(network: YoloV2, weights: dict[str, Tensor], path: Path) -> None:
    targets: dict[str, Tensor] = {}
    for name, module in network.named_modules():
        if isinstance(module, nn.Conv2d | nn.BatchNorm2d):
            layer = _layer_of(name) + (".norm" if isinstance(module, nn.BatchNorm2d) else "")
            parts = module.state_dict().items()
            targets |= {f"{layer}.{part}": value for part, value in parts if value.is_floating_point()}
    for name in sorted(targets.keys() | weights.keys()):
        if name not in targets or name not in weights or targets[name].shape != weights[name].shape:
            raise ModelError(
                f"{path} differs from YoloFusion at {name}. A pruned or altered network cannot be imported."
            )
        if not targets[name].copy_(weights[name].detach()).isfinite().all():
            raise ModelError(f"{path} holds NaN or infinity in {name}. Use an earlier checkpoint.")


def _layer_of(module_name: str) -> str:
    parts = module_name.replace("passthrough", "P1").split(".")
    return "fuse" if parts[0] == "fuse" else ".".join(parts[:2])
