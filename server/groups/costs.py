"""Sharing a group's cost, so that a member who contributes more pays less."""

import numpy as np

from fedtally.common.util.arrays import Floats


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
