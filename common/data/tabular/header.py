"""Finding a table's header among its first rows, below any title."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Final, NamedTuple

from fedtally.common.data.labels import column_key

FIRST_ROWS: Final = 100
"""How many rows are searched for the header."""

Row = Sequence[Any]


class HeaderScore(NamedTuple):
    """How much some first rows look like the expected table. The greater is the more alike."""

    names_matched: int
    rows_of_one_width: int


class ExpectedValues(NamedTuple):
    """What a column is known to hold, for a file that has both codes and labels for its values."""

    spellings: Sequence[str] = ()
    are_numbers: bool = False
    are_labels: bool = False


def filled_cells(row: Row) -> list[str]:
    """Return the trimmed text of a row's cells that are not blank."""
    return list(filter(None, [str(cell).strip() for cell in row if cell is not None]))


@dataclass(frozen=True)
class ExpectedColumns:
    """What is known of a table before it is read, such as the names that mark its header row."""

    names: Sequence[str]
    """Columns that the table is likely to have."""
    header: Sequence[str] = ()
    """Its columns, if it has no header."""
    values: Mapping[str, ExpectedValues] = field(default_factory=dict)
    """By each column's `column_key`, where the study or the user says what it holds."""
    uses_others: bool = True
    """Whether a column that is not among `names` may be used too."""

    @cached_property
    def _keys(self) -> set[str]:
        return {column_key(name) for name in (*self.names, *self.header)}

    def uses(self, name: str) -> bool:
        """Tell whether a column of this name may be used."""
        return self.uses_others or column_key(name) in self._keys

    def matches(self, row: Row) -> int:
        """Count the expected names in a row. A row with one filled cell is a title, and has 0."""
        return self._matches_among(filled_cells(row))

    def _matches_among(self, cells: Sequence[str]) -> int:
        return len(self._keys.intersection(map(column_key, cells))) if len(cells) > 1 else 0

    def likeness(self, rows: Sequence[Row]) -> HeaderScore:
        """Score a table's first rows, to choose among delimiters or among a workbook's sheets."""
        filled = [(len(row), filled_cells(row)) for row in rows if len(row) > 1]
        widths = Counter(width for width, cells in filled if len(cells) > 1)
        matched = max((self._matches_among(cells) for _, cells in filled), default=0)
        return HeaderScore(matched, max(widths.values(), default=0))

    def locate(self, rows: Sequence[Row]) -> tuple[Row, int]:
        """Return the columns' names, and the index of the first row of data.

        For a table with no header row, the names are `self.header` itself.
        """
        filled = [filled_cells(row) for row in rows]
        widths = Counter(len(row) for row, cells in zip(rows, filled, strict=True) if cells)
        [(width, _)] = widths.most_common(1)
        widest = max(map(len, filled))
        # A title or a note has few cells filled, even where a spreadsheet has padded it.
        full = {n for n, cells in enumerate(filled) if 2 * len(cells) > min(width, widest)}
        best = max(range(len(rows)), key=lambda n: (self._matches_among(filled[n]), n in full))
        if best + 1 < len(rows) and self._is_lower_heading(rows[best], rows[best + 1]):
            best += 1
        comparable = min(len(self.header), len(filled[best]))
        if self.header and 2 * self.matches(rows[best]) <= comparable:
            # No row names most of the columns, so the table has no header.
            start = next(n for n, cells in enumerate(filled) if len(cells) > 1 or n == best)
            return self.header, start
        return rows[best], best + 1

    def _is_lower_heading(self, upper: Row, lower: Row) -> bool:
        """Tell whether a row repeats the names above it, and adds those under a merged heading."""
        repeated = [above for above, below in zip(upper, lower, strict=False) if above == below]
        names = self._keys.intersection(map(column_key, filled_cells(repeated)))
        is_same = 0 < self.matches(upper) == len(names)
        return is_same and len(filled_cells(lower)) > len(filled_cells(upper))
