"""Reading CSV and other delimited text into a sheet."""

import csv
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Final

from fedtally.common.data.diagnostics import Diagnostics
from fedtally.common.data.tabular.header import FIRST_ROWS, ExpectedColumns, Row
from fedtally.common.data.tabular.rows import sheet_of_rows
from fedtally.common.data.tabular.sheet import Sheet
from fedtally.common.data.tabular.site_file import SiteFile, site_file_hint
from fedtally.common.errors import InputError

# The first wins a tie. The comma is last, since it also splits decimals.
_DELIMITERS: Final = "\t;|,"


def read_delimited(
    path: Path, site: SiteFile, expected: ExpectedColumns, max_cells: int, diagnostics: Diagnostics
) -> Sheet:
    """Read a text table, with the delimiter that makes its first rows most like the expected."""
    with closing(_lines(path, site.encoding)) as lines:
        head = list(islice(lines, FIRST_ROWS))
        splits = {d: list(_records(path, head, d, strict=False)) for d in _DELIMITERS}
        delimiter = max(splits, key=lambda each: expected.likeness(splits[each]))
        rows = _records(path, chain(head, lines), delimiter, strict=True)
        sheet = sheet_of_rows(str(path), rows, expected, max_cells, diagnostics, is_text=True)
    return replace(sheet, likely_decimal="." if delimiter == "," else None)


def _lines(path: Path, encoding: str) -> Generator[str]:
    """Yield a file's lines, and raise an `InputError` at bytes that aren't text."""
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
        hint = site_file_hint('its encoding, such as encoding = "cp1252" or "utf-16"')
        raise InputError(
            f"{path}: near line {number:,} are bytes that aren't {encoding} text. Save it as "
            f"UTF-8, or {hint}."
        ) from error
    except OSError as error:
        raise InputError(f"{path}: can't read it: {error.strerror}.") from error


def _records(path: Path, lines: Iterable[str], delimiter: str, strict: bool) -> Iterator[Row]:
    """Yield the rows of cells. Bad quotes are an error if `strict`, and otherwise end the rows."""
    # Strict, or a quote that is never closed would swallow the rows below it.
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    count = 0
    try:
        for record in reader:
            count += 1
            yield record
    except csv.Error as error:
        if strict:
            raise InputError(
                f"{path}: can't split row {count + 1:,} into cells ({error}). Check its quotes."
            ) from error
