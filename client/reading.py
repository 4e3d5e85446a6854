"""A member's data as it was last read, and noticing when its files change after that."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from fedtally.common.data.examples import Data
from fedtally.common.data.listing import files_below
from fedtally.common.data.loading import DataCheck
from fedtally.common.errors import InputError


@dataclass(frozen=True)
class Reading:
    """The result of going through all of a member's data once."""

    check: DataCheck
    stamp: str
    """What `stamp_of` gave just before."""
    digest: str
    """A hash of the examples, holdout included. Empty if they have faults."""
    covers_inputs: bool
    """False if a transform draws without a seed. The hash is then of the targets alone."""

    @classmethod
    def of(cls, data: Data, read: Callable[[], DataCheck]) -> Self:
        """Read the data with `read`."""
        stamp = stamp_of(data)
        check = read()
        if check.faults or check.examples is None:
            return cls(check, stamp, "", True)
        inputs = check.examples.inputs
        rows = next(check.examples.chunks())
        if np.array_equal(inputs(rows), inputs(rows), equal_nan=True):
            return cls(check, stamp, check.digest, True)
        parts = (part for part in (check.examples, check.holdout) if part is not None)
        targets = b"".join(part.labels.tobytes() for part in parts)
        return cls(check, stamp, hashlib.sha256(targets).hexdigest(), False)


def stamp_of(data: Data) -> str:
    """Return a hash of the names, sizes and times of the data's files, which any write changes.

    It says only when to read them again. Data in memory has none, nor has any that can't be listed.
    """
    if not isinstance(data, Path):
        return ""
    stamp = hashlib.sha256()
    try:
        for name in files_below(data) if data.is_dir() else [""]:
            status = (data / name).stat()
            times = (status.st_mtime_ns, status.st_ctime_ns)
            stamp.update(repr((name, status.st_size, status.st_ino, times)).encode())
    except (InputError, OSError):  # reading the data says what is wrong
        return ""
    return stamp.hexdigest()


def is_replaced_outside(data: Data) -> bool:
    """Tell whether this is a mount of something that has been deleted or replaced on the host."""
    return isinstance(data, Path) and data.exists() and data.stat().st_nlink == 0
