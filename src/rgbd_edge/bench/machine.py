"""The facts of this machine that bear on speed, and its power, temperature and throttling.

Its name and its user's are not among them.
"""

import platform
import re
import time
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.metadata import distributions
from pathlib import Path

import psutil

from rgbd_edge.core.system import ROOT, read_system_file, usable_cores
from rgbd_edge.runtime.board import cpu_features, read_board, read_gpu_clock

_INT8_FEATURES = {"avx2", "avx512f", "avx512_vnni", "avx_vnni", "amx_int8", "asimddp", "i8mm"}
_LIBRARIES = r"rgbd-edge|numpy|opencv-.*|onnxruntime(-gpu)?|openvino|tensorrt(-rtx)?|torch"
_CPU_THERMOMETERS = ("coretemp", "k10temp")
_THROTTLES = (
    "cpufreq",
    ".gpu",
    "devfreq-gpu",
    "throttle-alert",
    "Processor",
)  # a fan is a cooling device too
_PLAUSIBLE_C = (-40, 150)  # a zone that is powered down says -256


def machine_facts(backends: Iterable[str]) -> dict[str, str]:
    board = read_board()
    facts = {
        "board": board.model,
        "CPU": board.cpu,
        "usable cores": str(usable_cores()),
        "cores on": f"{board.cores_on} of {board.cores}" if board.has_cores_off else "",
        "vector units": " ".join(sorted(_INT8_FEATURES & cpu_features())),
        "governor": read_system_file(Path("/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor")),
        "GPU": _gpu(set(backends)),
        "GPU clock": str(read_gpu_clock() or ""),
        "memory": f"{psutil.virtual_memory().total / 1e9:.1f} GB",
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


@dataclass(frozen=True)
class Health:
    """One reading.

    Attributes:
        temperature_c: Of the hottest sensor, or None.
        power_w: By rail. One rail may feed another, so they do not add up.
        throttled_by: What limits the clocks now, or did since the last reading. None if the board cannot say.
    """

    temperature_c: float | None
    power_w: dict[str, float]
    throttled_by: list[str] | None
    gpu_clock_mhz: float | None = None


class HealthMeter:
    """Call it for a reading. It needs no privilege, and leaves out what is closed to this user."""

    def __init__(self, root: Path = ROOT) -> None:
        self._sys = root / "sys"
        self._read_s = time.monotonic()
        self._events, self._energies_j = self._count_events(), self._energies()

    def __call__(self) -> Health:
        now_s, events, energies_j = time.monotonic(), self._count_events(), self._energies()
        power_w = self._rails_w() | {
            name: gain_j / (now_s - self._read_s)
            for name, energy_j in energies_j.items()
            if (gain_j := energy_j - self._energies_j.get(name, energy_j)) > 0  # the counter wraps
        }
        states = {
            f"{kind} ({device.name})": state
            for device in self._sys.glob("class/thermal/cooling_device*")
            if any(word in (kind := read_system_file(device / "type")) for word in _THROTTLES)
            and (state := _number(device / "cur_state")) is not None
        }
        states |= {name: count - self._events.get(name, count) for name, count in events.items()}
        self._read_s, self._events, self._energies_j = now_s, events, energies_j
        throttled_by = sorted(name for name, state in states.items() if state > 0) if states else None
        clock = read_gpu_clock(self._sys.parent)
        return Health(self._hottest_c(), power_w, throttled_by, clock.now_mhz if clock else None)

    def _hottest_c(self) -> float | None:
        files = [*self._sys.glob("class/thermal/thermal_zone*/temp")]
        for chip in self._sys.glob("class/hwmon/*"):
            files += chip.glob("temp*_input") if read_system_file(chip / "name") in _CPU_THERMOMETERS else ()
        degrees = [value / 1000 for value in map(_number, files) if value is not None]
        return max((one for one in degrees if _PLAUSIBLE_C[0] < one < _PLAUSIBLE_C[1]), default=None)

    def _rails_w(self) -> dict[str, float]:
        """Jetsons give millivolts and milliamperes by channel. Other chips give microwatts."""
        rails_w = {}
        for current in sorted(self._sys.glob("class/hwmon/*/curr[123]_input")):
            channel = current.with_name(f"in{current.name[4]}")
            name = read_system_file(Path(f"{channel}_label"))
            milliamperes, millivolts = _number(current), _number(Path(f"{channel}_input"))
            if name and milliamperes is not None and millivolts is not None:
                rails_w[name] = milliamperes * millivolts / 1e6
        for power in sorted(self._sys.glob("class/hwmon/*/power1_input")):
            if (microwatts := _number(power)) is not None:
                name = read_system_file(power.with_name("label")) or read_system_file(power.with_name("name"))
                rails_w[name] = microwatts / 1e6
        return rails_w

    def _energies(self) -> dict[str, float]:
        found = ((file, _number(file)) for file in self._sys.glob("class/powercap/intel-rapl:?/energy_uj"))
        return {
            read_system_file(file.with_name("name")): value / 1e6
            for file, value in found
            if value is not None
        }

    def _count_events(self) -> dict[str, float]:
        """A Jetson's over-current events, and an Intel CPU's thermal ones."""
        counts: dict[str, float] = {}
        for pattern in "class/hwmon/*/oc?_event_cnt", "devices/system/cpu/cpu*/thermal_throttle/*_count":
            for file in self._sys.glob(pattern):
                if (count := _number(file)) is not None:
                    counts[file.name] = counts.get(file.name, 0) + count
        return counts


def _number(path: Path) -> float | None:
    text = read_system_file(path)
    return float(text) if text.removeprefix("-").isdecimal() else None
