"""Reading a table's numbers, with a decimal point or a decimal comma."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Final

import numpy as np

from fedtally.common.data.labels import flag_key, label_key
from fedtally.common.data.missing import BLANK_WORDS, FORMULA_ERRORS, codes_for, is_among
from fedtally.common.data.notation import MARKS, readings
from fedtally.common.data.spec import Column
from fedtally.common.data.tabular.quantities import Quantities
from fedtally.common.data.tabular.sheet import Cells, Sheet
from fedtally.common.data.tabular.site_file import site_file_hint
from fedtally.common.util.arrays import Booleans, Floats

_BOOLEANS: Final = {"false": 0, "true": 1}
_LARGEST: Final = 1e100
_FOR_LIMITS: Final = (
    "A limit such as <1.0 is no missing value. To read it as the limit itself, the study can set "
    """data.limits = "limit", or a site can put limits = "limit" in its site.toml"""
)


class Numbers:
    """One column read as numbers, both with a decimal point and with a decimal comma."""

    def __init__(self, sheet: Sheet, cells: Cells, usual: Column | None = None) -> None:
        """Read the cells. `usual` is the study's column, once there is a study."""
        self._cells = cells
        self._column = f"{sheet.source}: the column {cells.name!r}"
        self._source = sheet.source
        self._limits = sheet.site.limits or "refuse"
        self._codes = codes_for(cells.name, sheet.site.missing)
        # (2, distinct cells): each cell's value with each of MARKS, or NaN if it has none.
        self._readings = np.array([readings(value) for value in cells.distinct]).T
        self._readings[np.abs(self._readings) > _LARGEST] = np.nan
        is_word = np.isnan(self._readings).all(axis=0)
        self._is_declared: Booleans = np.zeros_like(is_word)
        self._is_text = np.zeros_like(is_word)
        self._is_error = np.zeros_like(is_word)
        self._blank_declared_numbers()  # early, so that -999.0 is no sign of a decimal point
        plain = np.fmin(*self._readings)
        is_flag = self._read_words(is_word, takes_flags=usual is not None and usual.is_flag)

        self.quantities = Quantities(cells, self._is_text, plain, usual)
        self._is_quantity = ~np.isnan(self.quantities.readings).all(axis=0)
        self._readings[:, self._is_quantity] = self.quantities.readings[:, self._is_quantity]
        self._is_text &= ~self._is_quantity
        if sheet.decimal:
            had_reading = ~np.isnan(self._readings).all(axis=0)
            self._readings[:] = self._readings[MARKS.index(sheet.decimal)]
            self._is_text |= had_reading & np.isnan(self._readings[0])

        is_read = ~np.isnan(self._readings)
        self._is_number = is_read.any(axis=0) & ~is_flag
        is_read_by_both = is_read.all(axis=0)
        with_point, with_comma = self._readings
        self._is_ambiguous = is_read_by_both & (with_point != with_comma)
        self.marks = {
            mark
            for mark, is_read_by_mark in zip(MARKS, is_read, strict=True)
            if (is_read_by_mark & ~is_read_by_both).any()
        }
        """The decimal marks that the column shows, in cells that only one mark can read."""

    def _read_words(self, is_word: Booleans, takes_flags: bool) -> Booleans:
        """Sort the cells that are no plain numbers, and return those that are true or false."""
        declared = set(map(label_key, self._codes))
        for code in np.flatnonzero(is_word).tolist():
            word = self._cells.texts[code].lower()
            if declared and label_key(word) in declared:
                self._is_declared[code] = True
            elif word in _BOOLEANS:
                self._readings[:, code] = _BOOLEANS[word]
            elif takes_flags and flag_key(word) in ("0", "1"):
                self._readings[:, code] = int(flag_key(word))
            else:
                self._is_text[code] = word not in BLANK_WORDS
                self._is_error[code] = word in FORMULA_ERRORS
        is_flag: Booleans = is_word & ~np.isnan(self._readings[0])
        return is_flag

    def _blank_declared_numbers(self) -> None:
        """Blank the cells that are a declared code, whichever decimal mark reads them."""
        is_code = is_among(np.fmin(*self._readings), self._codes)
        is_code &= is_among(np.fmax(*self._readings), self._codes)
        self._readings[:, is_code] = np.nan
        self._is_declared |= is_code

    def resolve(self, marks: set[str], likely: str | None) -> None:
        """Read the ambiguous cells, such as 1,234, if exactly one decimal mark is in use.

        With no `marks` to go by, the `likely` one counts if every ambiguous cell contains it.
        """
        written = [self._cells.texts[code] for code in np.flatnonzero(self._is_ambiguous)]
        if not marks and likely and all(likely in text for text in written):
            marks = {likely}
        if len(marks) == 1:
            chosen = self._readings[MARKS.index(min(marks))]
            self._readings[:, self._is_ambiguous] = chosen[self._is_ambiguous]
            self._is_ambiguous[:] = False
        self._blank_declared_numbers()  # such as 9,999 and 999 kg

    @property
    def values(self) -> Floats:
        """Each row's number, or NaN where its cell is missing or at fault."""
        either = np.where(self._is_ambiguous, np.nan, np.fmax(*self._readings))
        sides = self.quantities.sides
        if self._limits == "refuse":
            either[sides != 0] = np.nan
        elif self._limits == "half":
            either[(sides < 0) & (either > 0)] /= 2
        values: Floats = self._cells.per_row(either)
        return values

    @property
    def is_declared(self) -> Booleans:
        """Which of the distinct cells are a declared code for a missing value."""
        return self._is_declared

    @property
    def is_mostly_numbers(self) -> bool:
        """Whether more rows hold numbers than text, or none holds text.

        Limits don't count as numbers if they are as varied as those, as in <18, 18-64 and 65+.
        """
        is_limit = self.quantities.sides != 0
        is_exact = self._is_number & ~is_limit
        is_text = self._is_text
        if is_exact.sum() <= (is_limit | is_text).sum():
            is_text = is_text | is_limit
        numbers = self._cells.per_row(self._is_number & ~is_text)
        texts = self._cells.per_row(is_text)
        return bool(numbers.sum() > texts.sum() or not texts.any())

    @property
    def is_ambiguous(self) -> bool:
        """Whether any cell could still be read two ways."""
        return bool(self._is_ambiguous.any())

    @property
    def first_text(self) -> str:
        """The start of the first cell that is neither a number nor missing, or ""."""
        return self._cells.texts[self._is_text.argmax()][:40] if self._is_text.any() else ""

    def faults(self, fix_for_text: str) -> Iterator[str]:
        """Yield the faults of cells with text, with another unit or a limit, or two readings."""
        is_text = self._is_text
        if self.quantities.is_in_conflict:
            is_text = is_text & ~self.quantities.is_refused
        if self._limits == "refuse" and self.quantities.sides.any():
            is_text = is_text | (self.quantities.sides != 0)
            fix_for_text = f"{fix_for_text}. {_FOR_LIMITS}"
        if is_text.any():
            yield (
                f"{self._column} takes numbers, and has text in {self._cells.rows_with(is_text)}. "
                f"{fix_for_text}."
            )
        yield from self.quantities.faults(self._column)
        if self.is_ambiguous:
            yield (
                f"{self._source}: a number in the column {self._cells.name!r} could be read two "
                "ways, as a decimal or as thousands, in "
                f"{self._cells.rows_with(self._is_ambiguous)}. To say which, "
                f"""{site_file_hint('decimal = "," or decimal = "."')}."""
            )

    def notes(self) -> Iterator[str]:
        """Yield a note on each kind of cell that is read in a way its author may not expect."""
        yield from self.quantities.notes(self._column, self._limits)
        if self._is_error.any():
            yield (
                f"{self._column} has a formula's error, which counts as missing, in "
                f"{self._cells.rows_with(self._is_error, most=3)}."
            )


def read_numbers(
    sheet: Sheet, columns: Iterable[int], usual: Mapping[int, Column] | None = None
) -> Iterator[tuple[int, Cells, Numbers]]:
    """Yield the index, cells and numbers of each of the columns. `usual` has the study's, by index.

    A cell such as 1,234 follows the mark that its column shows, or else the other columns. A column
    that needs the others therefore comes after them, and the rest needn't stay in memory.
    """
    table_marks: set[str] = set()
    waiting = []
    for column in columns:
        cells = sheet.cells(column)
        numbers = Numbers(sheet, cells, usual[column] if usual else None)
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


def numbers_in(sheet: Sheet, cells: Cells, usual: Column | None = None) -> Numbers:
    """Read one column as `read_numbers` would, turning to the others only if it needs them."""
    numbers = Numbers(sheet, cells, usual)
    marks = numbers.marks
    if numbers.is_ambiguous and not marks:
        others = (Numbers(sheet, sheet.cells(index)) for index in range(len(sheet.names)))
        marks = {mark for other in others if other.is_mostly_numbers for mark in other.marks}
    numbers.resolve(marks, sheet.likely_decimal)
    return numbers
