"""From an imported ONNX file to a network that trains. It is held to the file's own detections."""

from functools import lru_cache
from pathlib import Path

import msgspec
import numpy as np
import onnx
import torch

from rgbd_edge.core.backend import OUTPUT_NAMES
from rgbd_edge.core.errors import ModelError, brief
from rgbd_edge.core.onnx_file import is_quantized, read_onnx, spec_of
from rgbd_edge.core.onnx_session import open_session
from rgbd_edge.core.spec import METADATA_KEY, ModelSpec
from rgbd_edge.export.graph import GraphIndex
from rgbd_edge.models.imported.network import NAME, Imported, Layout, Options
from rgbd_edge.models.registry import ARCHITECTURES
from rgbd_edge.train.onnx_start.body import BodyReader, Untrainable
from rgbd_edge.train.onnx_start.head import agrees, read_head


def load_onnx(path: Path) -> Imported:
    """The color detector in that file. Callers share the result, so they must not change it."""
    status = path.stat()
    return _load(path, (status.st_ino, status.st_mtime_ns, status.st_size))


@lru_cache(maxsize=1)  # a run asks several times, and a sweep for each run
def _load(path: Path, version: object) -> Imported:
    model = read_onnx(path)
    spec = _trainable_spec(model, path)
    session = open_session(path, path)
    try:
        # A seeded run must draw the same numbers whether or not the file was read before.
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            network = _rebuilt(GraphIndex(model), spec)
            noise = np.random.default_rng(0).integers(256, size=(1, *spec.size_px[::-1], 3), dtype=np.uint8)
            ours = network.head(network.features(torch.from_numpy(noise), None))
        if not agrees(session.run(OUTPUT_NAMES, {"color": noise}), ours, spec):
            raise Untrainable("rebuilt in PyTorch, it does not give the file's detections")
    except (Untrainable, RuntimeError, IndexError) as error:  # PyTorch's, at a rare use of a known operator
        raise ModelError(
            f"{path} cannot be trained: {brief(error)}. `init` takes a convolutional detector with the head "
            "of YOLOv8, YOLOX or YOLOv5. To join any other with a depth model, use rgbd-train gates."
        ) from error
    return network


def _trainable_spec(model: onnx.ModelProto, path: Path) -> ModelSpec:
    if is_quantized(model):
        raise ModelError(f"{path} is quantized, so it cannot be trained. Give `init` its FP32 export.")
    if METADATA_KEY not in {entry.key for entry in model.metadata_props}:
        raise ModelError(f"{path} is not imported yet. Run rgbd-export on it, and give `init` the result.")
    spec = spec_of(model, path)
    if spec.architecture in ARCHITECTURES:
        raise ModelError(f"{path} is the export of a {spec.architecture} model. Give `init` its checkpoint.")
    if spec.precision != "fp32":
        raise ModelError(f"{path} is {spec.precision}, so it cannot be trained. Give `init` its FP32 export.")
    if spec.uses_depth:
        raise ModelError(f"{path} reads depth already. Give `init` a detector that reads color alone.")
    return spec


def _rebuilt(graph: GraphIndex, parent: ModelSpec) -> Imported:
    body = BodyReader(graph, parent.size_px)
    form, levels, head_weights = read_head(graph, body, parent)
    layout = Layout(tuple(body.steps), body.stages(), form, levels)
    options = Options(layout, parent.architecture, parent.options.get("licence"))
    spec = ModelSpec(
        architecture=NAME,
        options=msgspec.to_builtins(options),
        **{
            name: getattr(parent, name)
            for name in ("labels", "size_px", "resize", "pad_value", "max_candidates")
        },
        inputs="color",
    )
    # Our loss trains several cells on an object, also in a detector that needed no suppression.
    network = Imported(spec.replace(nms_iou=parent.nms_iou or spec.nms_iou))
    for part, weights in (network.body, body.weights), (network.head, head_weights):
        part.load_state_dict({name: torch.tensor(values) for name, values in weights.items()})
    return network.eval()
