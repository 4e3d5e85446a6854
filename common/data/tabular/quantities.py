"""The cells of a column that hold a number with a unit or a limit, such as 55%, $12 or <1.0."""

import math
from collections.abc import Iterator
from typing import Final

import numpy as np

from fedtally.common.data.notation import (
    PERCENT,
    is_surely_a_unit,
    is_symbol,
    read_quantity,
    unit_key,
)
from fedtally.common.data.spec import Column, LimitReading
from fedtally.common.data.tabular.sheet import Cells
from fedtally.common.util.arrays import Booleans, Floats
from fedtally.common.util.wording import listing

# With more endings than this, the cells are codes or addresses, and not measures.
_MAX_UNITS: Final = 4
_LIMIT_WORDS: Final = {
    "limit": "Each is read as the limit itself",
    "half": "One below a limit is read as half of it, and one above as the limit itself",
}


class Quantities:
    """The units and limits in one column. Its arrays have an entry for each distinct cell."""

    def __init__(
        self, cells: Cells, is_text: Booleans, plain: Floats, usual: Column | None
    ) -> None:
        """Read the cells that are text so far.

        `plain` has the other cells' numbers, or NaN. `usual` is the study's column, if it has one.
        """
        self._cells = cells
        self._usual = usual
        self.readings = np.full((2, len(is_text)), np.nan)
        """As in `Numbers`, with NaN for any cell that is not one of these."""
        self.sides = np.zeros(len(is_text), np.int8)
        """As in `Quantity`."""
        self._units = np.full(len(is_text), "", object)
        for code in np.flatnonzero(is_text).tolist():
            if quantity := read_quantity(cells.texts[code]):
                self.readings[:, code], self._units[code], self.sides[code] = quantity
        is_formatted = np.zeros(len(is_text), bool)
        if cells.shows_percentages:
            is_formatted = ~np.isnan(plain) & [not isinstance(v, str) for v in cells.distinct]
        self.readings[:, is_formatted] = np.round(100 * plain[is_formatted], 10)
        self._units[is_formatted] = PERCENT

        is_bare = ~np.isnan(plain) & ~is_formatted
        self._is_fraction = self._percentages_are_fractions(plain[is_bare], is_formatted)
        if self._is_fraction:
            is_percent = self._units == PERCENT
            self.readings[:, is_percent] /= 100
            self.readings[:, is_formatted] = plain[is_formatted]
            self._units[is_formatted] = ""
        self.units = self._distinct_units()
        """The column's units, with one spelling of each. Empty if its endings are no units."""
        self.is_refused = (self._units != "") & self._has_no_one_reading(is_bare)
        """The cells whose unit keeps them from being read."""
        self.readings[:, self.is_refused] = np.nan
        self.sides[self.is_refused] = 0

    @property
    def unit(self) -> str:
        """The unit that the numbers are in once they are read, or "" if the cells name none."""
        return "" if self._is_fraction or self.is_refused.any() else "".join(self.units)

    @property
    def is_in_conflict(self) -> bool:
        """Whether the cells have several units, or another one than the study's."""
        keys = {unit_key(unit) for unit in [*self.units, self._study_unit] if unit}
        return len(keys) > 1

    @property
    def _study_unit(self) -> str:
        return self._usual.unit if self._usual else ""

    def _distinct_units(self) -> list[str]:
        spellings = sorted(set(self._units.tolist()) - {""}, reverse=True)
        units = sorted({unit_key(unit): unit for unit in spellings}.values())
        are_codes = len(units) > 1 and not any(map(is_surely_a_unit, units))
        are_too_many = len(units) > _MAX_UNITS and not all(map(is_symbol, units))
        return [] if are_codes or are_too_many else units

    def _has_no_one_reading(self, is_bare: Booleans) -> bool:
        if not self.units or self.is_in_conflict:
            return True
        [unit] = self.units
        if self._study_unit or is_symbol(unit) or not is_bare.any():
            return False
        # A unit that few cells name is likely not the others', as "6 months" is among ages.
        is_usual = self._cells.per_row(self._units != "").sum() > self._cells.per_row(is_bare).sum()
        return not (is_usual and is_surely_a_unit(unit))

    def _percentages_are_fractions(self, bare: Floats, is_formatted: Booleans) -> bool:
        """Tell whether 55% is 0.55 here: whether that is nearer to the study's or other cells."""
        is_percent = self._units == PERCENT
        if not is_percent.any() or self._study_unit:
            return False
        if self._usual:
            usual_size = math.hypot(self._usual.mean, self._usual.deviation)
        elif bare.any():
            usual_size = float(np.abs(bare[bare != 0]).mean())
        else:  # a workbook's own number is the fraction
            return bool(is_formatted.any())
        if usual_size <= 1 and is_formatted.any():
            return True
        size = np.abs(np.fmin(*self.readings[:, is_percent])).mean()
        # 10 is halfway between the two readings. Numbers under 1 are likely fractions anyway.
        return bool(size > (3 if usual_size <= 1 else 10) * usual_size)

    def faults(self, column: str) -> Iterator[str]:
        """Yield any fault of the units, after `column`, which names the file and the column."""
        if self.is_in_conflict:
            wanted = self._study_unit or self._commonest_unit()
            keys = {unit: unit_key(unit) for unit in set(self._units.tolist())}
            is_other = [keys[unit] not in ("", unit_key(wanted)) for unit in self._units]
            whose = "the study's numbers are" if self._study_unit else "its other numbers are"
            yield (
                f"{column} has another unit in {self._cells.rows_with(is_other)}, and {whose} in "
                f"{wanted!r}. Convert them to one unit."
            )

    def notes(self, column: str, limits: LimitReading) -> Iterator[str]:
        """Yield a note, after `column`, for each reading that the study doesn't already state."""
        has_unit = (self._units != "") & ~self.is_refused
        if has_unit.any() and not self._study_unit:
            where = self._cells.rows_with(has_unit, most=3)
            if self.units == [PERCENT]:
                how = f"55% is read as {0.55 if self._is_fraction else 55}"
                yield f"{column} has percentages in {where}. {how}."
            else:
                then = (
                    "Check that the study's numbers are" if self._usual else "Every site's must be"
                )
                yield (
                    f"{column} has numbers with a unit in {where}. They are read without it. "
                    f"{then} in {self.unit!r} too."
                )
        if limits != "refuse" and self.sides.any():
            yield (
                f"{column} has a limit in place of a number in "
                f"{self._cells.rows_with(self.sides != 0, most=3)}. {_LIMIT_WORDS[limits]} "
                f'(data.limits = "{limits}").'
            )

    @property
    def units_in_words(self) -> str:
        """The units, for a message."""
        return listing([repr(unit) for unit in self.units])

    def _commonest_unit(self) -> str:
        rows = np.bincount(self._cells.codes, minlength=len(self._units))
        return max(self.units, key=lambda unit: rows[self._units == unit].sum())
