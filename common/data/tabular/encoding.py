"""Turning a site's cells into the model's inputs, by the columns that the study fixed."""

from collections.abc import Callable, Sequence
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from fedtally.common.data.diagnostics import Diagnostics, rows_in_words
from fedtally.common.data.examples import ColumnAnomaly
from fedtally.common.data.labels import indices_among, nearest
from fedtally.common.data.spec import Column
from fedtally.common.data.tabular.numbers import MISSING, Numbers, read_numbers
from fedtally.common.data.tabular.sheet import Cells, Sheet
from fedtally.common.util.arrays import Floats, Integers

# In deviations from the mean. One code such as 99999 would otherwise throw a whole training off.
_FURTHEST: Final = 20
_FAR: Final = 3
_UNLIKELY: Final = 1e-3
_FEWEST_TO_JUDGE: Final = 10


def encode(
    sheet: Sheet, columns: Sequence[Column], diagnostics: Diagnostics
) -> tuple[Callable[[Integers], Floats], tuple[ColumnAnomaly, ...]]:
    """A function from rows to their inputs, and what is odd about each column."""
    found = {sheet.find(column.name): at for at, column in enumerate(columns)}
    ours = {place: at for place, at in found.items() if place is not None}
    # A category is kept as its place, and becomes its 0s and 1 a batch at a time.
    compact = np.zeros((len(sheet.rows), len(columns)), np.float32)
    anomalies = [ColumnAnomaly.NONE] * len(columns)
    numeric = (place for place, at in ours.items() if not columns[at].categories)
    for place, _, numbers in read_numbers(sheet, numeric):
        at = ours[place]
        compact[:, at], anomalies[at] = _scaled(sheet, numbers, columns[at], diagnostics)
    for place, at in ours.items():
        if columns[at].categories:
            compact[:, at], anomalies[at] = _placed(
                sheet, sheet.cells(place), columns[at], diagnostics
            )
    diagnostics.notes += (
        f"{sheet.source}: the {anomaly.in_words(column)}"
        for column, anomaly in zip(columns, anomalies, strict=True)
        if anomaly
    )

    sources = np.repeat(np.arange(len(columns)), [column.width for column in columns])
    is_category = np.array([bool(column.categories) for column in columns])[sources]
    places = np.concatenate([np.arange(column.width) for column in columns])

    def batch(rows: Integers) -> Floats:
        values = compact[rows][:, sources]
        return np.ascontiguousarray(np.where(is_category, values == places, values))

    return batch, tuple(anomalies)


def _scaled(
    sheet: Sheet, numbers: Numbers, column: Column, diagnostics: Diagnostics
) -> tuple[Floats, ColumnAnomaly]:
    values, faults = numbers.values, list(numbers.faults(sheet.source))
    diagnostics.faults += faults
    is_known = ~np.isnan(values)
    scaled = (np.where(is_known, values, column.fill) - column.mean) / column.deviation
    anomaly = ColumnAnomaly.NONE if faults else _sameness(values[is_known], len(values), column)
    if not anomaly and is_known.sum() >= _FEWEST_TO_JUDGE:
        middle = np.median(scaled[is_known])
        anomaly = (
            ColumnAnomaly.HIGH
            if middle > _FAR
            else ColumnAnomaly.LOW
            if middle < -_FAR
            else anomaly
        )
    if (far := np.abs(scaled) > _FURTHEST).any():
        diagnostics.notes.append(
            f"{sheet.source}: the column {column.name!r} is over {_FURTHEST} deviations from the "
            f"study's mean in {rows_in_words(sheet.rows[far], values[far])}, and is capped there."
        )
    return scaled.clip(-_FURTHEST, _FURTHEST), anomaly


def _placed(
    sheet: Sheet, cells: Cells, column: Column, diagnostics: Diagnostics
) -> tuple[Integers, ColumnAnomaly]:
    places = np.array(indices_among(cells.texts, column.categories))
    unknown = (places < 0) & [text.lower() not in MISSING for text in cells.texts]
    if unknown.any():
        hint = nearest(cells.texts[unknown.argmax()], column.categories)
        diagnostics.notes.append(
            f"{sheet.source}: the column {column.name!r} has a category that the study lacks, and "
            f"counts as missing, in {cells.where(unknown)}.{hint}"
        )
    by_row = cells.each_row(places)
    return by_row, _sameness(by_row[by_row >= 0] + 1, len(by_row), column)


def _sameness(known: NDArray[Any], rows: int, column: Column) -> ColumnAnomaly:
    """A rare flag is 0 throughout at many sound sites, so the validation set gives the odds."""
    if not len(known) and rows >= _FEWEST_TO_JUDGE and column.missing**rows < _UNLIKELY:
        return ColumnAnomaly.MISSING
    if len(known) < _FEWEST_TO_JUDGE or np.ptp(known) or column.commonest ** len(known) > _UNLIKELY:
        return ColumnAnomaly.NONE
    return ColumnAnomaly.CONSTANT if known[0] else ColumnAnomaly.ZERO
