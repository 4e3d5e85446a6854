"""Turning a site's cells into the model's inputs, by the columns that the study fixed."""

from collections.abc import Callable, Sequence
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from fedtally.common.data.diagnostics import Diagnostics, rows_in_words
from fedtally.common.data.examples import ColumnAnomaly
from fedtally.common.data.labels import indices_among, nearest
from fedtally.common.data.spec import Column
from fedtally.common.data.tabular.numbers import MISSING_WORDS, Numbers, read_numbers
from fedtally.common.data.tabular.sheet import Cells, Sheet
from fedtally.common.util.arrays import Floats, Integers

# Inputs are capped at this many deviations, or one code such as 99999 would throw a training off.
_MAX_Z_SCORE: Final = 20
# The tests for anomalies are under "The tests" in docs/findings.md.
_ANOMALOUS_Z_SCORE: Final = 3
_SIGNIFICANCE: Final = 1e-3
_MIN_VALUES_TO_JUDGE: Final = 10


def encode(
    sheet: Sheet, columns: Sequence[Column], diagnostics: Diagnostics
) -> tuple[Callable[[Integers], Floats], tuple[ColumnAnomaly, ...]]:
    """Return a function from row indices to the model's inputs, and each column's anomaly.

    The inputs have the shape (rows, sum of the columns' widths). See "Tables" in docs/inputs.md.
    """
    # From a column's index in the sheet to its index in the study.
    found = {sheet.find(column.name): index for index, column in enumerate(columns)}
    study_index = {in_sheet: index for in_sheet, index in found.items() if in_sheet is not None}
    # (rows, columns). A category is kept as its index, and is one-hot encoded a batch at a time.
    compact = np.zeros((len(sheet.row_numbers), len(columns)), np.float32)
    anomalies = [ColumnAnomaly.NONE] * len(columns)
    numeric = [in_sheet for in_sheet, index in study_index.items() if not columns[index].categories]
    for in_sheet, _, numbers in read_numbers(sheet, numeric):
        index = study_index[in_sheet]
        column = columns[index]
        compact[:, index], anomalies[index] = _standardise(sheet, numbers, column, diagnostics)
    for in_sheet, index in study_index.items():
        column = columns[index]
        if column.categories:
            cells = sheet.cells(in_sheet)
            compact[:, index], anomalies[index] = _categorise(sheet, cells, column, diagnostics)
    diagnostics.notes += (
        f"{sheet.source}: the {anomaly.in_words(column)}"
        for column, anomaly in zip(columns, anomalies, strict=True)
        if anomaly
    )

    # These three have an entry for each of the model's inputs.
    column_of_input = np.repeat(np.arange(len(columns)), [column.width for column in columns])
    is_category = np.array([bool(column.categories) for column in columns])[column_of_input]
    category_of_input = np.concatenate([np.arange(column.width) for column in columns])

    def batch(rows: Integers) -> Floats:
        values = compact[rows][:, column_of_input]
        return np.ascontiguousarray(np.where(is_category, values == category_of_input, values))

    return batch, tuple(anomalies)


def _standardise(
    sheet: Sheet, numbers: Numbers, column: Column, diagnostics: Diagnostics
) -> tuple[Floats, ColumnAnomaly]:
    """Return each row's number filled, standardised and capped, and the column's anomaly."""
    values = numbers.values
    faults = list(numbers.faults(sheet.source))
    diagnostics.faults += faults
    is_known = ~np.isnan(values)
    scaled = (np.where(is_known, values, column.fill) - column.mean) / column.deviation
    anomaly = ColumnAnomaly.NONE
    if not faults:
        anomaly = _uniformity_anomaly(values[is_known], len(values), column)
    if not anomaly and is_known.sum() >= _MIN_VALUES_TO_JUDGE:
        median = np.median(scaled[is_known])
        if median > _ANOMALOUS_Z_SCORE:
            anomaly = ColumnAnomaly.HIGH
        elif median < -_ANOMALOUS_Z_SCORE:
            anomaly = ColumnAnomaly.LOW
    far = np.abs(scaled) > _MAX_Z_SCORE
    if far.any():
        rows = rows_in_words(sheet.row_numbers[far], values[far])
        diagnostics.notes.append(
            f"{sheet.source}: the column {column.name!r} is over {_MAX_Z_SCORE} deviations from "
            f"the study's mean in {rows}, and is capped there."
        )
    return scaled.clip(-_MAX_Z_SCORE, _MAX_Z_SCORE), anomaly


def _categorise(
    sheet: Sheet, cells: Cells, column: Column, diagnostics: Diagnostics
) -> tuple[Integers, ColumnAnomaly]:
    """Return each row's category index, or -1 if it has none, and the column's anomaly."""
    indices = np.array(indices_among(cells.texts, column.categories))
    unknown = (indices < 0) & [text.lower() not in MISSING_WORDS for text in cells.texts]
    if unknown.any():
        hint = nearest(cells.texts[unknown.argmax()], column.categories)
        diagnostics.notes.append(
            f"{sheet.source}: the column {column.name!r} has a category that the study lacks, and "
            f"counts as missing, in {cells.rows_with(unknown)}.{hint}"
        )
    by_row = cells.per_row(indices)
    # Counted from 1, so that a constant first category is not reported as "0 throughout".
    return by_row, _uniformity_anomaly(by_row[by_row >= 0] + 1, len(by_row), column)


def _uniformity_anomaly(known: NDArray[Any], rows: int, column: Column) -> ColumnAnomaly:
    """Tell whether a column is missing, 0 or constant throughout, beyond chance.

    A rare flag is 0 throughout at many sound sites, so the validation set gives the odds.
    """
    if not len(known) and rows >= _MIN_VALUES_TO_JUDGE and column.missing**rows < _SIGNIFICANCE:
        return ColumnAnomaly.MISSING
    if len(known) < _MIN_VALUES_TO_JUDGE or np.ptp(known):
        return ColumnAnomaly.NONE
    if column.commonest ** len(known) > _SIGNIFICANCE:
        return ColumnAnomaly.NONE
    return ColumnAnomaly.CONSTANT if known[0] else ColumnAnomaly.ZERO
