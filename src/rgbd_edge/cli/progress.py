"""How far a long job has come."""

import math
import time
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, TaskProgressColumn, TextColumn
from rich.progress import Progress as RichProgress

from rgbd_edge.cli.shell import for_terminal
from rgbd_edge.core.progress import Progress

_LOG_EVERY_S = 60.0


class ProgressLine(RichProgress):
    """A bar on a terminal, and a line now and then in a log. Give it to a job as `on_progress`."""

    def __init__(self, hidden: bool = False) -> None:
        console = Console(stderr=True)
        columns = BarColumn(), TaskProgressColumn(), TextColumn("{task.description}", markup=False)
        super().__init__(*columns, console=console, transient=True, disable=hidden or not console.is_terminal)
        self._task = self.add_task("starting", total=1.0)
        self._logged_s = time.monotonic()
        self._began: tuple[Progress, float] | None = None

    def __call__(self, progress: Progress) -> None:
        now_s, text = time.monotonic(), for_terminal(f"{progress.task} {progress.detail}")
        if not self._began or self._began[0].task != progress.task or progress.done < self._began[0].done:
            self._began = progress, now_s
        first, began_s = self._began
        if progress.total and progress.done > first.done:
            left_s = (now_s - began_s) * (progress.total - progress.done) / (progress.done - first.done)
            text += f", {timedelta(seconds=round(left_s))} left"
        self.update(self._task, completed=progress.done / (progress.total or math.inf), description=text)
        if progress.milestone or (self.disable and now_s - self._logged_s > _LOG_EVERY_S):
            self._logged_s = now_s
            self.console.print(text, markup=False, highlight=False, soft_wrap=True)
