"""A table's target columns, as a task type reads them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Final

import numpy as np
from numpy.typing import NDArray

from fedtally.common.data.diagnostics import Diagnostics, class_indices, rows_in_words
from fedtally.common.data.labels import class_names, flag_key
from fedtally.common.data.tabular.numbers import BLANK_WORDS, numbers_in
from fedtally.common.data.tabular.sheet import Cells, Sheet
from fedtally.common.errors import InputError
from fedtally.common.util.arrays import Booleans, Floats, Integers
from fedtally.common.util.wording import listing

_FILL_OR_REMOVE: Final = "Fill it in, or remove the row."


def spellings_in(labels: Cells) -> Iterator[str]:
    """Yield the distinct labels in a column. A blank or a question mark is none, but NA is."""
    return (label for label in labels.texts if label not in ("", "?"))


@dataclass(frozen=True)
class SheetColumn:
    """One column of a table's targets: a `TargetColumn`."""

    sheet: Sheet
    cells: Cells
    positive: str
    """The value that means yes in a column of flags. Empty: 1, yes or true."""
    diagnostics: Diagnostics

    @property
    def name(self) -> str:
        """The column's name, as the table spells it."""
        return self.cells.name

    def classes(self) -> tuple[str, ...]:
        """Return the distinct classes that the cells name."""
        return class_names(spellings_in(self.cells))

    def class_indices(self, classes: Sequence[str]) -> Integers:
        """Return each row's class index, or NO_LABEL, with a fault, if `classes` lacks it."""
        cells = self.cells

        def where(spelling: int) -> str:
            return rows_in_words(cells.row_numbers[cells.codes == spelling])

        source = self.sheet.source
        return class_indices(cells.texts, classes, source, where, self.diagnostics)[cells.codes]

    def numbers(self) -> Floats:
        """Return each row's number. A cell that has none is a fault, and becomes NaN."""
        numbers = numbers_in(self.sheet, self.cells)
        fix = "Write a plain number, or remove the row"
        self.diagnostics.faults += numbers.faults(self.sheet.source, fix)
        self._refuse_missing()
        return numbers.values

    def flags(self, *, allow_missing: bool) -> Floats:
        """Return 1 for yes, 0 for no, and NaN for a cell that is missing or at fault."""
        keys = np.array([flag_key(text) for text in self.cells.texts])
        is_missing = self._is_missing()
        is_yes = keys == flag_key(self.positive or "1")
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
            self._refuse_missing()
        flags: Floats = self.cells.per_row(np.select([is_yes, is_no], [1.0, 0.0], np.nan))
        return flags

    def refuse(self, rows: Booleans, problem: str, fix: str) -> None:
        """Record a fault if any of `rows` is true."""
        if rows.any():
            where = rows_in_words(self.cells.row_numbers[rows])
            self.diagnostics.faults.append(f"{self.sheet.source}: {problem} in {where}. {fix}")

    def _is_missing(self) -> Booleans:
        """Tell which of the distinct values stand for a missing one."""
        return np.array([text.lower() in BLANK_WORDS for text in self.cells.texts])

    def _refuse_missing(self) -> None:
        rows = self.cells.per_row(self._is_missing())
        self.refuse(rows, f"the column {self.name!r} has no value", _FILL_OR_REMOVE)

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

    def columns(self, count: int | None) -> list[SheetColumn]:
        """Return the columns. The task type named them, so there are `count`."""
        return [
            SheetColumn(self.sheet, cells, self.positive, self.diagnostics) for cells in self.cells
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
