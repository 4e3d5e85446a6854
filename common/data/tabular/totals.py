"""Leaving out the rows that sum a table up, which would otherwise be taken for records."""

import re
from collections.abc import Sequence
from typing import Final

import numpy as np

from fedtally.common.data.diagnostics import Diagnostics, no_examples_error, rows_in_words
from fedtally.common.data.tabular.numbers import numbers_in
from fedtally.common.data.tabular.sheet import Sheet

_CAPTION: Final = re.compile(
    r"(grand |overall )?(totals?|totale|totaal|sum|summe|somme|suma|gesamt|average|avg|mean)[:.]?",
    re.IGNORECASE,
)
_LAST_ROWS: Final = 3


def without_totals(sheet: Sheet, totals: Sequence[int], diagnostics: Diagnostics) -> Sheet:
    """Return the sheet without the rows that have these numbers, and say so."""
    is_total = np.isin(sheet.row_numbers, totals)
    if not is_total.any():
        return sheet
    if is_total.all():
        raise no_examples_error(sheet.source)
    diagnostics.notes.append(
        f"{sheet.source}: totals of other rows are left out, in "
        f"{rows_in_words(sheet.row_numbers[is_total])}."
    )
    return sheet.take(np.flatnonzero(~is_total))


def captioned_totals(sheet: Sheet) -> list[int]:
    """Return the numbers of those last rows that say Total, or the like, and mostly do add up.

    Total and Average are also categories, so a caption must be the only one in its column.
    """
    count = len(sheet.row_numbers)
    last = np.arange(max(2, count - _LAST_ROWS), count)
    tail = sheet.take(last)
    captioned = set()
    for column in range(len(sheet.names)):
        for index, cell in zip(last.tolist(), tail.values_of(column), strict=True):
            if isinstance(cell, str) and _CAPTION.fullmatch(cell.strip()):
                codes = sheet.cells(column).codes
                if np.count_nonzero(codes == codes[index]) == 1:
                    captioned.add(index)
    if not captioned:
        return []
    agrees: dict[int, list[bool]] = {index: [] for index in sorted(captioned)}
    for column in range(len(sheet.names)):
        values = numbers_in(sheet, sheet.cells(column)).values
        above = values[: min(captioned)]
        above = above[~np.isnan(above)]
        for index in captioned:
            if len(above) > 1 and not np.isnan(values[index]):
                summaries = [above.sum(), above.mean(), len(above)]
                agrees[index].append(bool(np.isclose(values[index], summaries, rtol=0.005).any()))
    totals = (index for index, by_column in agrees.items() if 2 * sum(by_column) > len(by_column))
    return [int(sheet.row_numbers[index]) for index in totals]
