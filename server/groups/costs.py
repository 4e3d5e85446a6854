"""Sharing a group's cost, so that a member who contributes more pays less."""

import numpy as np

from fedtally.common.util.arrays import Floats
from fedtally.server.valuation.ownership import Ownership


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
