"""How far a long job has come."""

import time
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

_LOG_EVERY_S = 60.0


class ProgressLine(Progress):
    """A bar on a terminal, and a line now and then in a log."""

    def __init__(self, hidden: bool = False) -> None:
        console = Console(stderr=True)
        columns = BarColumn(), TaskProgressColumn(), TextColumn("{task.description}", markup=False)
        super().__init__(*columns, console=console, transient=True, disable=hidden or not console.is_terminal)
        self._task = self.add_task("starting", total=1.0)
        self._logged_s = self._counting_since_s = time.monotonic()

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
