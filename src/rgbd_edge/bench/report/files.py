"""The files that a report is written to."""

import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec

from rgbd_edge.bench.report.charts import save_charts
from rgbd_edge.bench.report.figures import MAX_CURVES, precision_recall
from rgbd_edge.bench.report.page import TITLE, report_page
from rgbd_edge.bench.report.schema import MAX_REPORT_BYTES, Report
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.files import write_atomic
from rgbd_edge.core.frame import Frame
from rgbd_edge.datasets.dataset import Dataset

_PLOT_SUFFIXES = (".png", ".svg", ".pdf")
# What every file of each kind holds, and a user's own files do not.
_MARKS = {
    "json": b'"labels_digest"',
    "html": f"<title>{TITLE}".encode(),
    "plot": b"Matplotlib",
    "board": b'"board_trials"',
}
_log = logging.getLogger(__name__)


def check_places(outputs: Mapping[str, Path]) -> None:
    """Before the long work: each file can be written, and replaces nothing but an earlier one of its kind."""
    for kind, path in outputs.items():
        if kind == "plot" and path.suffix.lower() not in _PLOT_SUFFIXES:
            raise InputError(
                f"`plot` cannot write {path}. End the name in one of {', '.join(_PLOT_SUFFIXES)}."
            )
        if path.exists() and not _may_replace(path, _MARKS[kind]):
            raise InputError(
                f"`{kind}` would write over {path}, which is no earlier report of this kind. "
                "Give another name."
            )
        folder = next(one for one in path.absolute().parents if one.exists())
        if not (folder.is_dir() and os.access(folder, os.W_OK)):
            raise InputError(f"`{kind}` cannot write {path}, as {folder} is no folder that you may write to.")


def _may_replace(path: Path, mark: bytes) -> bool:
    if not path.is_file() or path.stat().st_size > MAX_REPORT_BYTES:
        return False
    return not (content := path.read_bytes()) or mark in content


def write_report(
    report: Report, outputs: Mapping[str, Path], compared: Sequence[Frame], dataset: Dataset | None
) -> None:
    """One file that cannot be written does not cost the others. The frames give the page its pictures."""
    failures = []
    for kind, path in outputs.items():
        try:
            if kind == "json":
                write_atomic(path, msgspec.json.format(msgspec.json.encode(report)) + b"\n")
            elif kind == "html":
                write_atomic(path, report_page(report, compared, dataset).encode())
            else:
                if (count := len(report.results[0].curves)) > MAX_CURVES:
                    _log.warning("The plot shows %d of %d curves. `json` holds them all.", MAX_CURVES, count)
                save_charts(
                    precision_recall(report), f"Precision and recall, {report.protocol} protocol", path
                )
        except OSError as error:
            failures.append(f"Cannot write {path}: {error.strerror}.")
    if failures:
        raise InputError("\n".join([*failures, "The bench found this:", *report.summary]))
