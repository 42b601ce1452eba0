"""What the name of a model stands for, and which importer reads it. Those that need torch load late."""

import logging
import os
import re
from pathlib import Path

from rgbd_edge.core.errors import InputError, ModelError
from rgbd_edge.core.files import StrPath
from rgbd_edge.core.model_files import STARTER, function_file, is_checkpoint, model_path
from rgbd_edge.core.onnx_file import is_quantized, read_onnx, spec_of
from rgbd_edge.core.spec import METADATA_KEY
from rgbd_edge.core.system import import_sdk, require_torch
from rgbd_edge.export.importers.base import ImportedModel, ImportOptions
from rgbd_edge.export.importers.foreign import open_foreign
from rgbd_edge.runtime.backends.onnx_runtime import OnnxRuntimeBackend

logger = logging.getLogger(__name__)

_PICKLE_SUFFIXES = (".pt", ".pth")
_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_FILE_SUFFIXES = (".onnx", ".safetensors", ".pt", ".pth", ".bin", ".ckpt", ".engine", ".json", ".weights")
_WANTED = ["config.json", "preprocessor_config.json", "model*.safetensors", "model.safetensors.index.json"]


def find_model(model: object, starter: Path) -> Path | None:
    """The file or folder that `model` names, or None for a module. A name on the Hub is downloaded."""
    if not isinstance(model, str | os.PathLike):
        return None
    if is_hub_name(model):
        return _fetch(str(model))
    path = Path(model).expanduser()
    return path if model != STARTER and path.is_dir() else function_file(model) or model_path(model, starter)


def open_model(model: object, path: Path | None, options: ImportOptions) -> ImportedModel:
    """`path` is what `find_model` made of `model`."""
    if path is None or function_file(model):
        require_torch("Exporting a module")
        from rgbd_edge.export.importers.pytorch import open_module

        return open_module(model, options)
    if path.is_dir():
        require_torch(f"Exporting the Hugging Face model in {path}")
        from rgbd_edge.export.importers.hugging_face import open_hugging_face

        return open_hugging_face(path, options)
    if is_checkpoint(path) or path.suffix.lower() in _PICKLE_SUFFIXES:
        require_torch(f"Exporting the checkpoint {path.name}")
        from rgbd_edge.export.importers.pytorch import open_checkpoint

        return open_checkpoint(path, options)
    return _open_onnx(path, options)


def _open_onnx(path: Path, options: ImportOptions) -> ImportedModel:
    graph = read_onnx(path)
    is_foreign = METADATA_KEY not in {entry.key for entry in graph.metadata_props}
    if is_foreign and is_quantized(graph):
        raise ModelError(
            f"{path} is quantized already. Give the FP32 or FP16 file that it was made from, "
            "and set `precision` to int8 here."
        )
    if is_foreign:
        return open_foreign(graph, path, options)
    spec = spec_of(graph, path)
    options.refuse_all_but("size_px", "max_candidates", model=path)
    if spec.precision != "fp32" or is_quantized(graph):
        lowered = "quantized" if spec.precision == "fp32" else spec.precision
        raise InputError(f"{path} is already {lowered}. Start from its checkpoint or its FP32 export.")
    if options.max_candidates not in (None, spec.max_candidates):
        raise InputError(
            f"{path} is fixed at {spec.max_candidates} candidates. Export what it was made from with "
            "`max_candidates` instead."
        )
    if options.size_px not in (None, spec.size_px):
        raise InputError(f"The input size of {path} is fixed. Export its checkpoint with `size_px` instead.")
    return ImportedModel(OnnxRuntimeBackend(path).spec, lambda: graph)


def is_hub_name(model: StrPath) -> bool:
    """Whether it is OWNER/NAME, and nothing suggests a mistyped path: a file's suffix, or a folder OWNER."""
    if not isinstance(model, str) or not _NAME.fullmatch(model):
        return False
    return not model.lower().endswith(_FILE_SUFFIXES) and not Path(model).parent.exists()


def _fetch(name: str) -> Path:
    """The folder in Hugging Face's cache. Neither code nor pickles are downloaded."""
    hub = import_sdk(
        "huggingface_hub",
        f"There is no folder {name}, and fetching it",
        'In the rgbd-edge checkout, run: pip install ".[huggingface]"',
    )
    logger.info("There is no folder %s, so it is taken as a name on the Hugging Face Hub.", name)
    try:
        return Path(hub.snapshot_download(name, allow_patterns=_WANTED))
    except (OSError, ValueError) as error:
        raise ModelError(
            f"{name} is no folder, and the Hugging Face Hub did not give it ({type(error).__name__}). "
            "Check the name and the connection. A private model needs `hf auth login`."
        ) from error
