"""Whether `auto` can have the GPU. Where there is none, this imports nothing."""

import logging
from pathlib import Path

from rgbd_edge.core.errors import BackendError
from rgbd_edge.core.model_files import is_checkpoint

# What NVIDIA's driver leaves on a PC or Thor, on an Orin, on older Jetsons, and under WSL.
_DRIVER_FILES = ("/dev/nvidiactl", "/dev/nvgpu", "/dev/nvhost-gpu", "/usr/lib/wsl/lib/libcuda.so.1")
_log = logging.getLogger(__name__)


def has_gpu() -> bool:
    return any(Path(name).exists() for name in _DRIVER_FILES)


def takes_tensorrt(path: Path) -> bool:
    """For a machine with a GPU. Warns where the file or the install leaves it idle."""
    try:
        _require_tensorrt(path)
    except BackendError as error:
        _log.warning("This machine has an NVIDIA GPU, but the model will run on the CPU. %s", error)
        return False
    return True


def _require_tensorrt(path: Path) -> None:
    if is_checkpoint(path):
        raise BackendError(
            f"{path} is a checkpoint. Export it with rgbd-export --target tensorrt, "
            "or use --backend torch-cuda."
        )
    from rgbd_edge.runtime.backends.tensorrt import device, library, model

    model.read_model(path)
    library.import_tensorrt()
    device.open_device()
