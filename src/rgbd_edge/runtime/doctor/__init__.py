"""What `rgbd-run --doctor` checks. Libraries load only in child processes, since broken ones crash."""

from pathlib import Path

from rgbd_edge.runtime.board import ROOT, read_board
from rgbd_edge.runtime.doctor.cameras import check_cameras
from rgbd_edge.runtime.doctor.clashes import check_clashes
from rgbd_edge.runtime.doctor.findings import Finding
from rgbd_edge.runtime.doctor.machine import check_machine
from rgbd_edge.runtime.doctor.software import check_backends, check_libraries


def examine(root: Path = ROOT) -> dict[str, list[Finding]]:
    """Findings by heading. A cause comes before its symptoms, so the first fix is the one to try."""
    board = read_board(root)
    return {
        "Machine": check_machine(board),
        "Clashing installs": check_clashes(),
        "Libraries": check_libraries(board),
        "Back ends": check_backends(board),
        "Cameras": check_cameras(root),
    }
