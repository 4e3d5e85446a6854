"""Building a sheet from the rows of a text file or a workbook."""

from array import array
from collections.abc import Iterable, Sequence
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
from fedtally.common.util.memory import require_memory

_CELLS_PER_CHUNK: Final = 2**18
_ROWS_PER_MEMORY_CHECK: Final = 2**12
_BYTES_PER_INPUT: Final = 4
_BYTES_PER_OBJECT: Final = 12  # its place in an array, and its input


def sheet_of_rows(
    source: str,
    rows: Iterable[Row],
    expected: ExpectedColumns,
    max_cells: int,
    diagnostics: Diagnostics,
    *,
    delimiter: str | None,
    may_have_row_names: bool = False,
) -> Sheet:
    """Find the header among the rows, and return the rows below it as a sheet.

    In text, a row of the wrong length is reported, since its cells may be in the wrong columns. In
    a workbook, which has no `delimiter`, cells keep their columns and their types.
    """
    is_text = delimiter is not None
    numbered = ((n, row) for n, row in enumerate(rows, start=1) if _has_content(row))
    head = list(islice(numbered, FIRST_ROWS))
    if not head:
        raise no_examples_error(source)
    header, start = expected.locate([row for _, row in head])
    has_header = header is not expected.header
    title_length = start - 1 if has_header else start
    if title_rows := [number for number, _ in head[:title_length]]:
        diagnostics.notes.append(f"{source}: a title in {rows_in_words(title_rows)} is skipped.")
    if has_header and may_have_row_names and _has_row_names(header, [r for _, r in head[start:]]):
        header = ["", *header]
        diagnostics.notes.append(
            f"{source}: the header is one cell short, so the first cell of each row is taken for "
            "the row's name, as R writes it, and is not used."
        )

    width = len(header)
    row_numbers = array("q")
    short_rows = []
    long_rows = []
    cell_count = 0
    packed_bytes = 0
    cells: list[object] = []  # row after row
    chunks = []  # the earlier cells of a text table, packed into Arrow arrays
    for number, row in chain(head[start:], numbered):
        cell_count += max(width, len(row))
        if cell_count > max_cells:
            raise too_large_error(source, f"has more than {max_cells:,} cells")
        if is_text and len(row) > width and filled_cells(row[width:]):
            long_rows.append(number)  # its cells are in the wrong columns, and would all be faults
            continue
        if not is_text and len(row_numbers) % _ROWS_PER_MEMORY_CHECK == 0:
            require_memory(cell_count * _BYTES_PER_OBJECT)
        if len(row) < width:
            short_rows.append(number)
        row_numbers.append(number)
        cells += chain(row[:width], [None] * (width - len(row)))
        if is_text and len(cells) > _CELLS_PER_CHUNK:  # a Python string is ten times the size
            chunks.append(pyarrow.array(cells, pyarrow.large_string()))
            cells = []
            packed_bytes += chunks[-1].nbytes
            require_memory(packed_bytes + cell_count * _BYTES_PER_INPUT)  # joining copies them

    # With no header to go by, a row that is short may lack any of its cells.
    if not has_header and (long_rows or (short_rows and is_text)):
        raise InputError(
            f"{source}: it has no header, and not the {width} columns that data.header lists, in "
            f"{rows_in_words(sorted(short_rows + long_rows))}. Add a header row."
        )
    if long_rows:
        fault = (
            f"{source}: there are more cells than the {width} columns in "
            f"{rows_in_words(long_rows)}. Put quotes around a value that contains the separator."
        )
        if not row_numbers:
            raise InputError(f"{fault} If each row begins with its name, name that column too.")
        diagnostics.faults.append(fault)
    if short_rows and delimiter == " ":
        diagnostics.faults.append(
            f"{source}: it has spaces between its cells, and fewer than {width} cells in "
            f"{rows_in_words(short_rows)}. Write NA for a missing value, and put quotes around a "
            "column's name that has a space."
        )
    elif short_rows and is_text:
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


def _has_row_names(header: Row, rows: Sequence[Row]) -> bool:
    """Tell whether every row has one cell more than the header, and a first one of its own."""
    is_one_longer = all(len(row) == len(header) + 1 for row in rows)
    # A separator at the end of each line also makes one more, which is blank.
    has_last_cells = any(filled_cells(row[-1:]) for row in rows)
    return is_one_longer and has_last_cells and len({row[0] for row in rows}) == len(rows)


def _has_content(row: Row) -> bool:
    return any(cell is not None and str(cell).strip() for cell in row)
