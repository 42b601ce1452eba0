"""What this machine is. Standard library only, so that it also answers in a broken install."""

import platform
import re
from dataclasses import dataclass
from pathlib import Path

from rgbd_edge.core.system import ROOT, read_system_file, usable_cores

# The first Jetson Linux (L4T) release of each JetPack series, newest first.
_JETPACKS = (
    ((39, 2, 0), "7.2"),
    ((38, 4, 0), "7.1"),
    ((38, 0, 0), "7.0"),
    ((36, 4, 3), "6.2"),
    ((36, 4, 0), "6.1"),
    ((36, 0, 0), "6.0"),
    ((34, 0, 0), "5"),
    ((32, 0, 0), "4"),
)
_NEWEST_KNOWN_L4T = (39, 2)
_MAX_THREADS = 4  # a small network's layers are too short to share among more, and a robot has other work


@dataclass(frozen=True)
class Board:
    """A fact is None where the machine does not state it.

    Attributes:
        l4t: The Jetson Linux release, as (36, 4, 3).
        power_mode: The name of the nvpmodel mode in force.
        power_modes: The name of each mode by its id. Ids differ between boards.
        cores_on: How many of the CPU's `cores` the power mode leaves on.
    """

    model: str | None
    cpu: str
    l4t: tuple[int, ...] | None
    power_mode: str | None
    power_modes: dict[int, str]
    cores: int | None = None
    cores_on: int | None = None

    @property
    def is_jetson(self) -> bool:
        return self.l4t is not None or "jetson" in (self.model or "").lower()

    @property
    def has_cores_off(self) -> bool:
        return (self.cores_on or 0) < (self.cores or 0)

    @property
    def jetpack(self) -> str | None:
        """The series, as "6.2" for 6.2.1. None for a release that is newer than this table."""
        if self.l4t is None or self.l4t[:2] > _NEWEST_KNOWN_L4T:
            return None
        return next((name for first, name in _JETPACKS if self.l4t >= first), None)

    @property
    def release(self) -> str | None:
        if self.l4t is None:
            return None
        l4t = f"L4T {'.'.join(map(str, self.l4t))}"
        return f"JetPack {self.jetpack} ({l4t})" if self.jetpack else l4t

    def __str__(self) -> str:
        power = self.power_mode and f"power mode {self.power_mode}"
        return ", ".join(filter(None, [self.model, self.cpu, self.release, power]))


def read_board(root: Path = ROOT) -> Board:
    """Read the files under `root`. It runs no command and needs no privilege."""
    release = re.search(
        r"R(\d+) \(release\), REVISION: (\d+)\.(\d+)", read_system_file(root / "etc/nv_tegra_release")
    )
    listed = re.findall(
        r"^\s*<\s*POWER_MODEL\s+ID=(\d+)\s+NAME=([^\s>]+)",
        read_system_file(root / "etc/nvpmodel.conf"),
        re.MULTILINE,
    )
    modes = {int(number): name for number, name in listed}
    chosen = re.search(r"pmode:(\d+)", read_system_file(root / "var/lib/nvpmodel/status"))
    # Arm kernels often name no CPU.
    cpu = re.search(r"^model name\s*: (.+)", read_system_file(root / "proc/cpuinfo"), re.MULTILINE)
    return Board(
        model=read_system_file(root / "proc/device-tree/model") or None,
        cpu=cpu[1] if cpu else platform.machine(),
        l4t=tuple(map(int, release.groups())) if release else None,
        power_mode=modes.get(int(chosen[1]), str(int(chosen[1]))) if chosen else None,
        power_modes=modes,
        cores=_count_cores(root, "present"),
        cores_on=_count_cores(root, "online"),
    )


def _count_cores(root: Path, which: str) -> int | None:
    """The kernel lists them as in 0-3,8."""
    spans = re.findall(r"(\d+)(?:-(\d+))?", read_system_file(root / "sys/devices/system/cpu" / which))
    return sum(int(last or first) - int(first) + 1 for first, last in spans) or None


@dataclass(frozen=True)
class GpuClock:
    """A Jetson's. The power mode sets the range, and jetson_clocks narrows it to the highest value."""

    now_mhz: int
    lowest_mhz: int
    highest_mhz: int

    def __str__(self) -> str:
        fixed = self.lowest_mhz == self.highest_mhz
        return f"fixed at {self.highest_mhz} MHz" if fixed else f"{self.lowest_mhz} to {self.highest_mhz} MHz"


def read_gpu_clock(root: Path = ROOT) -> GpuClock | None:
    for device in sorted(root.glob("sys/class/devfreq/*gpu*")):  # 17000000.gpu on Orin, gpu-gpc-0 on Thor
        hertz = [read_system_file(device / f"{which}_freq") for which in ("cur", "min", "max")]
        if all(one.isdecimal() for one in hertz):
            return GpuClock(*(int(one) // 10**6 for one in hertz))
    return None


def cpu_features(root: Path = ROOT) -> set[str]:
    listed = re.search(r"^(?:flags|Features)\s*: (.+)", read_system_file(root / "proc/cpuinfo"), re.MULTILINE)
    return set(listed[1].split()) if listed else set()


def default_threads() -> int:
    """How many threads a network gets."""
    return min(usable_cores(), _MAX_THREADS)
