"""The facts of this machine that bear on speed. Its name and its user's are not among them."""

import os
import platform
import re
from collections.abc import Iterable
from importlib.metadata import distributions
from pathlib import Path

from rgbd_edge.core.system import read_system_file
from rgbd_edge.runtime.board import cpu_features, read_board

_INT8_FEATURES = {"avx2", "avx512f", "avx512_vnni", "avx_vnni", "amx_int8", "asimddp", "i8mm"}
_LIBRARIES = r"rgbd-edge|numpy|opencv-.*|onnxruntime(-gpu)?|openvino|tensorrt(-rtx)?|torch"


def machine_facts(backends: Iterable[str]) -> dict[str, str]:
    board = read_board()
    facts = {
        "board": board.model,
        "CPU": board.cpu,
        "usable cores": str(len(os.sched_getaffinity(0))),
        "vector units": " ".join(sorted(_INT8_FEATURES & cpu_features())),
        "governor": read_system_file(Path("/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor")),
        "GPU": _gpu(set(backends)),
        "memory": f"{os.sysconf('SC_PAGE_SIZE') * os.sysconf('SC_PHYS_PAGES') / 1e9:.1f} GB",
        "power mode": board.power_mode,
        "system": board.release or f"{platform.system()} {platform.machine()}",
        "Python": platform.python_version(),
    }
    versions = {(one.name or "").lower().replace("_", "-"): one.version for one in distributions()}
    facts |= {name: versions[name] for name in sorted(versions) if re.fullmatch(_LIBRARIES, name)}
    return {name: value for name, value in facts.items() if value}


def _gpu(backends: set[str]) -> str | None:
    if "tensorrt" in backends:
        from rgbd_edge.runtime.backends.tensorrt.device import open_device

        return open_device().gpu.name
    cards = (
        read_system_file(file) for file in sorted(Path("/proc/driver/nvidia/gpus").glob("*/information"))
    )
    return ", ".join(card.partition("\n")[0].removeprefix("Model:").strip() for card in cards)
