"""Turning a site's cells into the model's inputs, by the columns that the study fixed."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from fedtally.common.data.diagnostics import Diagnostics
from fedtally.common.data.examples import ColumnAnomaly
from fedtally.common.data.labels import indices_among, nearest
from fedtally.common.data.spec import Column
from fedtally.common.data.tabular.anomalies import (
    MIN_VALUES_TO_JUDGE,
    Remark,
    remarks_on_categories,
    remarks_on_numbers,
)
from fedtally.common.data.tabular.categories import is_missing_category, plain_meanings
from fedtally.common.data.tabular.numbers import Numbers, read_numbers
from fedtally.common.data.tabular.sheet import Cells, Sheet
from fedtally.common.data.tabular.site_file import missing_code_hint, site_file_hint
from fedtally.common.util.arrays import Floats, Integers
from fedtally.common.util.wording import listing


def encode(
    sheet: Sheet, columns: Sequence[Column], labelled: bool, diagnostics: Diagnostics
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
    used = {in_sheet: columns[index] for in_sheet, index in study_index.items()}
    numeric = [in_sheet for in_sheet, column in used.items() if not column.categories]
    for in_sheet, _, numbers in read_numbers(sheet, numeric, used):
        index = study_index[in_sheet]
        column = columns[index]
        compact[:, index], anomalies[index] = _standardise(sheet, numbers, column, diagnostics)
    for in_sheet, index in study_index.items():
        column = columns[index]
        if column.categories:
            cells = sheet.cells(in_sheet)
            encoded = _categorise(sheet, cells, column, labelled, diagnostics)
            compact[:, index], anomalies[index] = encoded

    # These three have an entry for each of the model's inputs.
    column_of_input = np.repeat(np.arange(len(columns)), [column.width for column in columns])
    is_category = np.array([bool(column.categories) for column in columns])[column_of_input]
    category_of_input = np.concatenate([np.arange(column.width) for column in columns])

    def batch(rows: Integers) -> Floats:
        values = compact[rows].take(column_of_input, axis=1)
        return np.ascontiguousarray(np.where(is_category, values == category_of_input, values))

    return batch, tuple(anomalies)


def _standardise(
    sheet: Sheet, numbers: Numbers, column: Column, diagnostics: Diagnostics
) -> tuple[Floats, ColumnAnomaly]:
    """Return each row's number filled, standardised and capped, and the column's anomaly."""
    values = numbers.values
    fix = "Write a plain number"
    if numbers.first_text:
        fix += f". {missing_code_hint(numbers.first_text, column.name)}"
    faults = list(numbers.faults(fix))
    diagnostics.faults += faults
    diagnostics.notes += numbers.notes()
    remarks = () if faults else remarks_on_numbers(values, column, sheet.row_numbers)
    scaled = (np.where(np.isnan(values), column.fill, values) - column.mean) / column.deviation
    return scaled.clip(-column.cap, column.cap), _noted(sheet, remarks, diagnostics)


def _categorise(
    sheet: Sheet, cells: Cells, column: Column, labelled: bool, diagnostics: Diagnostics
) -> tuple[Integers, ColumnAnomaly]:
    """Return each row's category index, or -1 if it has none, and the column's anomaly."""
    indices = np.array(indices_among(cells.texts, column.categories))
    is_missing = is_missing_category(sheet, cells, is_known=indices >= 0)
    filled = [text for text, missing in zip(cells.texts, is_missing, strict=True) if not missing]
    if (indices[~is_missing] < 0).any() and (meanings := plain_meanings(filled, column.categories)):
        read_as = [meanings.get(text, text) for text in cells.texts]
        indices = np.array(indices_among(read_as, column.categories))
        pairs = listing([f"{value!r} as {name!r}" for value, name in sorted(meanings.items())])
        diagnostics.notes.append(
            f"{sheet.source}: the column {column.name!r} is read with {pairs}."
        )
    indices[is_missing] = -1
    by_row = cells.per_row(indices)

    is_unknown = (indices < 0) & ~is_missing
    unknown_rows = int(cells.per_row(is_unknown).sum())
    hint = nearest(cells.texts[is_unknown.argmax()], column.categories) if unknown_rows else ""
    # Rows that come only to be predicted may well be all from one new place.
    if labelled and unknown_rows >= MIN_VALUES_TO_JUDGE and (by_row < 0).all():
        diagnostics.faults.append(
            f"{sheet.source}: the column {column.name!r} has no value that the study knows. It has "
            f"{listing([repr(text[:40]) for text in filled])}, and the study has "
            f"{listing([*map(repr, column.categories)])}.{hint} Write the study's, or "
            f"{site_file_hint('what each value means, under [values]')}. `fedtally check` drafts "
            "that."
        )
        return by_row, ColumnAnomaly.MOSTLY_UNKNOWN
    where = f"{cells.rows_with(is_unknown)}.{hint}"
    remarks = remarks_on_categories(by_row, unknown_rows, column, where)
    return by_row, _noted(sheet, remarks, diagnostics)


def _noted(sheet: Sheet, remarks: Iterable[Remark], diagnostics: Diagnostics) -> ColumnAnomaly:
    """Add a note for each of a column's remarks, and return the first anomaly among them."""
    anomaly = ColumnAnomaly.NONE
    for remark in remarks:
        diagnostics.notes.append(f"{sheet.source}: the {remark.words}")
        anomaly = anomaly or remark.anomaly
    return anomaly
