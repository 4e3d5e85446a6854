"""Finding a table's header among its first rows, below any title."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Final

from fedtally.common.data.labels import column_key

FIRST_ROWS: Final = 100

Row = Sequence[Any]


def filled(row: Row) -> list[str]:
    return [text for cell in row if cell is not None and (text := str(cell).strip())]


@dataclass(frozen=True)
class ExpectedColumns:
    names: Sequence[str]
    """Columns that the table is likely to have."""
    header: Sequence[str] = ()
    """Its columns, if it has no header."""

    @cached_property
    def _keys(self) -> set[str]:
        return {column_key(name) for name in (*self.names, *self.header)}

    def matches(self, row: Row) -> int:
        cells = filled(row)
        return len(self._keys.intersection(map(column_key, cells))) if len(cells) > 1 else 0

    def likeness(self, rows: Sequence[Row]) -> tuple[int, int]:
        """How much these first rows look like the table: by names, then by rows of one width."""
        widths = Counter(len(row) for row in rows if len(filled(row)) > 1)
        return max(map(self.matches, rows), default=0), max(widths.values(), default=0)

    def locate(self, rows: Sequence[Row]) -> tuple[Row, int]:
        """The columns' names, and how many rows come before the data."""
        width = Counter(len(row) for row in rows if filled(row)).most_common(1)[0][0]
        widest = max(len(filled(row)) for row in rows)
        # A title or a note has few cells filled, even where a spreadsheet has padded it.
        full = [n for n, row in enumerate(rows) if 2 * len(filled(row)) > min(width, widest)]
        best = max(range(len(rows)), key=lambda n: (self.matches(rows[n]), n in full))
        names = min(len(self.header), len(filled(rows[best])))
        if self.header and 2 * self.matches(rows[best]) <= names:
            start = next(n for n, row in enumerate(rows) if len(filled(row)) > 1 or n == best)
            return self.header, start
        return rows[best], best + 1
