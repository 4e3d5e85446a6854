"""What a group gains from its model, and what training together costs it."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fedtally.common.arrays import Booleans, Floats, Integers
from fedtally.common.settings import GroupSettings


@dataclass(frozen=True)
class GroupGame:
    useful_examples: Floats
    """What each member adds to a group's count of examples. A harmful member takes some away."""
    benefit_rate: float
    settings: GroupSettings

    @classmethod
    def of(cls, examples: Integers, values: Floats, settings: GroupSettings) -> Self:
        """Under `quality`, a member's examples count by its value against the best member's."""
        useful = examples.astype(np.float64)
        if settings.benefit == "quality":
            useful *= (values / values.max()).clip(min=-1) if values.max() > 0 else 0
        return cls(useful, settings.benefit_rate or 1 / examples.mean(), settings)

    def __call__(self, coalitions: Booleans) -> Floats:
        """Each coalition's utility, which its members split evenly."""
        each = self.settings.benefit_goes_to == "each-member"
        recipients = coalitions.sum(axis=1) if each else 1
        return recipients * self.benefit(coalitions) - self.cost(coalitions)

    def benefit(self, coalitions: Booleans) -> Floats:
        useful = (coalitions @ self.useful_examples).clip(min=0)
        benefits: Floats = self.settings.benefit_scale * np.log1p(self.benefit_rate * useful)
        return benefits

    def cost(self, coalitions: Booleans) -> Floats:
        sizes = coalitions.sum(axis=1)
        costs: Floats = self.settings.pair_cost * sizes**2 + self.settings.member_cost * sizes
        return costs
