"""Telling a Hugging Face model from a file, and fetching one that is asked for by name."""

import logging
import re
from pathlib import Path

from rgbd_edge.core.errors import ModelError
from rgbd_edge.core.system import import_sdk

log = logging.getLogger(__name__)

_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_FILE_SUFFIXES = (".onnx", ".safetensors", ".pt", ".pth", ".bin", ".ckpt", ".engine", ".json", ".weights")
_WANTED = ["config.json", "preprocessor_config.json", "model*.safetensors", "model.safetensors.index.json"]


def is_hub_name(model: str | Path) -> bool:
    """Whether it is OWNER/NAME, and nothing suggests a mistyped path: a file's suffix, or a folder OWNER."""
    if not isinstance(model, str) or not _NAME.fullmatch(model):
        return False
    return not model.lower().endswith(_FILE_SUFFIXES) and not Path(model).parent.exists()


def fetch(name: str) -> Path:
    """The folder in Hugging Face's cache. Neither code nor pickles are downloaded."""
    hub = import_sdk(
        "huggingface_hub",
        f"There is no folder {name}, and fetching it",
        'In the rgbd-edge checkout, run: pip install ".[huggingface]"',
    )
    log.info("There is no folder %s, so it is taken as a name on the Hugging Face Hub.", name)
    try:
        return Path(hub.snapshot_download(name, allow_patterns=_WANTED))
    except (OSError, ValueError) as error:
        raise ModelError(
            f"{name} is no folder, and the Hugging Face Hub did not give it ({type(error).__name__}). "
            "Check the name and the connection. A private model needs `hf auth login`."
        ) from error
