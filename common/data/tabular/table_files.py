"""CSV, TSV, xlsx and Parquet files, and DataFrames, as sheets."""

import csv
import warnings
import zipfile
from array import array
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any, Final

import numpy as np
import pandas as pd
import pyarrow

from fedtally.common.data.diagnostics import Diagnostics, no_examples, rows_in_words
from fedtally.common.data.listing import PARQUET_PARTS
from fedtally.common.data.tabular.header import FIRST_ROWS, ExpectedColumns, Row, filled
from fedtally.common.data.tabular.sheet import Sheet
from fedtally.common.data.tabular.site_file import SiteFile, site_file_hint
from fedtally.common.errors import InputError, suggest
from fedtally.common.limits import (
    MAX_TABLE_CELLS,
    MAX_UNPACKED_BYTES,
    MAX_WORKBOOK_BYTES,
    MAX_WORKBOOK_CELLS,
)
from fedtally.common.util.wording import listing

# The comma last, since it also splits decimals.
_DELIMITERS: Final = "\t;|,"
_CELLS_AT_A_TIME: Final = 2**18
_BLANK: Final = (None, "n")  # a formula whose result is "" has another type


def read_sheet(
    path: Path, site: SiteFile, wanted: ExpectedColumns, diagnostics: Diagnostics
) -> Sheet:
    match ".parquet" if path.is_dir() else path.suffix.lower():
        case ".parquet":
            sheet = _parquet(path)
        case ".xlsx":
            sheet = _workbook(path, site, wanted, diagnostics)
        case _:
            sheet = _delimited(path, site, wanted, diagnostics)
    return replace(sheet, decimal=site.decimal)


def sheet_of_frame(source: object, frame: pd.DataFrame, keep_empty_rows: bool = False) -> Sheet:
    kept = np.flatnonzero(keep_empty_rows | frame.notna().any(axis=1).to_numpy())
    if not len(kept):
        raise no_examples(source)
    names = _names(frame.columns)
    return Sheet(str(source), names, kept + 1, lambda place: frame.iloc[kept, place])


def _delimited(
    path: Path, site: SiteFile, wanted: ExpectedColumns, diagnostics: Diagnostics
) -> Sheet:
    with closing(_lines(path, site.encoding)) as lines:
        head = list(islice(lines, FIRST_ROWS))
        splits = {d: list(_records(path, head, d, strict=False)) for d in _DELIMITERS}
        delimiter = max(splits, key=lambda each: wanted.likeness(splits[each]))
        rows = _records(path, chain(head, lines), delimiter, strict=True)
        sheet = _sheet_of_rows(str(path), rows, wanted, True, diagnostics)
    return replace(sheet, likely_decimal="." if delimiter == "," else None)


def _lines(path: Path, encoding: str) -> Generator[str]:
    count = 0
    try:
        with path.open(encoding=encoding, newline="") as file:
            for count, line in enumerate(file, start=1):
                if "\0" in line:
                    raise UnicodeDecodeError(encoding, b"\0", 0, 1, "not text")
                yield line.removeprefix("\ufeff") if count == 1 else line
    except UnicodeError as error:
        before = error.object[: error.start] if isinstance(error, UnicodeDecodeError) else b""
        number = count + 1 + before.count(b"\n")
        raise InputError(
            f"{path}: near line {number:,} are bytes that aren't {encoding} text. Save it as "
            f"""UTF-8, or {site_file_hint('its encoding, such as encoding = "cp1252" or "utf-16"')}."""
        ) from error
    except OSError as error:
        raise InputError(f"{path}: can't read it: {error.strerror}.") from error


def _records(path: Path, lines: Iterable[str], delimiter: str, strict: bool) -> Iterator[Row]:
    # Strict, or a quote that is never closed would swallow the rows below it.
    reader, count = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict), 0
    try:
        for count, record in enumerate(reader, start=1):  # noqa: B007
            yield record
    except csv.Error as error:
        if strict:
            raise InputError(
                f"{path}: can't split row {count + 1:,} into cells ({error}). Check its quotes."
            ) from error


def _workbook(
    path: Path, site: SiteFile, wanted: ExpectedColumns, diagnostics: Diagnostics
) -> Sheet:
    from openpyxl import load_workbook

    with _reading(path, "an xlsx workbook"), warnings.catch_warnings(action="ignore"):
        with zipfile.ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MAX_WORKBOOK_BYTES:
                raise _too_large(path, f"unpacks to more than {MAX_WORKBOOK_BYTES // 2**30} GiB")
        with closing(load_workbook(path, read_only=True, data_only=True)) as workbook:
            pages = {page.title: page for page in workbook.worksheets}
            for page in pages.values():
                page.reset_dimensions()  # some programs state wrong ones
            heads = {title: list(islice(page.values, FIRST_ROWS)) for title, page in pages.items()}
            title = _choose_page(path, heads, site.sheet, wanted)
            source = f"{path}, sheet {title!r}" if len(pages) > 1 else str(path)
            if blank := _formulas_without_results(path, pages[title]):
                diagnostics.notes.append(
                    f"{source}: formulas with no saved result, as in {blank[0]}, count as missing. "
                    "Open the workbook in a spreadsheet program, and save it again."
                )
            return _sheet_of_rows(source, pages[title].values, wanted, False, diagnostics)


def _formulas_without_results(path: Path, page: Any) -> list[str]:
    """Among the first rows. A script that writes a formula doesn't work it out."""
    from openpyxl import load_workbook
    from openpyxl.cell.read_only import ReadOnlyCell

    def first_cells(of: Any) -> Iterator[Any]:
        of.reset_dimensions()
        return (c for row in islice(of.rows, FIRST_ROWS) for c in row if type(c) is ReadOnlyCell)

    if not (blank := {c.coordinate for c in first_cells(page) if (c.value, c.data_type) == _BLANK}):
        return []
    with closing(load_workbook(path, read_only=True)) as workbook:
        cells = first_cells(workbook[page.title])
        return [c.coordinate for c in cells if c.data_type == "f" and c.coordinate in blank]


def _choose_page(
    path: Path, heads: Mapping[str, Sequence[Row]], named: str | None, wanted: ExpectedColumns
) -> str:
    if named is not None:
        if named not in heads:
            raise InputError(f"{path}: it has no sheet {named!r}.{suggest(named, heads)}")
        return named
    scores = {
        title: (wanted.likeness(rows)[0], any(map(filled, rows))) for title, rows in heads.items()
    }
    best = max(scores.values())
    titles = [title for title, score in scores.items() if score == best]
    if len(titles) > 1 and best[1]:
        raise InputError(
            f"{path}: the sheets {listing(list(map(repr, titles)))} could each be the data. Keep "
            f"""one, or {site_file_hint('sheet = "NAME"')}."""
        )
    return titles[0]


def _parquet(path: Path) -> Sheet:
    """A file, or a folder of parts."""
    from pyarrow import parquet

    parts = sorted(path.glob(PARQUET_PARTS)) if path.is_dir() else [path]
    with _reading(path, "Parquet"):
        abouts = list(map(parquet.read_metadata, parts))
        groups = (about.row_group(n) for about in abouts for n in range(about.num_row_groups))
        if sum(group.total_byte_size for group in groups) > MAX_UNPACKED_BYTES:
            raise _too_large(path, f"unpacks to more than {MAX_UNPACKED_BYTES // 2**30} GiB")
        if sum(about.num_rows * about.num_columns for about in abouts) > MAX_TABLE_CELLS:
            raise _too_large(path, f"has more than {MAX_TABLE_CELLS:,} cells")
        table = pyarrow.concat_tables([parquet.ParquetFile(part).read() for part in parts])
        # pandas stores its row labels as a column, which would make an empty row look filled.
        labels = [name for name in table.column_names if name.startswith("__index_level_")]
        return sheet_of_frame(path, table.drop_columns(labels).to_pandas(ignore_metadata=True))


def _sheet_of_rows(
    source: str,
    rows: Iterable[Row],
    wanted: ExpectedColumns,
    is_text: bool,
    diagnostics: Diagnostics,
) -> Sheet:
    """In a workbook, cells keep their types and can't slip into the wrong column."""
    numbered = ((n, row) for n, row in enumerate(rows, start=1) if _has_content(row))
    if not (head := list(islice(numbered, FIRST_ROWS))):
        raise no_examples(source)
    header, start = wanted.locate([row for _, row in head])
    if above := [n for n, _ in head[: start - (header is not wanted.header)]]:
        diagnostics.notes.append(f"{source}: a title in {rows_in_words(above)} is skipped.")

    width, most = len(header), MAX_TABLE_CELLS if is_text else MAX_WORKBOOK_CELLS
    numbers, short, long, count = array("q"), [], [], 0
    cells: list[object] = []
    packed = []
    for number, row in chain(head[start:], numbered):
        if (count := count + max(width, len(row))) > most:
            raise _too_large(source, f"has more than {most:,} cells")
        if is_text and len(row) > width and filled(row[width:]):
            long.append(number)  # its cells are in the wrong columns, and would all be faults
            continue
        if len(row) < width:
            short.append(number)
        numbers.append(number)
        cells += chain(row[:width], [None] * (width - len(row)))
        if is_text and len(cells) > _CELLS_AT_A_TIME:  # a Python string is ten times the size
            packed.append(pyarrow.array(cells, pyarrow.large_string()))
            cells = []

    # With no header to go by, a row that is short may lack any of its cells.
    if header is wanted.header and (long or (short and is_text)):
        raise InputError(
            f"{source}: it has no header, and not the {width} columns that data.header lists, in "
            f"{rows_in_words(sorted(short + long))}. Add a header row."
        )
    if long:
        diagnostics.faults.append(
            f"{source}: there are more cells than the {width} columns in {rows_in_words(long)}. "
            "Put quotes around a value that contains the separator."
        )
    if short and is_text:
        diagnostics.notes.append(
            f"{source}: cells that are absent from the end of {rows_in_words(short)} count as "
            "missing."
        )
    if not numbers:
        raise no_examples(source)
    flat: Any
    if is_text:
        packed.append(pyarrow.array(cells, pyarrow.large_string()))
        flat = pd.array(pyarrow.concat_arrays(packed), "str")
    else:
        flat = np.fromiter(cells, object)
    return Sheet(source, _names(header), np.array(numbers), lambda place: flat[place::width])


def _names(header: Iterable[object]) -> list[str]:
    """On one line: a spreadsheet's headings are often wrapped by hand."""
    return ["" if cell is None else " ".join(str(cell).split()) for cell in header]


def _has_content(row: Row) -> bool:
    return any(cell is not None and str(cell).strip() for cell in row)


@contextmanager
def _reading(path: Path, kind: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # a damaged or encrypted file fails in many ways
        reason = str(error) or type(error).__name__
        raise InputError(f"{path}: can't read it as {kind} ({reason}). Export it again.") from error


def _too_large(source: object, how: str) -> InputError:
    return InputError(f"{source}: it {how}. Export fewer rows or columns; CSV holds the most.")
