"""Whether joining is worth a member's bill: its gain in points, priced in money.

docs/money.md, "Is joining worth it?", has the rules. `verify` checks stored pages by these figures.
"""

import math
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from typing import Self

from fedtally.server.results.schema import Member, Report
from fedtally.server.results.settlement import Settlement


@dataclass(frozen=True)
class Joining:
    """What one member gains over training alone, in the training that it pays for."""

    points: Decimal
    """To two decimals, as pages show it, so that a reader can repeat the arithmetic."""
    interval: tuple[Decimal, Decimal] | None
    """None if the gain is by the pooled judge, and not by the member's own holdout."""
    cost: Decimal | None
    """The member's bill. None until the run is settled."""
    price: Decimal | None
    """What a point is worth to a member, if the study says."""
    decimals: int
    """The currency's."""

    @classmethod
    def of(cls, member: Member, report: Report, settlement: Settlement | None) -> Self | None:
        """Return a member's case, or None if it trains with nobody or nothing scores its gain."""
        plan = settlement.plan if settlement else report.plan
        if member.prospects is None or not trains_with_others(member, report, plan):
            return None
        interval = None
        if own := member.own:
            own_gain = own.gain_with_everyone if plan == "one" else own.gain_in_group
            gain = own_gain.gain
            interval = (_in_points(own_gain.interval[0]), _in_points(own_gain.interval[1]))
        else:
            prospects = member.prospects
            joined = prospects.with_everyone if plan == "one" else prospects.in_group
            if joined.score is None or prospects.alone.score is None:
                return None
            gain = joined.score - prospects.alone.score
        terms = report.settings.settlement
        return cls(
            points=_in_points(gain),
            interval=interval,
            cost=settlement.of(member.name).cost if settlement else None,
            price=None if terms.point_price is None else Decimal(str(terms.point_price)),
            decimals=terms.decimals,
        )

    @property
    def is_own(self) -> bool:
        """Whether the gain is on the member's own holdout."""
        return self.interval is not None

    def worth(self, points: Decimal) -> Decimal:
        """Return what a gain is worth at the study's price, to the nearest unit of money."""
        assert self.price is not None
        return self._money(round(Fraction(points) * Fraction(self.price) * 10**self.decimals))

    def surplus(self, points: Decimal) -> Decimal:
        """Return what a gain is worth, less the bill."""
        return self.worth(points) - (self.cost or 0)

    def break_even(self, points: Decimal) -> Decimal | None:
        """Return the lowest price of a point at which a gain repays the bill. None if no gain."""
        if points <= 0 or self.cost is None:
            return None
        return self._money(math.ceil(Fraction(self.cost) / Fraction(points) * 10**self.decimals))

    def _money(self, units: int) -> Decimal:
        return Decimal(units).scaleb(-self.decimals)


def trains_with_others(member: Member, report: Report, plan: str) -> bool:
    """Tell whether a plan has a scored member train a model with at least one other."""
    if plan == "one":
        return len(report.ranked) > 1
    trained = report.groups[:1] if plan == "best" else report.groups
    return any(group.label == member.group and len(group.members) > 1 for group in trained)


def _in_points(gain: float) -> Decimal:
    return Decimal(f"{100 * gain:z.2f}")
