"""Reading the worksheet that holds the data into a sheet, as its author sees it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from fedtally.common.data.diagnostics import Diagnostics
from fedtally.common.data.tabular.header import FIRST_ROWS, ExpectedColumns, Row, filled_cells
from fedtally.common.data.tabular.rows import sheet_of_rows
from fedtally.common.data.tabular.sheet import Sheet
from fedtally.common.data.tabular.site_file import SiteFile, site_file_hint
from fedtally.common.data.tabular.totals import without_totals
from fedtally.common.data.tabular.workbooks.notes import (
    formats_in_data,
    formula_notes,
    layout_notes,
)
from fedtally.common.data.tabular.workbooks.number_formats import is_percentage
from fedtally.common.data.tabular.workbooks.worksheet import CellRange, Worksheet
from fedtally.common.data.tabular.workbooks.xls import open_xls
from fedtally.common.data.tabular.workbooks.xlsx import open_xlsx
from fedtally.common.errors import InputError, suggest
from fedtally.common.util.wording import listing


def read_workbook(
    path: Path, site: SiteFile, expected: ExpectedColumns, max_cells: int, diagnostics: Diagnostics
) -> Sheet:
    """Read the worksheet that holds the data, and note where its layout shows something else."""
    open_workbook = open_xls if path.suffix.lower() == ".xls" else open_xlsx
    with open_workbook(path) as worksheets:
        worksheet = _choose_worksheet(path, worksheets, site.sheet, expected, diagnostics)
        source = f"{path}, sheet {worksheet.title!r}" if len(worksheets) > 1 else str(path)
        layout = worksheet.layout()
        # Now, since they may leave no rows to read.
        diagnostics.notes += (f"{source}: {note}" for note in formula_notes(layout))
        rows = _unmerged(worksheet.rows(), layout.merged)
        sheet = sheet_of_rows(source, rows, expected, max_cells, diagnostics, delimiter=None)
    sheet = without_totals(sheet, layout.totals_rows, diagnostics)
    used = [column for column, name in enumerate(sheet.names) if name and expected.uses(name)]
    diagnostics.notes += (f"{source}: {note}" for note in layout_notes(sheet, layout, used))
    percentages = (
        c for c in used if set(map(is_percentage, formats_in_data(sheet, layout, c))) == {True}
    )
    return replace(sheet, percent_columns=frozenset(percentages))


def _choose_worksheet(
    path: Path,
    worksheets: Sequence[Worksheet],
    named: str | None,
    expected: ExpectedColumns,
    diagnostics: Diagnostics,
) -> Worksheet:
    """Return the worksheet that site.toml names, or else the one most like the expected table."""
    by_title = {worksheet.title: worksheet for worksheet in worksheets}
    if named is not None:
        if named not in by_title:
            raise InputError(f"{path}: it has no sheet {named!r}.{suggest(named, by_title)}")
        return by_title[named]
    heads = {each.title: list(islice(each.rows(), FIRST_ROWS)) for each in worksheets}
    matches = {title: expected.likeness(rows).names_matched for title, rows in heads.items()}
    has_content = {title: any(map(filled_cells, rows)) for title, rows in heads.items()}
    scores = {t: (matches[t], has_content[t], not each.is_hidden) for t, each in by_title.items()}
    best = max(scores, key=lambda title: scores[title])
    hint = site_file_hint('sheet = "NAME"')
    ties = [repr(title) for title in scores if scores[title] == scores[best]]
    if len(ties) > 1 and has_content[best]:
        raise InputError(
            f"{path}: the sheets {listing(ties)} could each be the data. Keep one, or {hint}."
        )
    rivals = [
        repr(title) for title in scores if title != best and 2 * matches[title] > matches[best]
    ]
    if rivals or by_title[best].is_hidden:
        hidden = "hidden " if by_title[best].is_hidden else ""
        others = f", although its columns are also in {listing(rivals)}" if rivals else ""
        diagnostics.notes.append(
            f"{path}: only the {hidden}sheet {best!r} is read{others}. To read another, {hint}."
        )
    return by_title[best]


def _unmerged(rows: Iterable[Row], merged: Sequence[CellRange]) -> Iterator[Row]:
    """Yield the rows, with the value of merged cells all the way down their first column.

    A row that is empty without it stays empty, or a record that spans two rows would count twice.
    """
    starting = defaultdict(list)
    for block in merged:
        starting[block.top].append(block)
    values: dict[CellRange, Any] = {}  # of the blocks that reach this row
    for number, row in enumerate(rows, start=1):
        values = {block: value for block, value in values.items() if number <= block.bottom}
        for block in starting.get(number, ()):
            values[block] = row[block.left] if block.left < len(row) else None
        if not values:
            yield row
            continue
        cells = [*row, *[None] * (max(block.left for block in values) + 1 - len(row))]
        has_content = bool(filled_cells(row))
        for block, value in values.items():
            # Covered cells may still hold values, which nobody sees.
            cells[block.left : block.right + 1] = [None] * len(cells[block.left : block.right + 1])
            cells[block.left] = value if has_content else None
        yield cells
