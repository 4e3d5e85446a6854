"""What every command shares: its tables, and one message and an exit code when it fails."""

import logging
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import typer
from rich import box
from rich.table import Table

from fedtally.common.errors import InputError, RunError
from fedtally.common.util.console import show, stderr
from fedtally.common.util.progress import logging_to

_BAD_PATHS = (FileExistsError, IsADirectoryError, NotADirectoryError, PermissionError)


def figures_table(first: str, *figures: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, collapse_padding=True)
    table.add_column(first, overflow="fold")
    for heading in figures:
        table.add_column(heading, justify="right", overflow="fold")
    return table


@contextmanager
def command(*, is_resumable: bool = False) -> Iterator[None]:
    """Exit 2 for the user's input, 1 for a failed run, and 130 when interrupted."""
    try:
        yield
    except (InputError, RunError, OSError) as error:
        show(f"Error: {error}", stderr, "red")
        raise typer.Exit(2 if isinstance(error, (InputError, *_BAD_PATHS)) else 1) from error
    except KeyboardInterrupt as interruption:
        show("Interrupted." + " --resume continues the run." * is_resumable, stderr)
        raise typer.Exit(130) from interruption


@contextmanager
def service() -> Iterator[None]:
    """A command that logs everything, and runs until Ctrl-C or Docker stops it."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with command(), suppress(KeyboardInterrupt), logging_to(logging.StreamHandler()):
        yield
