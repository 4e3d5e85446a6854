"""Sharing a group's cost, so that a member who contributes more pays less."""

from typing import Final

import numpy as np

from fedtally.common.util.arrays import Floats
from fedtally.server.valuation.ownership import Ownership

# A large group's costs are this many times as precise as `valuation.tolerance` asks of values.
_FINER_THAN_VALUES: Final = 20


def cost_fractions(contributions: Floats) -> Floats:
    """Return each member's fraction of its group's cost: docs/groups.md, "Sharing a cost".

    They sum to 1. A negative contribution counts as none.
    """
    members = len(contributions)
    positive = contributions.clip(min=0).astype(np.float64)
    if members == 1 or not positive.any():
        return np.full(members, 1 / members)
    fractions: Floats = (1 - positive / positive.sum()) / (members - 1)
    return fractions


def cost_fractions_by_owner(of_owners: Floats, of_members: Floats, ownership: Ownership) -> Floats:
    """Share a cost among owners by their contributions, and each one's part among its members."""
    fractions = cost_fractions(of_owners)[ownership.owner_of]
    for is_own in ownership.coalitions:
        fractions[is_own] *= cost_fractions(of_members[is_own])
    return fractions


def tolerance_for_costs(tolerance: float, members: int) -> float:
    """Return the tolerance for contributions that serve only to share a group's cost.

    An error in one, as a fraction of the mean, moves a cost by 1 / (members - 1) of that.
    """
    return tolerance * max(1, (members - 1) / _FINER_THAN_VALUES)
