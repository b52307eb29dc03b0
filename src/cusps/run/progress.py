"""A progress bar that appears only on long runs."""

import sys
import time
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import rich.progress

_QUIET_SECONDS = 2.0


class Progress:
    """Shown on standard error after a pause if that is a terminal, or as `show` says."""

    def __init__(self, show: bool | None) -> None:
        wanted = (sys.stderr is not None and sys.stderr.isatty()) if show is None else show
        pause = 0.0 if show else _QUIET_SECONDS
        self._due = time.monotonic() + pause if wanted else float("inf")
        self._bar: rich.progress.Progress | None = None
        self.phase("warming up", None)

    def phase(self, description: str, total: int | None) -> None:
        self._description, self._total, self._done = description, total, 0

    def advance(self, iterations: int) -> None:
        self._done += iterations
        if time.monotonic() < self._due:
            return
        self._bar = self._bar or self._open()
        self._bar.update(
            self._task, description=self._description, total=self._total, completed=self._done
        )

    def close(self) -> None:
        if self._bar is not None:
            self._bar.stop()

    def _open(self) -> rich.progress.Progress:
        from rich import console, progress

        bar = progress.Progress(
            "{task.description}",
            progress.BarColumn(),
            "{task.completed:,.0f} iterations",
            progress.TimeElapsedColumn(),
            console=console.Console(stderr=True),
        )
        self._task = bar.add_task(self._description, total=None)
        bar.start()
        return bar
