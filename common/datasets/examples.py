"""Labelled examples, whatever form they were stored in."""

import hashlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Final

import numpy as np

from fedtally.common.arrays import Floats, Integers
from fedtally.common.settings import DataSettings, InputKind

NO_LABEL: Final = -1

_VALUES_A_CHUNK = 2**22


@dataclass(frozen=True)
class Description:
    """What a validation set says about the study that it belongs to."""

    input: InputKind
    shape: tuple[int, ...]
    classes: tuple[str, ...]
    """Empty if it has no labels."""


@dataclass(frozen=True)
class Examples:
    path: Path
    spec: DataSettings
    labels: Integers
    inputs: Callable[[Integers], Floats]
    """From row numbers to a float32 batch. Image files are decoded only here."""

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def labelled(self) -> bool:
        return NO_LABEL not in self.labels

    def class_counts(self) -> Integers:
        return np.bincount(self.labels, minlength=len(self.spec.classes))

    def chunks(self) -> Iterator[Integers]:
        """All row numbers in order, as many at a time as go through a model with ease."""
        size = min(512, max(1, _VALUES_A_CHUNK // math.prod(self.spec.shape)))
        return (
            np.arange(start, min(start + size, len(self))) for start in range(0, len(self), size)
        )

    def digest(self) -> str:
        """A hash of the decoded content. It reads every example, so it finds any damaged one."""
        content = hashlib.sha256(self.labels.tobytes())
        for rows in self.chunks():
            content.update(self.inputs(rows).tobytes())
        return content.hexdigest()
