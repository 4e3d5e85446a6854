"""The report's results for each owner, in a study that has owners."""

from collections.abc import Sequence

from fedtally.common.util.arrays import Floats
from fedtally.server.results.schema import Member, Owner
from fedtally.server.valuation.method import OwnersUncertainty
from fedtally.server.valuation.shapley.owen import OwenValuation
from fedtally.server.valuation.valuations import Valuations, stretched_to


def owner_results(members: Sequence[Member], valuations: Valuations) -> tuple[Owner, ...]:
    """Return each owner's results, by name, or none if the study has no owners."""
    valuation = valuations.paid.valuation
    if not isinstance(valuation, OwenValuation):
        return ()
    among_owners = valuation.among_owners
    intervals = _intervals(valuation, valuations)
    owners = []
    for name in sorted({member.owner_name for member in members}):
        listed = tuple(sorted(member.name for member in members if member.owner == name))
        if name not in valuation.ownership.names:  # none of its members was scored
            owners.append(Owner(name=name, members=listed))
            continue
        recused = [
            m.recused_share for m in members if m.owner == name and m.recused_share is not None
        ]
        row = valuation.ownership.names.index(name)
        owners.append(
            Owner(
                name=name,
                members=listed,
                value=among_owners.values[row],
                value_error=among_owners.errors[row] if among_owners.sampled else None,
                share=among_owners.shares[row],
                interval=None if intervals is None else tuple(intervals[row]),
                recused_share=sum(recused) if recused else None,
            )
        )
    return tuple(owners)


def _intervals(valuation: OwenValuation, valuations: Valuations) -> Floats | None:
    """Return each owner's low and high share (owners x 2), stretched to hold the paid one."""
    uncertainty = valuations.uncertainty
    if uncertainty is None:
        return None
    if isinstance(uncertainty, OwnersUncertainty) and uncertainty.among_owners is not None:
        intervals = uncertainty.among_owners.intervals()
    else:  # a sum's error is at most the sum of its terms' errors
        intervals = valuation.ownership.totals(uncertainty.intervals()).clip(max=1)
    return stretched_to(intervals, valuation.among_owners.shares)
