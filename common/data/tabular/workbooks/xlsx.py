"""Opening an xlsx workbook, whose rows are read as a stream."""

import re
import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any, Final
from xml.etree.ElementTree import Element

from openpyxl import load_workbook
from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.utils.cell import coordinate_to_tuple, get_column_letter, range_boundaries
from openpyxl.xml.constants import SHEET_MAIN_NS
from openpyxl.xml.functions import iterparse

from fedtally.common.data.tabular.file_errors import reading_as, unpacked_size_error
from fedtally.common.data.tabular.workbooks.worksheet import CellRange, Layout, Worksheet
from fedtally.common.limits import MAX_WORKBOOK_BYTES

_ROW, _COLUMN, _MERGED, _FORMULA, _VALUE = (
    f"{{{SHEET_MAIN_NS}}}{tag}" for tag in ("row", "col", "mergeCell", "f", "v")
)
_AGGREGATE: Final = r"\b(?:SUM|SUBTOTAL|AGGREGATE|AVERAGE|MEDIAN|COUNT|MIN|MAX|STDEV)[A-Z.]*\("


@contextmanager
def open_xlsx(path: Path) -> Iterator[list[Worksheet]]:
    """Yield the workbook's worksheets."""
    with reading_as(path, "an xlsx workbook"), warnings.catch_warnings(action="ignore"):
        with zipfile.ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MAX_WORKBOOK_BYTES:
                raise unpacked_size_error(path, MAX_WORKBOOK_BYTES)
        with closing(load_workbook(path, read_only=True, data_only=True)) as workbook:
            yield [_worksheet(sheet) for sheet in workbook.worksheets]


def _worksheet(sheet: Any) -> Worksheet:
    sheet.reset_dimensions()  # some programs state wrong ones
    is_hidden = sheet.sheet_state != "visible"
    return Worksheet(sheet.title, is_hidden, lambda: sheet.values, partial(_layout, sheet))


def _layout(sheet: Any) -> Layout:
    """Read the layout from the worksheet's XML, since openpyxl drops it when it streams."""
    layout = Layout()

    @cache
    def style(index: str) -> tuple[bool, str]:
        cell = ReadOnlyCell(sheet, 1, 1, None, style_id=int(index))
        try:
            return bool(cell.font.strike), cell.number_format
        except IndexError:  # some programs name styles that they don't write
            return False, "General"

    row = 0
    with sheet._get_source() as source:
        for _, element in iterparse(source):
            if element.tag == _ROW:
                row = int(float(element.get("r", row + 1)))
                _add_row(layout, row, element, style)
                element.clear()
            elif element.tag == _COLUMN and _is_hidden(element, "width"):
                layout.hidden_columns |= {
                    *range(int(element.get("min")) - 1, int(element.get("max")))
                }
            elif element.tag == _MERGED:
                bounds: Any = range_boundaries(element.get("ref"))
                left, top, right, bottom = bounds
                layout.merged.append(CellRange(top, bottom, left - 1, right - 1))
    return layout


def _is_hidden(element: Element, size: str) -> bool:
    return element.get("hidden") in ("1", "true") or float(element.get(size, 1)) == 0


def _add_row(
    layout: Layout, row: int, element: Element, style: Callable[[str], tuple[bool, str]]
) -> None:
    """Add a row's layout. `style` tells whether a style strikes out, and its number format."""
    if _is_hidden(element, "ht"):
        layout.hidden_rows.append(row)
    column = -1
    typed_cells = 0
    has_total = False
    for cell in element:
        reference = cell.get("r")
        column = coordinate_to_tuple(reference)[1] - 1 if reference else column + 1
        if not len(cell):
            continue
        formula = cell.findtext(_FORMULA)
        # A formula whose result is an empty text has another type.
        is_number = cell.get("t", "n") == "n"
        if formula is None:
            typed_cells += 1
        else:
            has_total |= _sums_up_its_column(formula, column)
            if is_number and not cell.findtext(_VALUE):
                layout.without_result.append((row, column))
        is_struck_out, number_format = style(cell.get("s", "0"))
        if is_struck_out:
            layout.struck_out[column].append(row)
        if is_number:
            layout.number_formats[column][number_format] = row
    # A record may have one cell filled with its column's mean. A total has a caption at most.
    if has_total and typed_cells <= 1:
        layout.totals_rows.append(row)


def _sums_up_its_column(formula: str, column: int) -> bool:
    """Tell whether a formula takes several rows of its own column, or is an Excel table's total."""
    own = rf"\$?{get_column_letter(column + 1)}\$?\d+"
    pattern = rf"{_AGGREGATE}(?:\d+,)*{own}:{own}|^SUBTOTAL\(\d+,\w*\[[^@#\[]"
    return re.search(pattern, formula, re.IGNORECASE) is not None
