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

MISSING: Final = frozenset({"", "?", "na", "n/a", "#n/a", "<na>", "nan", "null"})
# These may name a category, and are never a number.
_NO_NUMBER: Final = MISSING | {"none", "-", "\N{EN DASH}", "\N{EM DASH}", "."}
_TRUTHS: Final = {"false": 0, "true": 1}
_MARKS: Final = ".,"
_GAPS: Final = " '\u2019\u00a0\u202f\u2009"
_LARGEST: Final = 1e100


class Numbers:
    """One column, read with each decimal mark. Its arrays have an entry for each distinct cell."""

    def __init__(self, cells: Cells, named_mark: str | None) -> None:
        self._cells = cells
        self._readings = np.array([_readings(value) for value in cells.distinct]).T
        if named_mark:
            self._readings[:] = self._readings[_MARKS.index(named_mark)]
        self._readings[np.abs(self._readings) > _LARGEST] = np.nan
        is_read = ~np.isnan(self._readings)
        self._is_number = is_read.any(axis=0)
        self._is_text = np.zeros_like(self._is_number)
        for place in np.flatnonzero(~self._is_number):
            word = cells.texts[place].lower()
            self._readings[:, place] = _TRUTHS.get(word, np.nan)
            self._is_text[place] = word not in _NO_NUMBER and word not in _TRUTHS
        self._two_ways = is_read.all(axis=0) & (self._readings[0] != self._readings[1])
        self.marks = {
            m for m, own in zip(_MARKS, is_read, strict=True) if (own > is_read.all(0)).any()
        }
        """Those of the cells that only one mark can read."""

    def settle(self, marks: set[str], likely: str | None) -> None:
        """Read the cells that could be read two ways, if exactly one mark is in use."""
        written = [self._cells.texts[place] for place in np.flatnonzero(self._two_ways)]
        if not marks and likely and all(likely in text for text in written):
            marks = {likely}
        if len(marks) == 1:
            chosen = self._readings[_MARKS.index(min(marks))]
            self._readings[:, self._two_ways] = chosen[self._two_ways]
            self._two_ways[:] = False

    @property
    def values(self) -> Floats:
        """For each row. NaN where a cell is missing or at fault."""
        either = np.fmax(*self._readings)
        values: Floats = self._cells.each_row(np.where(self._two_ways, np.nan, either))
        return values

    @property
    def is_mostly_numbers(self) -> bool:
        numbers, texts = map(self._cells.each_row, (self._is_number, self._is_text))
        return bool(numbers.sum() > texts.sum() or not texts.any())

    @property
    def is_unsettled(self) -> bool:
        return bool(self._two_ways.any())

    def faults(self, source: str, otherwise: str = "") -> Iterator[str]:
        column = f"the column {self._cells.name!r}"
        if self._is_text.any():
            yield (
                f"{source}: {column} takes numbers, and has text in "
                f"{self._cells.where(self._is_text)}. Write a plain number, or leave the cell "
                f"blank{otherwise}."
            )
        if self.is_unsettled:
            yield (
                f"{source}: a number in {column} could be read two ways, as a decimal or as "
                f"thousands, in {self._cells.where(self._two_ways)}. To say which, "
                f"""{site_file_hint('decimal = "," or decimal = "."')}."""
            )


def read_numbers(sheet: Sheet, places: Iterable[int]) -> Iterator[tuple[int, Cells, Numbers]]:
    """A cell such as 1,234 follows the mark that its column shows, or else the other columns.

    So a column that needs the others comes after them. The rest needn't stay in memory.
    """
    shown, waiting = set[str](), []
    for place in places:
        numbers = Numbers(cells := sheet.cells(place), sheet.decimal)
        shown |= numbers.marks if numbers.is_mostly_numbers else set()
        if numbers.is_unsettled and not numbers.marks:
            waiting.append((place, cells, numbers))
        else:
            numbers.settle(numbers.marks, None)
            yield place, cells, numbers
    for place, cells, numbers in waiting:
        numbers.settle(shown, sheet.likely_decimal)
        yield place, cells, numbers


class _Notation:
    def __init__(self, mark: str, thousands: str) -> None:
        gaps, point = _GAPS + thousands, re.escape(mark)
        in_threes = rf"[1-9]\d{{0,2}}([{gaps}]\d{{3}})+"
        in_lakhs = rf"[1-9]\d?([{gaps}]\d\d)+[{gaps}]\d{{3}}"
        digits = rf"(\d+|{in_threes}|{in_lakhs})({point}\d*)?|{point}\d+"
        self._pattern = re.compile(rf"[+\N{{MINUS SIGN}}-]?({digits})([eE][+-]?\d+)?")
        self._to_plain = str.maketrans(f"{mark}\N{MINUS SIGN}", ".-", gaps)

    def read(self, text: str) -> float:
        return float(text.translate(self._to_plain)) if self._pattern.fullmatch(text) else math.nan


# Most distinct cells of a large table, which this reads several times as fast.
_COMMONEST: Final = re.compile(r"-?\d+\.(\d\d?|\d{4,})")
# As banks and SAP write a negative number.
_OWED: Final = re.compile(r"\((.+)\)|(.+)-")
_POINT, _COMMA = _Notation(".", ","), _Notation(",", ".")


def _readings(value: object) -> tuple[float, float]:
    if isinstance(value, str):
        if _COMMONEST.fullmatch(value):
            return float(value), math.nan
        text = (value if value.isascii() else value.translate(FULL_WIDTH)).strip()
        if owed := _OWED.fullmatch(text):
            text = f"-{owed[1] or owed[2]}"
        return _POINT.read(text), _COMMA.read(text)
    if isinstance(value, (float, Real, Decimal)) and not isinstance(value, bool):
        return float(value), float(value)
    return math.nan, math.nan
