"""Which CPU back end `auto` takes. Where both are installed, a trial decides, once for each model."""

import logging
import os
from contextlib import suppress
from hashlib import sha256
from importlib.util import find_spec
from pathlib import Path

from rgbd_edge.core.errors import BackendError
from rgbd_edge.core.files import write_atomic
from rgbd_edge.core.system import cache_folder, call_in_child, read_system_file
from rgbd_edge.runtime.board import cpu_features, read_board

VARIABLE = "RGBD_CPU_BACKEND"
BASE, RIVAL = NAMES = ("onnxruntime", "openvino")  # as both the back ends and their modules are called
_TIMEOUT_S = 300
_log = logging.getLogger(__name__)


def cpu_backend(path: Path, threads: int) -> str:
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
        chosen, reason = call_in_child(_trial, path, threads, timeout_s=_TIMEOUT_S)
    except (BackendError, OSError) as error:
        _log.warning("OpenVINO is passed over, since its trial failed. %s", error)
        return BASE
    _log.info("%s", reason)
    with suppress(OSError):  # on a read-only disk, each start has its trial
        write_atomic(record, chosen.encode())
    return chosen


def _trial(path: Path, threads: int) -> tuple[str, str]:
    from rgbd_edge.runtime.backends.cpu_trial import trial  # only the child loads both libraries

    return trial(path, threads)


def _conditions_digest(path: Path, threads: int) -> str:
    """Of all that the outcome depends on. A library that is upgraded has a newer file."""
    installed = [
        Path(spec.origin).stat().st_mtime_ns for spec in map(find_spec, NAMES) if spec and spec.origin
    ]
    digest = sha256(path.read_bytes())
    digest.update(repr([threads, installed, read_board().cpu, sorted(cpu_features())]).encode())
    return digest.hexdigest()[:32]
