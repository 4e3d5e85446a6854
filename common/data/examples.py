"""Labelled examples, whatever form they were stored in."""

import hashlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path
from typing import Any, Final, Literal

import numpy as np

from fedtally.common.data.spec import Column, DataSettings, InputKind
from fedtally.common.errors import InputError
from fedtally.common.util.arrays import Floats, Integers

NO_LABEL: Final = -1

_VALUES_A_CHUNK = 2**22

Split = Literal["train", "val", "test"]
ColumnKind = Literal["number", "category", "ignore"]


@dataclass(frozen=True, eq=False)
class InMemoryData:
    """Data that is in memory: a pair of arrays, a DataFrame or a torch Dataset."""

    name: str
    content: Any

    def __str__(self) -> str:
        return self.name


Data = Path | InMemoryData


@dataclass(frozen=True)
class Hints:
    """What the user says of a validation set, where it can't speak for itself."""

    label_column: str = ""
    header: tuple[str, ...] = ()
    kinds: dict[str, ColumnKind] = field(default_factory=dict)
    unlabelled: bool = False
    floats_as_they_are: bool = False
    """For arrays in memory, which were made for the user's own model."""


@dataclass(frozen=True)
class Description:
    """What a validation set says about the study that it belongs to."""

    input: InputKind
    shape: tuple[int, ...]
    classes: tuple[str, ...]
    """Empty if it has no labels."""
    label_column: str = ""
    columns: tuple[Column, ...] = ()


class ColumnAnomaly(IntEnum):
    """How a site's column differs from the validation set's, beyond chance."""

    NONE = 0
    MISSING = 1
    ZERO = 2
    CONSTANT = 3
    HIGH = 4
    LOW = 5

    def in_words(self, column: Column) -> str:
        usual = f"the validation set's mean of {column.mean:.4g}. Check its unit."
        how = {
            ColumnAnomaly.MISSING: "is missing throughout. Export it, if the site records it.",
            ColumnAnomaly.ZERO: "is 0 throughout. If that means not measured, leave those cells blank.",
            ColumnAnomaly.CONSTANT: "has one value throughout. If that is a placeholder, leave it blank.",
            ColumnAnomaly.HIGH: f"is mostly far above {usual}",
            ColumnAnomaly.LOW: f"is mostly far below {usual}",
        }
        return f"column {column.name!r} {how[self]}"


@dataclass(frozen=True)
class Examples:
    source: str
    spec: DataSettings
    labels: Integers
    inputs: Callable[[Integers], Floats]
    """From row numbers to a float32 batch. Image files are decoded only here."""
    anomalies: tuple[ColumnAnomaly, ...] = ()
    """One for each of a table's columns."""

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def labelled(self) -> bool:
        return NO_LABEL not in self.labels

    def class_counts(self) -> Integers:
        return np.bincount(self.labels[self.labels != NO_LABEL], minlength=len(self.spec.classes))

    def chunks(self) -> Iterator[Integers]:
        """All row numbers in order, as many at a time as go through a model with ease."""
        # More images than this outgrow a CPU's cache, and a CNN then takes four times as long.
        most = 128 if len(self.spec.shape) == 3 else 512
        size = min(most, max(1, _VALUES_A_CHUNK // math.prod(self.spec.shape)))
        return (
            np.arange(start, min(start + size, len(self))) for start in range(0, len(self), size)
        )

    def digest(self) -> str:
        """A hash of the decoded content. It reads every example, and names each damaged one."""
        content, faults = hashlib.sha256(self.labels.tobytes()), []
        for rows in self.chunks():
            try:
                content.update(self.inputs(rows).tobytes())
            except InputError as error:
                faults += error.faults
        if faults:
            raise InputError(*faults)
        return content.hexdigest()


def read_batch(read_one: Callable[[int], Floats], rows: Integers) -> Floats:
    """A batch of examples that are read one by one, or every fault among them."""
    batch, faults = [], []
    for row in rows.tolist():
        try:
            batch.append(read_one(row))
        except InputError as error:
            faults += error.faults
    if faults:
        raise InputError(*faults)
    return np.ascontiguousarray(batch)
