"""Places the bars of the charts that are tables, so that each figure beside them is plain text."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self


@dataclass(frozen=True)
class Scale:
    """The values at the left and the right edge of a chart."""

    low: float
    high: float

    @classmethod
    def around(cls, values: Iterable[float]) -> Self:
        """Return the narrowest scale that holds these values."""
        known = list(values)
        return cls(min(known, default=0), max(known, default=0))

    def at(self, value: float) -> str:
        """Return how far along the chart a value lies, as a CSS length."""
        return self.length(value - self.low)

    def length(self, difference: float) -> str:
        """Return how much of the chart a difference takes, as a CSS length."""
        return f"{100 * abs(difference) / ((self.high - self.low) or 1):.1f}%"

    def between(self, start: float, end: float) -> str:
        """Return the CSS of a box from one value to another."""
        return f"left: {self.at(min(start, end))}; width: {self.length(end - start)}"
