"""A report as a table for the terminal."""

from collections.abc import Iterable

from rich import box
from rich.table import Table
from rich.text import Text

from rgbd_edge.bench import sections
from rgbd_edge.bench.report import Report
from rgbd_edge.bench.saved import SavedReport
from rgbd_edge.core.errors import printable


def report_table(report: Report | SavedReport) -> Table:
    """A column for each model."""
    if isinstance(report, SavedReport):
        return _table([report.detections], [sections.accuracy_rows(report)])
    models = report.models
    what = [
        ["back end", *(f"{model.backend} {model.precision}" for model in models)],
        ["input", *("{}x{}".format(*model.input_size_px) for model in models)],
    ]
    parts = [
        what,
        sections.speed_rows(models),
        sections.sustained_rows(models),
        sections.accuracy_rows(report),
        sections.degradation_rows(report),
        sections.parity_rows(models),
    ]
    return _table([model.model for model in models], parts, _text(sections.conditions(report)))


def _table(names: list[str], parts: Iterable[Iterable[sections.Row]], caption: Text | None = None) -> Table:
    table = Table(box=box.SIMPLE_HEAD, caption=caption, caption_justify="left")
    table.add_column(no_wrap=True)
    for name in names:
        table.add_column(_text(name), justify="right", overflow="fold")
    for rows in filter(None, map(list, parts)):
        if table.row_count:
            table.add_row()
        for row in rows:
            table.add_row(*map(_text, row))
    return table


def _text(cell: str) -> Text:
    """A file name or label is never read as markup."""
    return Text(printable(cell))
