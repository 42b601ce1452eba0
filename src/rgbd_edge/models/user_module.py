"""A user's own PyTorch module, as a network that follows the graph contract."""

import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from importlib.util import module_from_spec, spec_from_file_location
from inspect import Parameter, signature
from pathlib import Path

import torch
from torch import Tensor, nn

from rgbd_edge.core.backend import blank_inputs
from rgbd_edge.core.errors import InputError, ModelError, RgbdError, brief
from rgbd_edge.core.files import StrPath
from rgbd_edge.core.model_files import function_file
from rgbd_edge.core.spec import Inputs, ModelSpec
from rgbd_edge.models.network import Network, top_candidates
from rgbd_edge.models.torchvision_heads import TorchvisionDetector, is_torchvision

_CONTRACT = (
    "Its forward takes color (N, H, W, 3) as uint8 RGB, depth (N, H, W) in meters, or both. It returns boxes "
    "(N, cells, 4) as corners in pixels, and scores (N, cells, classes) from 0 to 1."
)
_LIBRARIES = tuple(
    str(Path(one).parent) for one in (torch.__file__, Path(__file__).parent, traceback.__file__)
)


def load_module(name: StrPath) -> nn.Module:
    """Run the user's file as an import would, and call the function that "FILE.py:FUNCTION" names."""
    path, function = function_file(name), str(name).rpartition(":")[2]
    assert path is not None
    if (folder := str(path.resolve().parent)) not in sys.path:
        sys.path.insert(0, folder)  # as for a script, so that it can import its neighbors
    source = spec_from_file_location(f"user_{path.stem}", path)
    assert source is not None
    assert source.loader is not None
    sys.modules[source.name] = code = module_from_spec(source)
    try:
        source.loader.exec_module(code)
        if not callable(build := getattr(code, function, None)):
            raise ModelError(f"{path} has no function {function}. Name one that returns the model.")
        module = build()
    except RgbdError:
        raise
    except Exception as error:  # the user's code can raise anything
        raise ModelError(f"{name} failed{locate(error)} ({type(error).__name__}: {brief(error)}).") from error
    if not isinstance(module, nn.Module):
        raise ModelError(f"{name} returns a {type(module).__name__}. Return a torch.nn.Module.")
    return module


def sensors_of(module: nn.Module) -> Inputs:
    """What its `forward` asks for. A single argument is color, unless it is called `depth`."""
    names = _arguments(module)
    return "both" if len(names) == 2 else "depth" if list(names) == ["depth"] else "color"


def _arguments(module: nn.Module) -> dict[str, Parameter]:
    """The parameters of `forward` that stand for a sensor, by the sensor's name."""
    parameters = list(signature(module.forward).parameters.values())
    if any(one.kind == Parameter.VAR_POSITIONAL for one in parameters[:1]):
        parameters = [Parameter(name, Parameter.POSITIONAL_ONLY) for name in ("color", "depth")]
    named = {one.name: one for one in parameters if one.name in ("color", "depth")}
    others = [one for one in parameters if one.name not in named and one.kind <= one.POSITIONAL_OR_KEYWORD]
    # Past the first, an argument with a default is an option, as in forward(images, augment=False).
    images = [one for one in others if one.default is one.empty or one is parameters[0]]
    free = [sensor for sensor in ("color", "depth") if sensor not in named]
    return named | dict(zip(free, images, strict=False))


class UserNetwork(Network):
    """Adds the top K. The module is the user's own, so run this only inside `evaluating`."""

    def __init__(self, module: nn.Module, spec: ModelSpec) -> None:
        super().__init__(spec)
        self.training = False
        tensors = [*module.parameters(), *module.buffers()]
        if any(not one.is_cpu or (one.is_floating_point() and one.dtype != torch.float32) for one in tensors):
            module = deepcopy(module).cpu().float()
        with evaluating(module):
            self.module = TorchvisionDetector(module, spec) if is_torchvision(module) else module
            self._arguments = _arguments(self.module)
            if absent := blank_inputs(spec).keys() - self._arguments.keys():
                raise InputError(f"The module's forward takes no {absent.pop()}. {_CONTRACT}")
            self._check_contract()

    def forward(self, color: Tensor | None = None, depth: Tensor | None = None) -> tuple[Tensor, ...]:
        boxes, scores = self._call(color, depth)
        return top_candidates(boxes.float(), scores.float(), self.spec.max_candidates)

    def _call(self, color: Tensor | None, depth: Tensor | None) -> tuple[Tensor, Tensor]:
        """A sensor that `inputs` leaves out is blank, unless the module has a default for it."""
        images, blank = {"color": color, "depth": depth}, blank_inputs(self.spec.replace(inputs="both"))
        placed, named = [], {}
        for sensor, parameter in self._arguments.items():
            image = images[sensor]
            if image is None and parameter.default is parameter.empty:
                image = torch.from_numpy(blank[sensor])
            if parameter.kind == Parameter.POSITIONAL_ONLY:
                placed.append(image)
            elif image is not None:
                named[parameter.name] = image
        outputs = self.module(*placed, **named)
        match outputs:
            case (Tensor() as boxes, Tensor() as scores) | {
                "boxes": Tensor() as boxes,
                "scores": Tensor() as scores,
            }:
                return boxes, scores
        kind = (
            f"{len(outputs)} values"
            if isinstance(outputs, tuple | list | Mapping)
            else type(outputs).__name__
        )
        raise ModelError(f"The module returns {kind}, not boxes and scores. {_CONTRACT}")

    def _check_contract(self) -> None:
        """On noise, since a module's mistakes in form show on any picture."""
        (width, height), random = self.spec.size_px, torch.Generator().manual_seed(0)
        color = torch.randint(256, (1, height, width, 3), dtype=torch.uint8, generator=random)
        depth = 1 + torch.rand(1, height, width, generator=random)
        try:
            with torch.no_grad():
                boxes, scores = self._call(
                    color if self.spec.uses_color else None, depth if self.spec.uses_depth else None
                )
        except RgbdError:
            raise
        except Exception as error:
            raise ModelError(
                f"The module fails on a {width}x{height} frame{locate(error, self)} ({brief(error)}). "
                f"{_CONTRACT}"
            ) from error
        if (
            scores.ndim != 3
            or boxes.shape != (1, scores.shape[1], 4)
            or len(scores) != 1
            or not boxes.numel()
        ):
            fault = f"boxes of shape {tuple(boxes.shape)} and scores of shape {tuple(scores.shape)}"
        elif scores.shape[2] != len(self.spec.labels):
            raise InputError(
                f"The module scores {scores.shape[2]} classes, and `labels` names {len(self.spec.labels)}."
            )
        elif not (boxes.isfinite().all() and scores.isfinite().all()):
            fault = "NaN or infinity"
        elif scores.min() < 0 or scores.max() > 1 + 1e-5:
            fault = f"scores from {scores.min():.3g} to {scores.max():.3g}, which may be logits"
        elif boxes.abs().max() <= 2:
            fault = "boxes that seem to run from 0 to 1"
        elif (boxes[..., 2:] < boxes[..., :2]).any(dim=2).float().mean() > 0.5:
            fault = "boxes that seem to hold a width and a height"
        else:
            return
        raise ModelError(f"The module returns {fault}. {_CONTRACT}")


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Evaluation mode for a while, so that an export in the middle of a training leaves no trace."""
    modes = {layer: layer.training for layer in module.modules()}
    module.eval()
    try:
        yield
    finally:
        for layer, training in modes.items():
            layer.training = training


def layer_name(path: str) -> str:
    """A layer's path as its author knows it, without our wrappers."""
    return path.removeprefix("module").removeprefix(".").removeprefix("torchvision_model.")


def locate(error: BaseException, network: nn.Module | None = None) -> str:
    """The innermost layer and line of the user's that an error passed through, as a phrase."""
    paths = {id(layer): name for name, layer in network.named_modules()} if network else {}
    layer = line = ""
    cause: BaseException | None = error
    while cause is not None:
        for frame, number in traceback.walk_tb(cause.__traceback__):
            layer = paths.get(id(frame.f_locals.get("self")), layer)
            if isinstance(node := frame.f_locals.get("node"), torch.fx.Node):  # as it becomes ONNX
                stack = node.meta.get("nn_module_stack", {}).values()
                layer = next((path for path, _ in reversed(stack) if path in paths.values()), layer)
            if not frame.f_code.co_filename.startswith((*_LIBRARIES, "<")):
                line = f", at line {number} of {Path(frame.f_code.co_filename).name}"
        cause = cause.__cause__
    return (f" in layer {layer_name(layer)}" if layer_name(layer) else "") + line
