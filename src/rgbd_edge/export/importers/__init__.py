"""Each kind of model that can be exported: how it becomes an FP32 graph, and what checks that graph."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import onnx

from rgbd_edge.core.backend import Backend
from rgbd_edge.core.damage import with_sensors_out
from rgbd_edge.core.errors import InputError, ModelError
from rgbd_edge.core.frame import Frame
from rgbd_edge.core.model_files import is_checkpoint
from rgbd_edge.core.onnx_file import read_onnx, spec_of
from rgbd_edge.core.parity import Parity, compare_backends
from rgbd_edge.core.spec import ModelSpec
from rgbd_edge.core.system import require_torch
from rgbd_edge.export.importers.base import compare_with_original, decoding_nodes
from rgbd_edge.export.importers.lightnet_settings import LightnetSettings
from rgbd_edge.export.importers.ultralytics import UltralyticsFile, is_ultralytics
from rgbd_edge.export.importers.ultralytics_graph import wrap
from rgbd_edge.runtime.backends.onnx_runtime import OnnxRuntimeBackend

_PICKLE_SUFFIXES = (".pt", ".pth")


@dataclass(frozen=True)
class Original:
    """Tracing is slow, so `float_graph` waits until the data is read. An export needs no `compare`."""

    name: str
    spec: ModelSpec
    float_graph: Callable[[], onnx.ModelProto]
    compare: Callable[[Backend, Sequence[Frame]], Parity] | None = None


def open_original(
    path: Path, size_px: tuple[int, int] | None, lightnet: LightnetSettings | None = None
) -> Original:
    if path.is_file() and path.suffix.lower() in _PICKLE_SUFFIXES:
        return _checkpoint(path, size_px, lightnet or LightnetSettings())
    if lightnet not in (None, LightnetSettings()):
        raise InputError(
            f"{path.name} describes itself. Leave out --labels, --depth-range, --anchors, --channel-order "
            "and --fuse-at, which are for Lightnet's .pt files."
        )
    if path.is_dir():
        return _hugging_face(path, size_px)
    if is_checkpoint(path):
        return _checkpoint(path, size_px)
    graph = read_onnx(path)
    if is_ultralytics(graph):
        return _ultralytics(UltralyticsFile(graph, path, size_px))
    spec = spec_of(graph, path)
    if spec.precision != "fp32":
        raise InputError(f"{path} is already {spec.precision}. Start from its checkpoint or its FP32 export.")
    if size_px not in (None, spec.size_px):
        raise InputError(f"The input size of {path} is fixed. Export its checkpoint with --size instead.")
    return Original(path.name, OnnxRuntimeBackend(path).spec, lambda: graph)


def _checkpoint(
    path: Path, size_px: tuple[int, int] | None, lightnet: LightnetSettings | None = None
) -> Original:
    require_torch(f"Exporting the checkpoint {path.name}")
    from rgbd_edge.export.importers.lightnet import import_lightnet
    from rgbd_edge.export.tracing import trace
    from rgbd_edge.models.checkpoint import load_checkpoint
    from rgbd_edge.runtime.backends.pytorch import TorchBackend

    network = import_lightnet(path, lightnet, size_px) if lightnet else load_checkpoint(path, size_px)

    def compare(backend: Backend, frames: Sequence[Frame]) -> Parity:
        return compare_backends(TorchBackend(network), backend, with_sensors_out(frames, network.spec))

    return Original("PyTorch", network.spec, partial(trace, network), compare)


def _hugging_face(folder: Path, size_px: tuple[int, int] | None) -> Original:
    require_torch(f"Exporting the Hugging Face model in {folder}")
    from torch.onnx import OnnxExporterError

    from rgbd_edge.export.importers.hugging_face import HuggingFaceDetector
    from rgbd_edge.export.tracing import trace

    network = HuggingFaceDetector(folder, size_px)

    def float_graph() -> onnx.ModelProto:
        try:
            return trace(network, decoding_nodes)
        except OnnxExporterError as error:
            cause = str(error.__cause__ or error).strip().partition("\n")[0][:200]
            raise ModelError(
                f"PyTorch cannot convert this {network.spec.architecture} model to ONNX ({cause}). "
                "DETR, RT-DETR and D-FINE are known to work."
            ) from error

    return Original("transformers", network.spec, float_graph, partial(compare_with_original, network.detect))


def _ultralytics(file: UltralyticsFile) -> Original:
    compare = partial(compare_with_original, file.detect, precision="fp16" if file.is_half else "fp32")
    return Original(file.path.name, file.spec, partial(wrap, file), compare)
