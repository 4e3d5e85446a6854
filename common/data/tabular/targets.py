"""A table's target columns, as a task type reads them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Final

import numpy as np
from numpy.typing import NDArray

from fedtally.common.data.diagnostics import Diagnostics, class_indices, rows_in_words
from fedtally.common.data.examples import NO_LABEL
from fedtally.common.data.labels import class_names, flag_key, indices_among
from fedtally.common.data.missing import BLANK_WORDS, MISSING_MARKS
from fedtally.common.data.spec import Column
from fedtally.common.data.strays import TARGET_ADVICE, find_strays, strays_in_words
from fedtally.common.data.tabular.categories import is_declared_missing
from fedtally.common.data.tabular.numbers import numbers_in
from fedtally.common.data.tabular.sheet import Cells, Sheet
from fedtally.common.errors import InputError
from fedtally.common.util.arrays import Booleans, Floats, Integers
from fedtally.common.util.wording import listing

_FILL_OR_REMOVE: Final = "Fill it in, or remove the row."


def spellings_in(labels: Cells) -> Iterator[str]:
    """Yield the distinct labels in a column. A blank or a mark such as ? is none, but NA is."""
    return (label for label in labels.texts if label.lower() not in MISSING_MARKS)


@dataclass(frozen=True)
class SheetColumn:
    """One column of a table's targets: a `TargetColumn`."""

    sheet: Sheet
    cells: Cells
    positive: str
    """The value that means yes in a column of flags. Empty: 1, yes or true."""
    diagnostics: Diagnostics
    usual: Column | None
    """The mean and deviation of the study's targets, once there is a study."""

    @property
    def name(self) -> str:
        """The column's name, as the table spells it."""
        return self.cells.name

    def classes(self) -> tuple[str, ...]:
        """Return the distinct classes that the cells name.

        A declared code is none, unless the study needs it: 0 may be missing only in its inputs.
        """
        names = class_names(spellings_in(self.cells))
        codes = compress(self.cells.texts, is_declared_missing(self.sheet, self.cells))
        declared = indices_among(codes, names)
        others = tuple(name for index, name in enumerate(names) if index not in declared)
        return others if len(others) >= 2 else names

    def class_indices(self, classes: Sequence[str]) -> Integers:
        """Return each row's class index, or NO_LABEL, with a fault, if `classes` lacks it."""
        cells = self.cells

        is_declared = is_declared_missing(self.sheet, cells)
        is_declared &= np.array(indices_among(cells.texts, classes)) == NO_LABEL
        self._refuse_declared(is_declared)
        others = np.flatnonzero(~is_declared)

        def where(spelling: int) -> str:
            return rows_in_words(cells.row_numbers[cells.codes == others[spelling]])

        spellings = [cells.texts[code] for code in others]
        indices = np.full(len(cells.texts), NO_LABEL)
        indices[others] = class_indices(
            spellings, classes, self.sheet.source, where, self.diagnostics
        )
        return indices[cells.codes]

    def numbers(self) -> Floats:
        """Return each row's number. A cell that has none is a fault, and becomes NaN."""
        numbers = numbers_in(self.sheet, self.cells, self.usual)
        self.diagnostics.faults += numbers.faults("Write a plain number, or remove the row")
        self.diagnostics.notes += numbers.notes()
        self._refuse_blank()
        self._refuse_declared(numbers.is_declared & ~self._is_blank())
        values = numbers.values
        if (is_stray := find_strays(values)).any():
            self.diagnostics.notes.append(
                f"{self.sheet.source}: the target {self.name!r} has "
                f"{strays_in_words(values, is_stray)}. See "
                f"{rows_in_words(self.cells.row_numbers[is_stray], most=3)}. {TARGET_ADVICE}"
            )
        return values

    def flags(self, *, allow_missing: bool) -> Floats:
        """Return 1 for yes, 0 for no, and NaN for a cell that is missing or at fault."""
        keys = np.array([flag_key(text) for text in self.cells.texts])
        is_yes = keys == flag_key(self.positive or "1")
        # As for classes, a code that is needed for yes or no is missing only in the inputs.
        is_declared = is_declared_missing(self.sheet, self.cells) & ~is_yes & (keys != "0")
        is_missing = self._is_blank() | is_declared
        is_other = ~is_yes & ~is_missing
        is_no = self._the_one_other(keys, is_other) if self.positive else keys == "0"
        if not self.positive and (is_other & ~is_no).any():
            self.diagnostics.faults.append(
                f"{self.sheet.source}: the column {self.name!r} takes 1 or 0, yes or no, or true "
                f"or false, and has something else in {self.cells.rows_with(is_other & ~is_no)}. "
                "Write it so. For other codes, such as 2 and 1 or dead and alive, the study must "
                "name the one that means yes: `init --set data.positive=VALUE`."
            )
        if not allow_missing:
            self._refuse_blank()
            self._refuse_declared(is_declared)
        flags: Floats = self.cells.per_row(np.select([is_yes, is_no], [1.0, 0.0], np.nan))
        return flags

    def refuse(self, rows: Booleans, problem: str, fix: str) -> None:
        """Record a fault if any of `rows` is true."""
        if rows.any():
            where = rows_in_words(self.cells.row_numbers[rows])
            self.diagnostics.faults.append(f"{self.sheet.source}: {problem} in {where}. {fix}")

    def _is_blank(self) -> Booleans:
        """Tell which of the distinct values stand for a missing one."""
        return np.array([text.lower() in BLANK_WORDS for text in self.cells.texts])

    def _refuse_blank(self) -> None:
        rows = self.cells.per_row(self._is_blank())
        self.refuse(rows, f"the column {self.name!r} has no value", _FILL_OR_REMOVE)

    def _refuse_declared(self, is_declared: Booleans) -> None:
        if is_declared.any():
            self.diagnostics.faults.append(
                f"{self.sheet.source}: the column {self.name!r} has a code that is declared as "
                f"missing in {self.cells.rows_with(is_declared)}. {_FILL_OR_REMOVE} If it is a "
                "real value here, declare the code only for other columns, as COLUMN=CODE."
            )

    def _the_one_other(self, keys: NDArray[np.str_], is_other: Booleans) -> Booleans:
        """Tell which distinct values mean no, beside `positive`. A second kind is a fault.

        Taking all the rest for no would turn a misspelt event into a censored one.
        """
        others = {keys[code]: self.cells.texts[code] for code in np.flatnonzero(is_other)}
        if len(others) < 2:
            return is_other
        rarest = min(others, key=lambda key: self.cells.per_row(keys == key).sum())
        self.diagnostics.faults.append(
            f"{self.sheet.source}: in the column {self.name!r}, {self.positive!r} means yes and "
            f"one other value means no, but it has {listing([*map(repr, others.values())])}. See "
            f"{self.cells.rows_with(keys == rarest)}. Write {self.positive!r} for every "
            "yes, and the same value for every no."
        )
        return np.zeros_like(is_other)


@dataclass(frozen=True)
class SheetTargets:
    """The target columns of a table, in the order of `TaskType.target_columns`: `RawTargets`."""

    sheet: Sheet
    cells: Sequence[Cells]
    positive: str
    diagnostics: Diagnostics
    usual: Column | None = None

    def columns(self, count: int | None) -> list[SheetColumn]:
        """Return the columns. The task type named them, so there are `count`."""
        return [
            SheetColumn(self.sheet, cells, self.positive, self.diagnostics, self.usual)
            for cells in self.cells
        ]

    def mask_classes(self) -> tuple[str, ...]:
        """Refuse, since a table holds no masks."""
        raise self._no_masks_error()

    def masks(self, classes: Sequence[str]) -> Integers:
        """Refuse, since a table holds no masks."""
        raise self._no_masks_error()

    def _no_masks_error(self) -> InputError:
        return InputError(
            f"{self.sheet.source}: this is a table, and segmentation takes images with a mask for "
            "each. Give those, or start the study with another --task."
        )
