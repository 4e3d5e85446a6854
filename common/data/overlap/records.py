"""What is kept of each record to recognise a copy of it. None of it leaves the machine."""

import math
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Final, Self

import numpy as np
from scipy.spatial import KDTree

from fedtally.common.data.examples import Examples
from fedtally.common.data.origins import hashes_of
from fedtally.common.seeds import generator
from fedtally.common.util.arrays import Floats, Integers

_SKETCH_AXES: Final = 16
_THUMBNAIL_SIDE: Final = 8
_MOST_VALUES: Final = 4096
_ROWS_FOR_VARIETY: Final = 500
_SPARE_BITS: Final = 5


@dataclass(frozen=True)
class Records:
    """A data set's distinct records, in the order of their hashes.

    A record is the model's inputs, so how a file was saved, ordered or named makes no difference.
    In a table or an array of features, it includes the targets.
    """

    examples: Examples
    keys: Integers
    """A hash of each record."""
    first_rows: Integers
    """The first example of each."""
    of_rows: Integers
    """For each example, the index of its record."""
    copies: Integers
    """The number of examples that each has."""
    sketches: Floats
    """Records x axes. Records that are close have sketches that are close."""

    @classmethod
    def of(cls, examples: Examples) -> Self:
        """Read every example once."""
        targets = identifying_targets(examples)
        hashes = []
        sketches = []
        for rows in examples.chunks():
            inputs = examples.inputs(rows)
            # Adding 0 turns -0.0, which a table's "-0.00" gives, into 0.0.
            values = np.hstack([inputs.reshape(len(rows), -1), targets[rows]]) + np.float32(0)
            hashes.append(hashes_of(row.tobytes() for row in values))
            sketches.append(_sketch(inputs, examples.spec.input == "images"))
        keys, first_rows, of_rows, copies = np.unique(
            np.concatenate(hashes), return_index=True, return_inverse=True, return_counts=True
        )
        return cls(examples, keys, first_rows, of_rows, copies, np.vstack(sketches)[first_rows])

    def __len__(self) -> int:
        return len(self.keys)

    @cached_property
    def tree(self) -> KDTree:
        """The sketches, to look up the nearest."""
        return KDTree(self.sketches, balanced_tree=False)

    @cached_property
    def spread(self) -> float:
        """The median distance of a sketch from the middle."""
        offsets = self.sketches - np.median(self.sketches, axis=0)
        return float(np.median(np.linalg.norm(offsets, axis=1)))

    @cached_property
    def variety(self) -> float:
        """Minus log2 of the chance that two records are equal, if their values are independent."""
        if self.examples.spec.input == "images":
            return math.inf
        rows = self.first_rows[:_ROWS_FOR_VARIETY]
        some = self.examples.take(rows)
        values = np.vstack([_some_values(some.inputs(chunk)) for chunk in some.chunks()])
        pairs = len(rows) * (len(rows) - 1) / 2
        counts = (np.unique(column, return_counts=True)[1] for column in values.T)
        equal_pairs = np.array([(each * (each - 1) / 2).sum() for each in counts])
        return float(np.log2((pairs + 1) / (equal_pairs + 1)).sum())

    def are_varied(self, pairs: float) -> bool:
        """Tell whether independent columns would make none of this many pairs equal by chance."""
        return self.variety > math.log2(pairs + 1) + _SPARE_BITS

    def are_distinctive(self, pairs: float) -> bool:
        """Tell whether that holds with half the variety too, as columns depend on each other."""
        return self.variety / 2 > math.log2(pairs + 1) + _SPARE_BITS


def identifying_targets(examples: Examples) -> Floats:
    """Return the targets that are part of each record: examples x values, with none for images.

    A study whose validation set has no labels can compare only inputs.
    """
    spec = examples.spec
    if spec.input in ("images", "text") or spec.task_type.has_masks or not spec.validation_labels:
        return np.zeros((len(examples), 0), np.float32)
    return np.nan_to_num(examples.labels.astype(np.float32), nan=-1).reshape(len(examples), -1)


def _sketch(inputs: Floats, are_images: bool) -> Floats:
    """Project a batch onto a few random axes. An image's grey thumbnail stands for it."""
    if are_images:
        inputs = inputs.mean(axis=1)
        for axis in (1, 2):
            side = inputs.shape[axis]
            starts = np.unique(np.arange(_THUMBNAIL_SIDE) * side // _THUMBNAIL_SIDE)
            inputs = np.add.reduceat(inputs, starts, axis)
    values = _some_values(inputs).astype(np.float64)
    return values if values.shape[1] <= _SKETCH_AXES else values @ _axes(values.shape[1])


def _some_values(inputs: Floats) -> Floats:
    """Flatten each example, and keep evenly spaced values of one that has very many."""
    values = inputs.reshape(len(inputs), -1)
    return values[:, :: math.ceil(values.shape[1] / _MOST_VALUES)]


@cache
def _axes(width: int) -> Floats:
    return generator(0, "record sketches").standard_normal((width, _SKETCH_AXES))
