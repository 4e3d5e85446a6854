"""The errors for a table file that is damaged or too large."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fedtally.common.errors import InputError


@contextmanager
def reading_as(path: Path, kind: str) -> Iterator[None]:
    """Turn any error in the block into an `InputError` that says the file isn't of this `kind`."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:  # a damaged or encrypted file fails in many ways
        reason = str(error) or type(error).__name__
        raise InputError(f"{path}: can't read it as {kind} ({reason}). Export it again.") from error


def too_large_error(source: object, how: str) -> InputError:
    """Return the error for a table that is past a limit. `how` completes "it ..."."""
    return InputError(f"{source}: it {how}. Export fewer rows or columns; CSV holds the most.")


def unpacked_size_error(path: Path, max_bytes: int) -> InputError:
    """Return the error for a file that holds more bytes than the limit."""
    return too_large_error(path, f"unpacks to more than {max_bytes // 2**30} GiB")
