"""What a group gains from its model, and what training together costs it."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fedtally.common.study.settings import GroupSettings
from fedtally.common.util.arrays import Booleans, Floats, Integers
from fedtally.server.valuation.game import Game


@dataclass(frozen=True)
class ExampleBenefit:
    """The paper's: a model is worth the logarithm of the examples that it learns from."""

    useful: Floats
    """What each member adds to a group's count of examples. A harmful member takes some away."""
    scale: float
    rate: float

    @classmethod
    def of(cls, examples: Integers, settings: GroupSettings, values: Floats | None = None) -> Self:
        """With `values`, a member's examples count by its value against the best member's."""
        useful = examples.astype(np.float64)
        if values is not None:
            useful *= (values / values.max()).clip(min=-1) if values.max() > 0 else 0
        return cls(useful, settings.benefit_scale, settings.benefit_rate or 1 / examples.mean())

    def __call__(self, coalitions: Booleans) -> Floats:
        return self.of_examples(coalitions @ self.useful)

    def of_examples(self, useful: Floats) -> Floats:
        benefits: Floats = self.scale * np.log1p(self.rate * useful.clip(min=0))
        return benefits


@dataclass(frozen=True)
class AccuracyBenefit:
    accuracies: Game
    point_value: float

    def __call__(self, coalitions: Booleans) -> Floats:
        return self.perfect * self.accuracies(coalitions)

    @property
    def perfect(self) -> float:
        return 100 * self.point_value


@dataclass(frozen=True)
class GroupGame:
    benefit: ExampleBenefit | AccuracyBenefit
    settings: GroupSettings

    def __call__(self, coalitions: Booleans) -> Floats:
        """Each coalition's utility."""
        sizes = coalitions.sum(axis=1)
        return self.recipients(sizes) * self.benefit(coalitions) - self.cost(sizes)

    def recipients(self, sizes: Integers) -> Integers:
        """How many times a group of each size counts its model's benefit."""
        return sizes if self.settings.benefit_goes_to == "each-member" else sizes.clip(max=1)

    def cost(self, sizes: Integers) -> Floats:
        costs: Floats = self.settings.pair_cost * sizes**2 + self.settings.member_cost * sizes
        return costs
