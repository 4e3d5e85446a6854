"""Targets as a file holds them. Each reader offers these, and a task type takes what it needs."""

from collections.abc import Sequence
from typing import Any, Protocol

from numpy.typing import NDArray

from fedtally.common.util.arrays import Booleans, Floats, Integers

Targets = NDArray[Any]
"""What a model should predict, with a row for each example. Each task type gives its shape."""


class TargetColumn(Protocol):
    """One value for each example. A value that can't be read is recorded as a fault of the data."""

    @property
    def name(self) -> str:
        """The column's name in a table, or its index in an array."""

    def classes(self) -> tuple[str, ...]:
        """Return the distinct classes that the values name."""

    def class_indices(self, classes: Sequence[str]) -> Integers:
        """Return each value's index among `classes`."""

    def numbers(self) -> Floats:
        """Return the values as numbers. A missing one is a fault, and becomes NaN."""

    def flags(self, *, allow_missing: bool) -> Floats:
        """Return 1 for yes, 0 for no, and NaN for a missing value."""

    def refuse(self, rows: Booleans, problem: str, fix: str) -> None:
        """Record a fault if any of `rows` is true. `problem` is a clause, and `fix` a sentence."""


class RawTargets(Protocol):
    """A data set's targets, before a task type has encoded them."""

    def columns(self, count: int | None) -> Sequence[TargetColumn]:
        """Return `count` columns in the order of `TaskType.target_columns`, or all if None."""

    def mask_classes(self) -> tuple[str, ...]:
        """Return the distinct classes that the pixels of the masks name."""

    def masks(self, classes: Sequence[str]) -> Integers:
        """Return each pixel's index among `classes`, as uint8: examples x the image's sides."""
