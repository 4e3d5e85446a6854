"""Reading CSV and other delimited text into a sheet."""

import csv
import io
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Final

from fedtally.common.data.diagnostics import Diagnostics
from fedtally.common.data.tabular.compression import open_unpacked, refuse_misnamed_archive
from fedtally.common.data.tabular.header import FIRST_ROWS, ExpectedColumns, HeaderScore, Row
from fedtally.common.data.tabular.rows import sheet_of_rows
from fedtally.common.data.tabular.sheet import Sheet
from fedtally.common.data.tabular.site_file import SiteFile, site_file_hint
from fedtally.common.errors import InputError

# The first wins a tie. The comma is last, since it also splits decimals.
_DELIMITERS: Final = "\t;|,"
_MAX_LINE_LENGTH: Final = 2**26


def read_delimited(
    path: Path, site: SiteFile, expected: ExpectedColumns, max_cells: int, diagnostics: Diagnostics
) -> Sheet:
    """Read a text table, with the delimiter that makes its first rows most like the expected."""
    with closing(_lines(path, site.encoding)) as lines:
        head = list(islice(lines, FIRST_ROWS))
        delimiter = _choose_delimiter(path, head, expected)
        rows = _records(path, chain(head, lines), delimiter, strict=True)
        # A decimal comma also adds a cell. R puts its header in quotes, unless it is told not to.
        may_have_row_names = delimiter != "," or "".join(head[:1]).startswith('"')
        sheet = sheet_of_rows(
            str(path),
            rows,
            expected,
            max_cells,
            diagnostics,
            delimiter=delimiter,
            may_have_row_names=may_have_row_names,
        )
    return replace(sheet, likely_decimal="." if delimiter == "," else None)


def _choose_delimiter(path: Path, head: Sequence[str], expected: ExpectedColumns) -> str:
    """Return the delimiter. It is a space only if no other fits, since values hold spaces too."""

    def likeness(delimiter: str) -> HeaderScore:
        return expected.likeness(list(_records(path, head, delimiter, strict=False)))

    scores = {delimiter: likeness(delimiter) for delimiter in _DELIMITERS}
    best, by_best = max(scores.items(), key=lambda item: item[1])
    if by_best.names_matched:
        return best
    if expected.matches([line.strip().strip('"') for line in head]):  # it has one column
        return best
    by_spaces = likeness(" ")
    is_regular = 2 * by_spaces.rows_of_one_width >= sum(bool(line.strip()) for line in head)
    return (
        " " if is_regular and (by_spaces.names_matched or not by_best.rows_of_one_width) else best
    )


def _lines(path: Path, encoding: str) -> Generator[str]:
    """Yield a file's lines, and raise an `InputError` at bytes that aren't text."""
    count = 0
    try:
        with open_unpacked(path) as unpacked:
            file = io.TextIOWrapper(unpacked, encoding, newline="")
            # A small compressed file can hold one line that would fill memory.
            lines = iter(partial(file.readline, _MAX_LINE_LENGTH), "")
            for count, line in enumerate(lines, start=1):
                if "\0" in line:
                    raise UnicodeDecodeError(encoding, b"\0", 0, 1, "not text")
                if len(line) == _MAX_LINE_LENGTH:
                    raise InputError(
                        f"{path}: line {count:,} has no end. Check that it is a table."
                    )
                yield line.removeprefix("\ufeff") if count == 1 else line
    except UnicodeError as error:
        refuse_misnamed_archive(path)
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
