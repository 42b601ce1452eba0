"""How far a long job has come."""

import time
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, TaskProgressColumn, TextColumn
from rich.progress import Progress as RichProgress

from rgbd_edge.core.progress import Progress

_LOG_EVERY_S = 60.0


class ProgressLine(RichProgress):
    """A bar on a terminal, and a line now and then in a log. Give it to a job as `on_progress`."""

    def __init__(self, hidden: bool = False) -> None:
        console = Console(stderr=True)
        columns = BarColumn(), TaskProgressColumn(), TextColumn("{task.description}", markup=False)
        super().__init__(*columns, console=console, transient=True, disable=hidden or not console.is_terminal)
        self._task = self.add_task("starting", total=1.0)
        self._logged_s = self._counting_since_s = time.monotonic()
        self._began: tuple[Progress, float] | None = None

    def __call__(self, progress: Progress) -> None:
        now_s = time.monotonic()
        if not self._began or self._began[0].task != progress.task or progress.done < self._began[0].done:
            self._began = progress, now_s
        (first, began_s), left_s = self._began, None
        if progress.total and progress.done > first.done:
            left_s = (now_s - began_s) * (progress.total - progress.done) / (progress.done - first.done)
        share = progress.done / progress.total if progress.total else 0.0
        self.show(f"{progress.task} {progress.detail}", share, left_s, progress.milestone)

    def show(self, text: str, share: float, left_s: float | None, keep: bool = False) -> None:
        """With `keep`, the line stays on the screen."""
        if left_s is not None:
            text += f", {timedelta(seconds=round(left_s))} left"
        self.update(self._task, completed=share, description=text)
        if keep or (self.disable and time.monotonic() - self._logged_s > _LOG_EVERY_S):
            self._logged_s = time.monotonic()
            self.console.print(text, markup=False, highlight=False, soft_wrap=True)

    def count(self, doing: str, done: int, total: int | None) -> None:
        """Of a pass over frames, which begins with a call where `done` is 0."""
        if not done:
            self._counting_since_s = time.monotonic()
        if not done or not total:
            self.show(f"{doing} frame {done}", 0.0, None)
            return
        left_s = (time.monotonic() - self._counting_since_s) * (total / done - 1)
        self.show(f"{doing} frame {done} of {total}", done / total, left_s)
