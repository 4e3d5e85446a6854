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

_BAD_PATH_ERRORS = (FileExistsError, IsADirectoryError, NotADirectoryError, PermissionError)


def numbers_table(label_heading: str, *number_headings: str) -> Table:
    """Return an empty table with a column of labels, then right-aligned columns of numbers."""
    table = Table(box=box.SIMPLE_HEAD, collapse_padding=True)
    table.add_column(label_heading, overflow="fold")
    for heading in number_headings:
        table.add_column(heading, justify="right", overflow="fold")
    return table


@contextmanager
def command(*, is_resumable: bool = False) -> Iterator[None]:
    """Turn a command's failure into one message and an exit code.

    The code is 2 for the user's input, 1 for a failed run, and 130 when interrupted.
    """
    try:
        yield
    except (InputError, RunError, OSError) as error:
        show(f"Error: {error}", stderr, "red")
        raise typer.Exit(2 if isinstance(error, (InputError, *_BAD_PATH_ERRORS)) else 1) from error
    except MemoryError as error:
        show(
            "Error: the memory ran out. Free some, or use less data or a smaller model.",
            stderr,
            "red",
        )
        raise typer.Exit(1) from error
    except KeyboardInterrupt as interruption:
        message = "Interrupted."
        if is_resumable:
            message += " --resume continues the run."
        show(message, stderr)
        raise typer.Exit(130) from interruption


@contextmanager
def service() -> Iterator[None]:
    """Wrap a long-running command, which logs everything and ends on Ctrl-C or SIGTERM."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with command(), suppress(KeyboardInterrupt), logging_to(logging.StreamHandler()):
        yield
