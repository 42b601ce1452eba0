"""Optional libraries, and what to say when one is missing."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

from rgbd_edge.core.errors import BackendError

_TRAIN_MODULES = ("torch", "timm", "safetensors")


def has_torch() -> bool:
    return all(find_spec(module) for module in _TRAIN_MODULES)


def require_torch(purpose: str) -> None:
    if not has_torch():
        raise BackendError(f'{purpose} needs PyTorch. In the rgbd-edge checkout, run: pip install ".[train]"')


def import_sdk(module: str, purpose: str, remedy: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:  # also when the module is there and its system library is not
        raise BackendError(f"{purpose} needs {module} ({error}). {remedy}") from error
