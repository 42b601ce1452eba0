"""rgbd-train check"""

from pathlib import Path
from statistics import fmean, median
from typing import Annotated

from rich.console import Console
from rich.table import Table
from typer import Argument, Option

from rgbd_edge.cli.progress import ProgressLine
from rgbd_edge.cli.shell import for_terminal, say_each_message_once
from rgbd_edge.core.errors import InputError
from rgbd_edge.datasets.check import (
    Findings,
    SplitSummary,
    check_dataset,
)

_SIZES_SHOWN = 2


def check(
    dataset: Annotated[str, Argument(help="A dataset in any format that fit reads.")],
    sheet: Annotated[
        Path | None,
        Option(
            metavar="FILE", help="Write a .jpg or .png of boxes on color and depth.", rich_help_panel="Output"
        ),
    ] = None,
    depth_units_per_meter: Annotated[
        float | None,
        Option(metavar="N", help="The stored value of one meter: 1000 for mm.", rich_help_panel="Data"),
    ] = None,
) -> None:
    """Read every frame, and list every problem. The status is non-zero when there are errors."""
    say_each_message_once()
    with ProgressLine() as line:
        findings = check_dataset(
            dataset, sheet=sheet, depth_units_per_meter=depth_units_per_meter, on_progress=line
        )
    if findings.splits:
        Console(markup=False, emoji=False, highlight=False).print(_table(findings))
    for kind, messages in ("warning", findings.warnings), ("error", findings.errors):
        for message in messages:
            print(f"{kind}: {for_terminal(message)}")
    if findings.sheet:
        print(for_terminal(f"Contact sheet: {sheet}"))
    if count := len(findings.errors):
        raise InputError(f"{dataset} has {count} error{'s' * (count != 1)} to correct before training.")
    print(for_terminal(f"{dataset} is ready for training."))


def _table(findings: Findings) -> Table:
    table = Table(box=None, pad_edge=False)
    table.add_column(overflow="fold")
    for name in findings.splits:
        table.add_column(for_terminal(name), justify="right", overflow="fold")
    columns = [_figures(summary) for summary in findings.splits.values()]
    for title in columns[0]:
        table.add_row(title, *(column[title] for column in columns))
    for label in findings.labels:
        counts = [summary.boxes[label] for summary in findings.splits.values()]
        if any(counts):
            table.add_row(f"  {label}", *map(str, counts))
    return table


def _figures(summary: SplitSummary) -> dict[str, str]:
    sizes = [f"{width}x{height}" for (width, height), _ in summary.sizes_px.most_common(_SIZES_SHOWN)]
    if len(summary.sizes_px) > _SIZES_SHOWN:
        sizes.append(f"{len(summary.sizes_px) - _SIZES_SHOWN} more")
    medians_m = [median_m for _, median_m in summary.medians_m]
    return {
        "frames": str(summary.frames),
        "frames without a box": str(summary.empty_frames),
        "size": ", ".join(sizes),
        "median depth": f"{median(medians_m):.2f} m" if medians_m else "-",
        "depth missing": f"{fmean(summary.hole_shares):.0%}" if summary.hole_shares else "-",
        "ignore regions": str(summary.ignored),
        "boxes": str(summary.boxes.total()),
    }
