"""Turning the MODEL argument of a command into a file."""

from pathlib import Path

from rgbd_edge.core.errors import ModelError
from rgbd_edge.core.files import StrPath

STARTER = "starter"
_STARTER_FOLDER = Path(__file__).parents[1] / "starter"
STARTER_CHECKPOINT = _STARTER_FOLDER / "starter.safetensors"
STARTER_FP32 = _STARTER_FOLDER / "starter.onnx"
STARTER_FP16 = _STARTER_FOLDER / "starter.fp16.onnx"  # for GPUs
STARTER_INT8 = _STARTER_FOLDER / "starter.int8.onnx"


def model_path(model: StrPath, starter: Path) -> Path:
    """The file that `model` names. The word "starter" means the file `starter`."""
    path = starter if model == STARTER else Path(model).expanduser()
    if not path.is_file():
        raise ModelError(
            f"There is no model file {path}. Give an .onnx or .safetensors file, or '{STARTER}'."
        )
    return path


def is_checkpoint(path: Path) -> bool:
    return path.suffix.lower() == ".safetensors"
