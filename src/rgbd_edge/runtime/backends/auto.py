"""What `auto` takes: the GPU where it can, and otherwise the faster CPU back end.

Each library is imported only where it is a candidate.
"""

import logging
import os
from contextlib import suppress
from hashlib import sha256
from importlib.util import find_spec
from pathlib import Path
from time import perf_counter
from timeit import repeat

from rgbd_edge.core.errors import BackendError, ModelError
from rgbd_edge.core.files import write_atomic
from rgbd_edge.core.system import cache_folder, call_in_child, read_system_file
from rgbd_edge.runtime.board import cpu_features, read_board

# What NVIDIA's driver leaves on a PC or Thor, on an Orin, on older Jetsons, and under WSL.
_DRIVER_FILES = ("/dev/nvidiactl", "/dev/nvgpu", "/dev/nvhost-gpu", "/usr/lib/wsl/lib/libcuda.so.1")
VARIABLE = "RGBD_CPU_BACKEND"
BASE = "onnxruntime"
NAMES = (BASE, "openvino")  # as both the back ends and their modules are called
_TIMEOUT_S = 300
_FRAMES, _FRAME_PX = 4, (320, 240)
_TIMING_S = 0.4
_log = logging.getLogger(__name__)


def has_gpu() -> bool:
    return any(Path(name).exists() for name in _DRIVER_FILES)


def takes_tensorrt(path: Path) -> bool:
    """For a machine with a GPU. Warns where the file or the install leaves it idle."""
    from rgbd_edge.runtime.backends.tensorrt import device, library

    try:
        library.read_model(path)
        library.import_tensorrt()
        device.open_device()
    except BackendError as error:
        _log.warning("This machine has an NVIDIA GPU, but the model will run on the CPU. %s", error)
        return False
    return True


def cpu_backend(path: Path, threads: int) -> str:
    """Where both are installed, a trial in a child process decides, once for each model."""
    if named := os.environ.get(VARIABLE):
        if named not in NAMES:
            raise BackendError(f"{VARIABLE} is {named!r}. Set it to {' or '.join(NAMES)}, or unset it.")
        return named
    if not all(map(find_spec, NAMES)):
        return BASE
    record = cache_folder() / "choices" / _conditions_digest(path, threads)
    if (known := read_system_file(record)) in NAMES:
        return known
    _log.info("Trying %s on ONNX Runtime and on OpenVINO. This is done once.", path.name)
    try:
        chosen, reason = call_in_child(trial, path, threads, timeout_s=_TIMEOUT_S)
    except (BackendError, OSError) as error:
        _log.warning("OpenVINO is passed over, since its trial failed. %s", error)
        return BASE
    _log.info("%s", reason)
    with suppress(OSError):  # on a read-only disk, each start has its trial
        write_atomic(record, chosen.encode())
    return chosen


def _conditions_digest(path: Path, threads: int) -> str:
    """Of all that the outcome depends on. A library that is upgraded has a newer file."""
    installed = [
        Path(spec.origin).stat().st_mtime_ns for spec in map(find_spec, NAMES) if spec and spec.origin
    ]
    digest = sha256(path.read_bytes())
    digest.update(repr([threads, installed, read_board().cpu, sorted(cpu_features())]).encode())
    return digest.hexdigest()[:32]


def trial(path: Path, threads: int) -> tuple[str, str]:
    """The winner's name, and why. ONNX Runtime is the reference, as the export checked it with PyTorch."""
    from rgbd_edge.capture.simulated import FIRST_SEED
    from rgbd_edge.capture.simulation import render_scene
    from rgbd_edge.core.parity import compare_backends
    from rgbd_edge.runtime.backends.onnx_runtime import OnnxRuntimeBackend
    from rgbd_edge.runtime.backends.open_vino import OpenVinoBackend

    base = OnnxRuntimeBackend(path, threads)
    try:
        rival = OpenVinoBackend(path, threads)
    except ModelError:
        return base.name, "OpenVINO cannot run this model."
    frames = (render_scene(FIRST_SEED + number, _FRAME_PX).frame for number in range(_FRAMES))
    if faults := compare_backends(base, rival, frames).faults:
        return base.name, f"OpenVINO fails parity with this model: {'; '.join(faults)}."
    # The best of many turns, as other programs can only add time.
    best_s = dict.fromkeys((base.name, rival.name), float("inf"))
    end_s = perf_counter() + _TIMING_S
    while perf_counter() < end_s:
        for backend in base, rival:
            best_s[backend.name] = min(best_s[backend.name], *repeat(backend.run, number=1, repeat=3))
    times = " and ".join(f"{1000 * time_s:.3g} ms on {name}" for name, time_s in best_s.items())
    return min(best_s, key=best_s.__getitem__), f"Both agree. The network takes {times}."
