"""Building a sheet from the rows of a text file or a workbook."""

from array import array
from collections.abc import Iterable
from itertools import chain, islice
from typing import Any, Final

import numpy as np
import pandas as pd
import pyarrow

from fedtally.common.data.diagnostics import Diagnostics, no_examples_error, rows_in_words
from fedtally.common.data.tabular.file_errors import too_large_error
from fedtally.common.data.tabular.header import FIRST_ROWS, ExpectedColumns, Row, filled_cells
from fedtally.common.data.tabular.sheet import Sheet, column_names
from fedtally.common.errors import InputError

_CELLS_PER_CHUNK: Final = 2**18


def sheet_of_rows(
    source: str,
    rows: Iterable[Row],
    expected: ExpectedColumns,
    max_cells: int,
    diagnostics: Diagnostics,
    *,
    is_text: bool,
) -> Sheet:
    """Find the header among the rows, and return the rows below it as a sheet.

    In text, a row of the wrong length is reported, since its cells may be in the wrong columns. In
    a workbook, cells keep their columns and their types.
    """
    numbered = ((n, row) for n, row in enumerate(rows, start=1) if _has_content(row))
    head = list(islice(numbered, FIRST_ROWS))
    if not head:
        raise no_examples_error(source)
    header, start = expected.locate([row for _, row in head])
    has_header = header is not expected.header
    title_length = start - 1 if has_header else start
    if title_rows := [number for number, _ in head[:title_length]]:
        diagnostics.notes.append(f"{source}: a title in {rows_in_words(title_rows)} is skipped.")

    width = len(header)
    row_numbers = array("q")
    short_rows = []
    long_rows = []
    cell_count = 0
    cells: list[object] = []  # row after row
    chunks = []  # the earlier cells of a text table, packed into Arrow arrays
    for number, row in chain(head[start:], numbered):
        cell_count += max(width, len(row))
        if cell_count > max_cells:
            raise too_large_error(source, f"has more than {max_cells:,} cells")
        if is_text and len(row) > width and filled_cells(row[width:]):
            long_rows.append(number)  # its cells are in the wrong columns, and would all be faults
            continue
        if len(row) < width:
            short_rows.append(number)
        row_numbers.append(number)
        cells += chain(row[:width], [None] * (width - len(row)))
        if is_text and len(cells) > _CELLS_PER_CHUNK:  # a Python string is ten times the size
            chunks.append(pyarrow.array(cells, pyarrow.large_string()))
            cells = []

    # With no header to go by, a row that is short may lack any of its cells.
    if not has_header and (long_rows or (short_rows and is_text)):
        raise InputError(
            f"{source}: it has no header, and not the {width} columns that data.header lists, in "
            f"{rows_in_words(sorted(short_rows + long_rows))}. Add a header row."
        )
    if long_rows:
        diagnostics.faults.append(
            f"{source}: there are more cells than the {width} columns in "
            f"{rows_in_words(long_rows)}. Put quotes around a value that contains the separator."
        )
    if short_rows and is_text:
        diagnostics.notes.append(
            f"{source}: cells that are absent from the end of {rows_in_words(short_rows)} count as "
            "missing."
        )
    if not row_numbers:
        raise no_examples_error(source)
    flat: Any
    if is_text:
        chunks.append(pyarrow.array(cells, pyarrow.large_string()))
        flat = pd.array(pyarrow.concat_arrays(chunks), "str")
    else:
        flat = np.fromiter(cells, object)
    return Sheet(
        source, column_names(header), np.array(row_numbers), lambda column: flat[column::width]
    )


def _has_content(row: Row) -> bool:
    return any(cell is not None and str(cell).strip() for cell in row)
