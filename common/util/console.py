"""Showing text and a run's progress, in a terminal, a log file or a notebook."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TaskID,
    TextColumn,
    TimeElapsedColumn,
)

from fedtally.common.util.progress import Event, logging_to

# Without markup, emoji codes or highlighting, members' names show as they are written.
stdout = Console(markup=False, emoji=False, highlight=False)
stderr = Console(markup=False, emoji=False, highlight=False, stderr=True)

_SECONDS_BETWEEN_LINES = 10


def show(text: str, console: Console = stdout, style: str | None = None) -> None:
    """Print text without breaking its lines."""
    console.print(text, style=style, soft_wrap=True)  # a path broken over lines can't be copied


@contextmanager
def showing_progress() -> Iterator[None]:
    """Show the progress and notices that are logged within the block, on stderr."""
    bars = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        console=stderr,
        disable=not stderr.is_terminal,
    )
    with bars, logging_to(_ProgressDisplay(bars)):
        yield


class _ProgressDisplay(logging.Handler):
    """A log handler that draws bars on a terminal, and writes a line now and then elsewhere."""

    def __init__(self, bars: Progress) -> None:
        super().__init__(logging.INFO)
        self._bars = bars
        self._tasks: dict[str, TaskID] = {}
        self._last_line_time = 0.0
        self._last_notice = ""

    def emit(self, record: logging.LogRecord) -> None:
        event = Event.of(record)
        if event.total is not None:
            self._advance(event)
        # Tracebacks stay in the log, and simulated members all say the same.
        elif event.level < logging.ERROR and event.text != self._last_notice:
            self._last_notice = event.text
            show(event.text, stderr, "yellow" if event.level == logging.WARNING else None)

    def _advance(self, event: Event) -> None:
        is_new = event.text not in self._tasks
        if is_new:
            self._tasks[event.text] = self._bars.add_task(event.text, total=event.total)
        self._bars.update(self._tasks[event.text], completed=event.done)
        is_due = time.monotonic() - self._last_line_time > _SECONDS_BETWEEN_LINES
        if self._bars.disable and (is_new or is_due):
            show(event.text if is_new else f"{event.text}: {event.done} of {event.total}", stderr)
            self._last_line_time = time.monotonic()
