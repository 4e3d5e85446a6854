"""Opening a workbook in the format of Excel 97 to 2003."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import xlrd

from fedtally.common.data.tabular.file_errors import reading_as, unpacked_size_error
from fedtally.common.data.tabular.header import Row
from fedtally.common.data.tabular.workbooks.worksheet import CellRange, Layout, Worksheet
from fedtally.common.errors import InputError
from fedtally.common.limits import MAX_WORKBOOK_BYTES


@contextmanager
def open_xls(path: Path) -> Iterator[list[Worksheet]]:
    """Yield the workbook's worksheets."""
    with reading_as(path, "an xls workbook"):
        if path.stat().st_size > MAX_WORKBOOK_BYTES:
            raise unpacked_size_error(path, MAX_WORKBOOK_BYTES)
        try:
            book = xlrd.open_workbook(
                path, logfile=io.StringIO(), formatting_info=True, ragged_rows=True
            )
        except xlrd.XLRDError as error:
            raise InputError(
                f"{path}: can't read it as an xls workbook ({error}). Many programs give that name "
                "to text or a web page. Open it in a spreadsheet program, and save it as xlsx."
            ) from error
        with book:
            yield [
                Worksheet(
                    sheet.name,
                    bool(sheet.visibility),
                    partial(_rows, sheet),
                    partial(_layout, sheet),
                )
                for sheet in book.sheets()
            ]


def _rows(sheet: Any) -> Iterator[Row]:
    for row in sheet.get_rows():
        yield [_value(cell, sheet.book.datemode) for cell in row]


def _value(cell: Any, date_mode: int) -> object:
    """Return a cell's value with the type that it would have in an xlsx workbook."""
    match cell.ctype:
        case xlrd.XL_CELL_NUMBER:
            return int(cell.value) if cell.value.is_integer() else cell.value
        case xlrd.XL_CELL_TEXT:
            return cell.value
        case xlrd.XL_CELL_BOOLEAN:
            return bool(cell.value)
        case xlrd.XL_CELL_DATE:
            return xlrd.xldate_as_datetime(cell.value, date_mode)
        case xlrd.XL_CELL_ERROR:
            return xlrd.error_text_from_code[cell.value]
    return None


def _layout(sheet: Any) -> Layout:
    book = sheet.book
    layout = Layout(
        hidden_rows=[index + 1 for index, row in sheet.rowinfo_map.items() if row.hidden],
        hidden_columns={index for index, column in sheet.colinfo_map.items() if column.hidden},
        merged=[
            CellRange(top + 1, bottom, left, right - 1)
            for top, bottom, left, right in sheet.merged_cells
        ],
    )
    for number, row in enumerate(sheet.get_rows(), start=1):
        for column, cell in enumerate(row):
            if cell.ctype in (xlrd.XL_CELL_EMPTY, xlrd.XL_CELL_BLANK):
                continue
            style = book.xf_list[cell.xf_index]
            if book.font_list[style.font_index].struck_out:
                layout.struck_out[column].append(number)
            if cell.ctype in (xlrd.XL_CELL_NUMBER, xlrd.XL_CELL_DATE):
                code = book.format_map[style.format_key].format_str or "General"
                layout.number_formats[column][code] = number
    return layout
