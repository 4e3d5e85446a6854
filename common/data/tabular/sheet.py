"""A table's cells under their columns' names, whichever file they came from."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from fedtally.common.data.diagnostics import rows_in_words
from fedtally.common.data.labels import column_key
from fedtally.common.errors import InputError, suggest
from fedtally.common.util.arrays import Integers
from fedtally.common.util.wording import listing


@dataclass(frozen=True)
class Cells:
    """One column. Most repeat a few values, and each of those is then read only once."""

    name: str
    distinct: list[Any]
    """Strings, or whatever else the file stores. None for an empty cell."""
    positions: Integers
    """Which of them each row has."""
    rows: Integers

    @cached_property
    def texts(self) -> list[str]:
        return ["" if value is None else str(value).strip() for value in self.distinct]

    def each_row(self, by_distinct: ArrayLike) -> Any:
        return np.asarray(by_distinct)[self.positions]

    def where(self, among_distinct: ArrayLike) -> str:
        """The rows that have one of these values, in words and with the value."""
        found = self.each_row(among_distinct)
        return rows_in_words(self.rows[found], (self.texts[p] for p in self.positions[found]))


@dataclass(frozen=True, eq=False)
class Sheet:
    source: str
    names: Sequence[str]
    rows: Integers
    """Each row's number, as its owner would count."""
    values: Callable[[int], Any]
    """From a column's place to an array of its cells."""
    decimal: str | None = None
    """The decimal mark that the site named."""
    likely_decimal: str | None = "."
    """The mark of 1.234 where nothing else in the table tells."""

    def cells(self, place: int) -> Cells:
        values = self.values(place)
        if values.dtype == object:  # a cell of Parquet may hold a list
            values = np.fromiter((v if isinstance(v, Hashable) else str(v) for v in values), object)
        positions, found = pd.factorize(values)
        # SAS, and older writers of Parquet, store text as bytes.
        distinct = [v.decode(errors="replace") if type(v) is bytes else v for v in found.tolist()]
        distinct += [None] * bool((positions < 0).any())
        positions = np.where(positions < 0, len(found), positions)
        return Cells(self.names[place], distinct, positions, self.rows)

    @cached_property
    def _places(self) -> dict[str, list[int]]:
        places: dict[str, list[int]] = {}
        for place, name in enumerate(self.names):
            places.setdefault(column_key(name), []).append(place)
        return places

    def find(self, name: str) -> int | None:
        places = self._places.get(column_key(name), []) if name else []
        if len(places) > 1:
            raise InputError(f"{self.source}: {len(places)} columns are named {name!r}. Keep one.")
        return places[0] if places else None

    def find_all(self, names: Iterable[str]) -> list[int]:
        return [place for name in names if (place := self.find(name)) is not None]

    def lacks(self, name: str, among: Sequence[str] | None = None) -> str:
        hint = suggest(name, self.names if among is None else among, key=column_key)
        return f"{self.source}: it has no column {name!r}.{hint} Rename or add that column."

    @property
    def listed(self) -> str:
        return listing([repr(name[:40]) for name in self.names], most=12)
