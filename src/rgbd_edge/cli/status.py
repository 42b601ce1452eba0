"""The live status line, and the summary at the end."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rgbd_edge.runtime.result import Stats

_SILENT_S = 2.0


def status_text(stats: Stats) -> str:
    parts = [f"{stats.frames} frames", f"{stats.fps:.1f} FPS", f"{stats.dropped} dropped"]
    if stats.output_drops:
        parts.append(f"{stats.output_drops} missed by outputs")
    if stats.silent_s > _SILENT_S:
        parts.append(f"no frame for {stats.silent_s:.0f} s")
    elif stats.stages_ms:
        parts.append(_stages(stats))
    return " | ".join(parts)


def summary_text(stats: Stats) -> str:
    lines = [f"Frames: {stats.frames}. Unpaired images skipped: {stats.unpaired}."]
    if stats.fps:
        lines.append(f"{stats.fps:.1f} FPS. Mean times: {_stages(stats)}.")
    if stats.dropped or stats.output_drops:
        lines.append(f"Dropped before detection: {stats.dropped}. Missed by outputs: {stats.output_drops}.")
    if stats.reopens or stats.gaps_s:
        lines.append(f"Camera down for {stats.gaps_s:.1f} s. Times reopened: {stats.reopens}.")
    return "\n".join(lines)


def _stages(stats: Stats) -> str:
    slowest_first = sorted(stats.stages_ms.items(), key=lambda item: -item[1])
    return ", ".join(f"{stage} {mean_ms:.1f}" for stage, mean_ms in slowest_first) + " ms"


@contextmanager
def status_line(stats: Callable[[], Stats]) -> Iterator[None]:
    """On a terminal, keep one line below all other text. A log gets none."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    terminal = sys.stderr
    handlers = [one for one in logging.getLogger("rgbd_edge").handlers if type(one) is logging.StreamHandler]
    console = Console(file=terminal, soft_wrap=True, markup=False, highlight=False, emoji=False)
    with Live(
        console=console,
        get_renderable=lambda: Text(status_text(stats())[: console.width - 1]),
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
    ):
        try:
            for handler in handlers:
                handler.setStream(sys.stderr)  # now Rich's, which prints above the line
            yield
        finally:
            for handler in handlers:
                handler.setStream(terminal)
