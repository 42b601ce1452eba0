"""The board, its JetPack and its power mode."""

import platform
import sys

from rgbd_edge.runtime.board import Board
from rgbd_edge.runtime.doctor.findings import Finding

_OLDEST_L4T = (36, 4)  # JetPack 6.1, the first with TensorRT 10.3


def check_machine(board: Board) -> list[Finding]:
    findings = [
        Finding("Board", board.model or ("a Jetson" if board.is_jetson else "not a Jetson")),
        Finding("CPU", board.cpu),
        Finding("Python", f"{platform.python_version()} at {sys.executable}"),
    ]
    if board.is_jetson:
        too_old = board.l4t is not None and board.l4t < _OLDEST_L4T
        fix = "Flash JetPack 6.1 or later (Orin and Thor boards). Engines need its TensorRT 10.3."
        findings.append(Finding("Release", board.release or "not stated", fix if too_old else None))
        findings.append(Finding("Power mode", _power(board)))
    return findings


def _power(board: Board) -> str:
    """A low mode is no problem: a robot on a battery may want it."""
    state = board.power_mode or "not stated"
    uncapped = {name: number for number, name in board.power_modes.items() if name.startswith("MAXN")}
    if not uncapped or board.power_mode == (fastest := max(uncapped)):  # MAXN_SUPER sorts after MAXN
        return state
    return f"{state}. For the highest clocks ({fastest}): sudo nvpmodel -m {uncapped[fastest]}"
