"""Sharing a group's cost, so that a member who contributes more pays less."""

import numpy as np

from fedtally.common.util.arrays import Floats


def cost_fractions(contributions: Floats) -> Floats:
    """They sum to 1. A negative contribution counts as none."""
    positive, members = contributions.clip(min=0).astype(np.float64), len(contributions)
    if members == 1 or not positive.any():
        return np.full(members, 1 / members)
    fractions: Floats = (1 - positive / positive.sum()) / (members - 1)
    return fractions
