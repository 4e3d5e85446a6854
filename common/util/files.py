"""Atomic writes, file hashes, folder locks and unused paths."""

import fcntl
import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fedtally.common.errors import InputError


def write_atomically(path: Path, content: bytes | str, mode: int = 0o666) -> None:
    """Write a file so that a reader, or a crash, never finds half of it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    partial.unlink(missing_ok=True)  # one left by a crash would keep its mode
    with open(partial, "wb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        file.write(content.encode() if isinstance(content, str) else content)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


def size_of(path: Path) -> int:
    """Return the bytes in a file, or 0 if it has yet to be written."""
    return path.stat().st_size if path.exists() else 0


def hash_of_file(path: Path) -> str:
    """Return the SHA-256 of a file's bytes, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def locked(folder: Path, refusal: str) -> Iterator[None]:
    """Lock a folder for the block, or raise an `InputError` with `refusal` if it is in use.

    The lock ends with this process, however that ends.
    """
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise InputError(refusal) from error
        yield
    finally:
        os.close(descriptor)


@contextmanager
def holding(path: Path, refusal: str) -> Iterator[None]:
    """Lock a file for the block, as `locked` does a folder, so that others can ask `is_held`.

    Unlike that lock, this one doesn't pass to a forked process, which may outlive this one.
    """
    path.parent.mkdir(exist_ok=True)
    with path.open("a") as file:
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError) as error:
            raise InputError(refusal) from error
        yield


def is_held(path: Path) -> bool:
    """Tell whether another process is `holding` a file. Asking takes no lock."""
    if not path.exists():
        return False
    with path.open() as file:
        try:
            os.lockf(file.fileno(), os.F_TEST, 0)
        except (BlockingIOError, PermissionError):
            return True
    return False


def unused_path(path: Path) -> Path:
    """Return the first of `path`, `path-2`, `path-3` and so on that does not exist."""
    candidate = path
    number = 1
    while candidate.exists():
        number += 1
        candidate = path.with_name(f"{path.name}-{number}")
    return candidate
