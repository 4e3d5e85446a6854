"""A coarse summary of how a table's columns differ from the study's: docs/security.md."""

from typing import Final

import numpy as np

from fedtally.common.data.examples import Examples
from fedtally.common.data.spec import Column
from fedtally.common.protocol.column_shifts import (
    DEVIATION_STEP,
    FRACTION_STEP,
    MAX_STEPS,
    ColumnShift,
)
from fedtally.common.util.arrays import Floats, Integers

_MIN_ROWS: Final = 20


def column_shifts(examples: Examples, min_class_size: int) -> tuple[ColumnShift, ...]:
    """Return each column's shift. A value that few rows have counts for nothing in it."""
    columns = examples.spec.columns
    if len(examples) < _min_rows(min_class_size):
        return (ColumnShift(),) * len(columns)
    starts = np.cumsum([0, *(column.width for column in columns)])[:-1]
    is_number = np.array([not column.categories for column in columns])
    sums, means = _sums_and_means(examples, starts[is_number], min_class_size)
    number_means = iter(means)
    return tuple(
        _category_shift(sums[start : start + column.width], column, min_class_size)
        if column.categories
        else ColumnShift(_steps(next(number_means), DEVIATION_STEP))
        for column, start in zip(columns, starts, strict=True)
    )


def _min_rows(min_class_size: int) -> int:
    return max(_MIN_ROWS, 2 * min_class_size)


def _sums_and_means(examples: Examples, numbers: Integers, ends: int) -> tuple[Floats, Floats]:
    """Return the sum of every input, and the winsorised mean of those at the indices `numbers`.

    The `ends` lowest values all count as the highest of them, and likewise at the other end.
    """
    sums = np.zeros(examples.spec.shape)
    lowest = highest = np.empty((0, len(numbers)))
    for rows in examples.chunks():
        batch = examples.inputs(rows)
        sums += batch.sum(axis=0, dtype=np.float64)
        lowest = np.sort(np.vstack([lowest, batch[:, numbers]]), axis=0)[:ends]
        highest = np.sort(np.vstack([highest, batch[:, numbers]]), axis=0)[-ends:]
    pulled_in = (lowest[-1] - lowest).sum(axis=0) + (highest[0] - highest).sum(axis=0)
    return sums, (sums[numbers] + pulled_in) / len(examples)


def _category_shift(counts: Floats, column: Column, min_class_size: int) -> ColumnShift:
    """Return the category whose fraction of the known values is furthest from the study's."""
    disclosed = np.where(counts >= min_class_size, counts, 0)
    if len(column.frequencies) != len(counts) or disclosed.sum() < _min_rows(min_class_size):
        return ColumnShift()
    gaps = disclosed / disclosed.sum() - column.frequencies
    steps = [_steps(gap, FRACTION_STEP) for gap in gaps]
    # Of two that mirror each other, the one that it has more of reads better.
    category = max(range(len(steps)), key=lambda index: (abs(steps[index]), steps[index]))
    return ColumnShift(steps[category], category)


def _steps(difference: float, step: float) -> int:
    return int(np.clip(round(difference / step), -MAX_STEPS, MAX_STEPS))
