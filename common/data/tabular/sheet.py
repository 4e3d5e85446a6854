"""A table's cells under their columns' names, whichever file they came from."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Final, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from fedtally.common.data.diagnostics import MAX_ROWS_NAMED, rows_in_words
from fedtally.common.data.labels import column_key
from fedtally.common.data.spec import LimitReading
from fedtally.common.data.tabular.site_file import Codes, SiteFile, translated
from fedtally.common.errors import InputError, suggest
from fedtally.common.util.arrays import Integers
from fedtally.common.util.memory import require_memory
from fedtally.common.util.wording import listing

_BYTES_PER_DISTINCT_VALUE: Final = 250  # as Python's objects, while it is parsed


@dataclass(frozen=True)
class Cells:
    """One column, as its distinct values and a code for each row.

    Most columns repeat a few values, and each of those is then parsed only once.
    """

    name: str
    distinct: list[Any]
    """Strings, or whatever else the file stores. None for an empty cell."""
    codes: Integers
    """Each row's index in `distinct`."""
    row_numbers: Integers
    shows_percentages: bool = False
    """Whether it is one of the sheet's `percent_columns`."""

    @cached_property
    def texts(self) -> list[str]:
        """The distinct values as trimmed text."""
        return ["" if value is None else str(value).strip() for value in self.distinct]

    def per_row(self, per_distinct: ArrayLike) -> Any:
        """Expand an entry for each distinct value into an array with an entry for each row."""
        return np.asarray(per_distinct)[self.codes]

    def rows_with(self, is_wanted: ArrayLike, most: int = MAX_ROWS_NAMED) -> str:
        """Name the rows, and their values, that a mask over the distinct values picks."""
        found = self.per_row(is_wanted)
        texts = (self.texts[code] for code in self.codes[found])
        return rows_in_words(self.row_numbers[found], texts, most)


@dataclass(frozen=True, eq=False)
class Sheet:
    """A table whose header is known, and whose cells are not yet parsed."""

    source: str
    names: Sequence[str]
    row_numbers: Integers
    """Each row's number in its file, counting from 1, for messages."""
    values_of: Callable[[int], Any]
    """From a column's index to an array of its cells."""
    site: SiteFile = field(default_factory=SiteFile)
    """What the site says of its table."""
    likely_decimal: str | None = "."
    """The decimal mark to assume for a cell such as 1.234, if nothing else in the table tells."""
    translations: Mapping[int, Codes] = field(default_factory=dict)
    """What site.toml says that the values of some columns mean, by the column's index."""
    percent_columns: frozenset[int] = frozenset()
    """The columns in which a workbook shows all numbers as percentages: 55% for a cell of 0.55."""

    @property
    def decimal(self) -> str | None:
        """The decimal mark that site.toml names."""
        return self.site.decimal

    @property
    def holdout_column(self) -> str:
        """The column that site.toml names as marking the site's own holdout."""
        return self.site.holdout_column

    def under_study(self, missing: Sequence[str], limits: LimitReading | None) -> Self:
        """Return the sheet with the study's missing codes beside the site's, and its limits."""
        both = {"missing": (*missing, *self.site.missing), "limits": self.site.limits or limits}
        return replace(self, site=self.site.model_copy(update=both))

    def cells(self, column: int) -> Cells:
        """Return the cells of the column with this index."""
        values = self.values_of(column)
        if values.dtype == object:  # a cell of Parquet may hold a list
            values = np.fromiter((v if isinstance(v, Hashable) else str(v) for v in values), object)
        codes, found = pd.factorize(values)
        require_memory(len(found) * _BYTES_PER_DISTINCT_VALUE)
        # SAS, and older writers of Parquet, store text as bytes.
        distinct = [v.decode(errors="replace") if type(v) is bytes else v for v in found.tolist()]
        is_empty = codes < 0
        codes = np.where(is_empty, len(distinct), codes)
        if is_empty.any():
            distinct.append(None)
        distinct = translated(distinct, self.translations.get(column, {}))
        name = self.names[column]
        return Cells(name, distinct, codes, self.row_numbers, column in self.percent_columns)

    def take(self, rows: Integers) -> Self:
        """Return the sheet with only the rows that have these indices."""
        return replace(
            self,
            row_numbers=self.row_numbers[rows],
            values_of=lambda column: self.values_of(column).take(rows),
        )

    @cached_property
    def _columns_by_key(self) -> dict[str, list[int]]:
        columns: dict[str, list[int]] = {}
        for column, name in enumerate(self.names):
            columns.setdefault(column_key(name), []).append(column)
        return columns

    def find(self, name: str) -> int | None:
        """Return the index of the column of this name, or None. Two such columns are an error."""
        columns = self._columns_by_key.get(column_key(name), []) if name else []
        if len(columns) > 1:
            raise InputError(f"{self.source}: {len(columns)} columns are named {name!r}. Keep one.")
        return columns[0] if columns else None

    def find_all(self, names: Iterable[str]) -> list[int]:
        """Return the indices of those of the named columns that the table has."""
        columns = [self.find(name) for name in names]
        return [column for column in columns if column is not None]

    def missing_column_fault(self, name: str, among: Sequence[str] | None = None) -> str:
        """Return the fault for a column that the table lacks, with the nearest name `among`."""
        hint = suggest(name, self.names if among is None else among, key=column_key)
        return f"{self.source}: it has no column {name!r}.{hint} Rename or add that column."

    @property
    def names_in_words(self) -> str:
        """The first of the columns' names, for a message."""
        return listing([repr(name[:40]) for name in self.names], most=12)


def column_names(header: Iterable[object]) -> list[str]:
    """Return a header's cells as names, each on one line. Headings are often wrapped by hand."""
    return ["" if cell is None else " ".join(str(cell).split()) for cell in header]
