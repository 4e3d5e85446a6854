"""Reading an xlsx workbook into a sheet."""

import warnings
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any, Final

from fedtally.common.data.diagnostics import Diagnostics
from fedtally.common.data.tabular.file_errors import reading_as, too_large_error
from fedtally.common.data.tabular.header import FIRST_ROWS, ExpectedColumns, Row, filled_cells
from fedtally.common.data.tabular.rows import sheet_of_rows
from fedtally.common.data.tabular.sheet import Sheet
from fedtally.common.data.tabular.site_file import SiteFile, site_file_hint
from fedtally.common.errors import InputError, suggest
from fedtally.common.limits import (
    MAX_WORKBOOK_BYTES,
)
from fedtally.common.util.wording import listing

# The value and type of a cell with no saved result. A formula whose result is "" has another type.
_BLANK: Final = (None, "n")


def read_workbook(
    path: Path, site: SiteFile, expected: ExpectedColumns, max_cells: int, diagnostics: Diagnostics
) -> Sheet:
    """Read the worksheet that holds the data, with each formula's saved result."""
    from openpyxl import load_workbook

    with reading_as(path, "an xlsx workbook"), warnings.catch_warnings(action="ignore"):
        with zipfile.ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MAX_WORKBOOK_BYTES:
                raise too_large_error(
                    path, f"unpacks to more than {MAX_WORKBOOK_BYTES // 2**30} GiB"
                )
        with closing(load_workbook(path, read_only=True, data_only=True)) as workbook:
            worksheets = {worksheet.title: worksheet for worksheet in workbook.worksheets}
            for worksheet in worksheets.values():
                worksheet.reset_dimensions()  # some programs state wrong ones
            heads = {
                title: list(islice(worksheet.values, FIRST_ROWS))
                for title, worksheet in worksheets.items()
            }
            title = _choose_worksheet(path, heads, site.sheet, expected)
            source = f"{path}, sheet {title!r}" if len(worksheets) > 1 else str(path)
            if blank := _formulas_without_results(path, worksheets[title]):
                diagnostics.notes.append(
                    f"{source}: formulas with no saved result, as in {blank[0]}, count as missing. "
                    "Open the workbook in a spreadsheet program, and save it again."
                )
            rows = worksheets[title].values
            return sheet_of_rows(source, rows, expected, max_cells, diagnostics, is_text=False)


def _formulas_without_results(path: Path, worksheet: Any) -> list[str]:
    """Return the coordinates of the formulas in the first rows that have no saved result.

    A script that writes a formula doesn't work it out.
    """
    from openpyxl import load_workbook

    saved = _first_cells(worksheet)
    blank = {cell.coordinate for cell in saved if (cell.value, cell.data_type) == _BLANK}
    if not blank:
        return []
    with closing(load_workbook(path, read_only=True)) as with_formulas:
        cells = _first_cells(with_formulas[worksheet.title])
        formulas = [cell.coordinate for cell in cells if cell.data_type == "f"]
    return [coordinate for coordinate in formulas if coordinate in blank]


def _first_cells(worksheet: Any) -> Iterator[Any]:
    """Yield the cells that the file stores in a worksheet's first rows."""
    from openpyxl.cell.read_only import ReadOnlyCell

    worksheet.reset_dimensions()
    for row in islice(worksheet.rows, FIRST_ROWS):
        yield from (cell for cell in row if type(cell) is ReadOnlyCell)


def _choose_worksheet(
    path: Path, heads: Mapping[str, Sequence[Row]], named: str | None, expected: ExpectedColumns
) -> str:
    """Return the title that site.toml names, or of the worksheet most like the expected table.

    `heads` has the first rows of each worksheet.
    """
    if named is not None:
        if named not in heads:
            raise InputError(f"{path}: it has no sheet {named!r}.{suggest(named, heads)}")
        return named
    has_content = {title: any(map(filled_cells, rows)) for title, rows in heads.items()}
    scores = {
        title: (expected.likeness(rows).names_matched, has_content[title])
        for title, rows in heads.items()
    }
    best = max(scores.values())
    titles = [title for title, score in scores.items() if score == best]
    if len(titles) > 1 and has_content[titles[0]]:
        raise InputError(
            f"{path}: the sheets {listing(list(map(repr, titles)))} could each be the data. Keep "
            f"""one, or {site_file_hint('sheet = "NAME"')}."""
        )
    return titles[0]
