"""Reading a table's numbers, with a decimal point or a decimal comma."""

import math
import re
from collections.abc import Iterable, Iterator
from decimal import Decimal
from numbers import Real
from typing import Final

import numpy as np

from fedtally.common.data.labels import FULL_WIDTH
from fedtally.common.data.tabular.sheet import Cells, Sheet
from fedtally.common.data.tabular.site_file import site_file_hint
from fedtally.common.util.arrays import Floats

MISSING_WORDS: Final = frozenset({"", "?", "na", "n/a", "#n/a", "<na>", "nan", "null"})
# Missing in a column of numbers. The extra ones may also name a category.
BLANK_WORDS: Final = MISSING_WORDS | {"none", "-", "\N{EN DASH}", "\N{EM DASH}", "."}
NUMBER_OR_BLANK: Final = "Write a plain number, or leave the cell blank"
_BOOLEANS: Final = {"false": 0, "true": 1}
_MARKS: Final = ".,"
_THOUSANDS_SEPARATORS: Final = " '\u2019\u00a0\u202f\u2009"
_LARGEST: Final = 1e100


class Numbers:
    """One column read as numbers, both with a decimal point and with a decimal comma."""

    def __init__(self, cells: Cells, named_mark: str | None) -> None:
        self._cells = cells
        # (2, distinct cells): each cell's value with each of _MARKS, or NaN if it has none.
        self._readings = np.array([_readings(value) for value in cells.distinct]).T
        if named_mark:
            self._readings[:] = self._readings[_MARKS.index(named_mark)]
        self._readings[np.abs(self._readings) > _LARGEST] = np.nan
        is_read = ~np.isnan(self._readings)
        self._is_number = is_read.any(axis=0)
        self._is_text = np.zeros_like(self._is_number)
        for code in np.flatnonzero(~self._is_number):
            word = cells.texts[code].lower()
            self._readings[:, code] = _BOOLEANS.get(word, np.nan)
            self._is_text[code] = word not in BLANK_WORDS and word not in _BOOLEANS
        is_read_by_both = is_read.all(axis=0)
        with_point, with_comma = self._readings
        self._is_ambiguous = is_read_by_both & (with_point != with_comma)
        self.marks = {
            mark
            for mark, is_read_by_mark in zip(_MARKS, is_read, strict=True)
            if (is_read_by_mark & ~is_read_by_both).any()
        }
        """The decimal marks that the column shows, in cells that only one mark can read."""

    def resolve(self, marks: set[str], likely: str | None) -> None:
        """Read the ambiguous cells, such as 1,234, if exactly one decimal mark is in use.

        With no `marks` to go by, the `likely` one counts if every ambiguous cell contains it.
        """
        written = [self._cells.texts[code] for code in np.flatnonzero(self._is_ambiguous)]
        if not marks and likely and all(likely in text for text in written):
            marks = {likely}
        if len(marks) == 1:
            chosen = self._readings[_MARKS.index(min(marks))]
            self._readings[:, self._is_ambiguous] = chosen[self._is_ambiguous]
            self._is_ambiguous[:] = False

    @property
    def values(self) -> Floats:
        """Each row's number, or NaN where its cell is missing or at fault."""
        either = np.fmax(*self._readings)
        values: Floats = self._cells.per_row(np.where(self._is_ambiguous, np.nan, either))
        return values

    @property
    def is_mostly_numbers(self) -> bool:
        """Whether more rows hold numbers than text, or none holds text."""
        numbers = self._cells.per_row(self._is_number)
        texts = self._cells.per_row(self._is_text)
        return bool(numbers.sum() > texts.sum() or not texts.any())

    @property
    def is_ambiguous(self) -> bool:
        """Whether any cell could still be read two ways."""
        return bool(self._is_ambiguous.any())

    def faults(self, source: str, fix_for_text: str = NUMBER_OR_BLANK) -> Iterator[str]:
        """Yield a fault for the cells with text, and one for those that are ambiguous."""
        column = f"the column {self._cells.name!r}"
        if self._is_text.any():
            yield (
                f"{source}: {column} takes numbers, and has text in "
                f"{self._cells.rows_with(self._is_text)}. {fix_for_text}."
            )
        if self.is_ambiguous:
            yield (
                f"{source}: a number in {column} could be read two ways, as a decimal or as "
                f"thousands, in {self._cells.rows_with(self._is_ambiguous)}. To say which, "
                f"""{site_file_hint('decimal = "," or decimal = "."')}."""
            )


def read_numbers(sheet: Sheet, columns: Iterable[int]) -> Iterator[tuple[int, Cells, Numbers]]:
    """Yield the index, cells and numbers of each of the columns.

    A cell such as 1,234 follows the mark that its column shows, or else the other columns. A column
    that needs the others therefore comes after them, and the rest needn't stay in memory.
    """
    table_marks: set[str] = set()
    waiting = []
    for column in columns:
        cells = sheet.cells(column)
        numbers = Numbers(cells, sheet.decimal)
        if numbers.is_mostly_numbers:
            table_marks |= numbers.marks
        if numbers.is_ambiguous and not numbers.marks:
            waiting.append((column, cells, numbers))
        else:
            numbers.resolve(numbers.marks, None)
            yield column, cells, numbers
    for column, cells, numbers in waiting:
        numbers.resolve(table_marks, sheet.likely_decimal)
        yield column, cells, numbers


def numbers_in(sheet: Sheet, cells: Cells) -> Numbers:
    """Read one column as `read_numbers` would, turning to the others only if it needs them."""
    numbers = Numbers(cells, sheet.decimal)
    marks = numbers.marks
    if numbers.is_ambiguous and not marks:
        others = (Numbers(sheet.cells(index), sheet.decimal) for index in range(len(sheet.names)))
        marks = {mark for other in others if other.is_mostly_numbers for mark in other.marks}
    numbers.resolve(marks, sheet.likely_decimal)
    return numbers


class _Notation:
    """A way of writing numbers: a decimal mark, and separators of thousands or lakhs."""

    def __init__(self, mark: str, thousands: str) -> None:
        separators = _THOUSANDS_SEPARATORS + thousands
        point = re.escape(mark)
        in_threes = rf"[1-9]\d{{0,2}}([{separators}]\d{{3}})+"
        in_lakhs = rf"[1-9]\d?([{separators}]\d\d)+[{separators}]\d{{3}}"
        digits = rf"(\d+|{in_threes}|{in_lakhs})({point}\d*)?|{point}\d+"
        self._pattern = re.compile(rf"[+\N{{MINUS SIGN}}-]?({digits})([eE][+-]?\d+)?")
        self._to_plain = str.maketrans(f"{mark}\N{MINUS SIGN}", ".-", separators)

    def read(self, text: str) -> float:
        """Return the number, or NaN if the text is no number in this notation."""
        return float(text.translate(self._to_plain)) if self._pattern.fullmatch(text) else math.nan


# A fast path for most distinct cells of a large table. 1.234 is not in it, since that is ambiguous.
_PLAIN_DECIMAL: Final = re.compile(r"-?\d+\.(\d\d?|\d{4,})")
# As banks and SAP write a negative number.
_ACCOUNTING_NEGATIVE: Final = re.compile(r"\((.+)\)|(.+)-")
_POINT: Final = _Notation(mark=".", thousands=",")
_COMMA: Final = _Notation(mark=",", thousands=".")


def _readings(value: object) -> tuple[float, float]:
    """Return a cell's value with a decimal point and with a decimal comma, or NaN for either."""
    if isinstance(value, str):
        if _PLAIN_DECIMAL.fullmatch(value):
            return float(value), math.nan
        text = (value if value.isascii() else value.translate(FULL_WIDTH)).strip()
        if negative := _ACCOUNTING_NEGATIVE.fullmatch(text):
            text = f"-{negative[1] or negative[2]}"
        return _POINT.read(text), _COMMA.read(text)
    if isinstance(value, (float, Real, Decimal)) and not isinstance(value, bool):
        return float(value), float(value)
    return math.nan, math.nan
