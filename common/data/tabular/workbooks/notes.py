"""The notes on a worksheet whose layout shows something other than what is read."""

from collections.abc import Iterator, Sequence
from typing import Final

import numpy as np
from openpyxl.utils.cell import get_column_letter

from fedtally.common.data.diagnostics import rows_in_words
from fedtally.common.data.tabular.sheet import Sheet
from fedtally.common.data.tabular.workbooks.number_formats import misleading
from fedtally.common.data.tabular.workbooks.worksheet import Layout
from fedtally.common.util.wording import counted, listing

_LAST_ROWS: Final = (2**16, 2**20)  # of xls and xlsx


def layout_notes(sheet: Sheet, layout: Layout, used: Sequence[int]) -> Iterator[str]:
    """Yield a note for each way in which the layout bears on the rows of the `used` columns."""
    if sheet.row_numbers[-1] in _LAST_ROWS:
        yield (
            f"it ends at row {sheet.row_numbers[-1]:,}, the last that a worksheet can have, so "
            "rows may have been cut off. Export it as CSV."
        )
    hidden = np.intersect1d(sheet.row_numbers, layout.hidden_rows).astype(int)
    if len(hidden):
        yield (
            f"{counted(len(hidden), 'hidden row')} {'is' if len(hidden) == 1 else 'are'} used like "
            f"any other, of {len(sheet.row_numbers):,} in all: {rows_in_words(hidden)}. To leave "
            "out what is hidden or filtered, copy the visible rows to a new workbook."
        )
    if names := [repr(sheet.names[column]) for column in used if column in layout.hidden_columns]:
        yield f"a hidden column is used like any other: {listing(names)}."
    rows = [row for column in used for row in layout.struck_out[column]]
    struck_out = np.intersect1d(sheet.row_numbers, rows).astype(int)
    if len(struck_out):
        yield (
            f"values that are struck out are used, in {rows_in_words(struck_out)}. Delete any that "
            "no longer hold."
        )
    yield from _merged_notes(sheet, layout, used)
    for column in used:
        last_rows = formats_in_data(sheet, layout, column)
        for code, shown in misleading(last_rows).items():
            yield (
                f"in the column {sheet.names[column]!r}, as in "
                f"{_reference(last_rows[code], column)}, the number format {code} shows {shown}. "
                "The value that the cell holds is read. Store the value that you mean."
            )


def formula_notes(layout: Layout) -> Iterator[str]:
    """Yield a note on formulas with no saved result. Scripts write those."""
    totals = set(layout.totals_rows)
    if cells := [(row, column) for row, column in layout.without_result if row not in totals]:
        yield (
            f"formulas with no saved result, as in {_reference(*cells[0])}, count as missing. "
            "Open the workbook in a spreadsheet program, and save it again."
        )


def formats_in_data(sheet: Sheet, layout: Layout, column: int) -> dict[str, int]:
    """Return the number formats of a column below its header, with the last row of each."""
    formats = layout.number_formats[column]
    return {code: row for code, row in formats.items() if row >= sheet.row_numbers[0]}


def _merged_notes(sheet: Sheet, layout: Layout, used: Sequence[int]) -> Iterator[str]:
    downward = []
    across = []
    for top, bottom, left, right in sorted(layout.merged):
        first, end = np.searchsorted(sheet.row_numbers, [top, bottom + 1])
        name = f"{_reference(top, left)}:{_reference(bottom, right)}"
        if end - first > 1 and left in used:
            downward.append(name)
        if end > first and any(left < column <= right for column in used):
            across.append(name)
    if downward:
        yield f"the value of merged cells counts for each of their rows: {listing(downward)}."
    if across:
        yield (
            "the value of merged cells counts for their first column, and is missing in the "
            f"others: {listing(across)}."
        )


def _reference(row: int, column: int) -> str:
    return f"{get_column_letter(column + 1)}{row}"
