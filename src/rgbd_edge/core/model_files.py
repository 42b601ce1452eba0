"""Turning the MODEL argument of a command into a file."""

import os
from pathlib import Path

from rgbd_edge.core.errors import InputError, ModelError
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


def function_file(model: object) -> Path | None:
    """The Python file, where `model` names a function in it, as in "mine.py:build"."""
    if not isinstance(model, str | os.PathLike):
        return None
    file, _, function = (text := os.fspath(model)).rpartition(":")
    if text.endswith(".py") or (file.endswith(".py") and not function.isidentifier()):
        raise InputError(f"Name the function that returns the model, as in mine.py:build, not {text}.")
    if not file.endswith(".py"):
        return None
    if not (path := Path(file).expanduser()).is_file():
        raise ModelError(f"There is no Python file {path}. Check the path.")
    return path


def is_checkpoint(path: Path) -> bool:
    return path.suffix.lower() == ".safetensors"
