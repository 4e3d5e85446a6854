"""A worksheet of either format: its values, and how it shows them."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from fedtally.common.data.tabular.header import Row


class CellRange(NamedTuple):
    """A block of cells. Rows count from 1 and columns from 0, and both ends are in it."""

    top: int
    bottom: int
    left: int
    right: int


@dataclass
class Layout:
    """What a worksheet holds besides its values. Rows count from 1, and columns from 0."""

    hidden_rows: list[int] = field(default_factory=list)
    hidden_columns: set[int] = field(default_factory=set)
    merged: list[CellRange] = field(default_factory=list)
    totals_rows: list[int] = field(default_factory=list)
    """The rows of formulas that sum up the rows above them."""
    struck_out: dict[int, list[int]] = field(default_factory=lambda: defaultdict(list))
    """For each column, the rows whose value is struck out."""
    without_result: list[tuple[int, int]] = field(default_factory=list)
    """The row and the column of each formula that has no saved result."""
    number_formats: dict[int, dict[str, int]] = field(default_factory=lambda: defaultdict(dict))
    """For each column, the last row with a number in each of its formats."""


class Worksheet(NamedTuple):
    """One worksheet of an open workbook."""

    title: str
    is_hidden: bool
    rows: Callable[[], Iterable[Row]]
    """Goes through all its rows from the first. A formula counts by its saved result."""
    layout: Callable[[], Layout]
