"""What a group gains from its model, and what training together costs it.

The formulas are at the top of docs/groups.md.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fedtally.common.study.settings import GroupSettings
from fedtally.common.util.arrays import Booleans, Floats, Integers
from fedtally.server.valuation.game import Game


@dataclass(frozen=True)
class ExampleBenefit:
    """Jiang and Wu's benefit: a model of q examples is worth `scale * log(1 + rate * q)`."""

    useful: Floats
    """What each member adds to a group's count of examples. A harmful member takes some away."""
    scale: float
    rate: float

    @classmethod
    def of(cls, examples: Integers, settings: GroupSettings, values: Floats | None = None) -> Self:
        """Return the `size` benefit, or the `quality` benefit if the members' `values` are given.

        Under `quality`, a member's examples are multiplied by its value over the best member's.
        """
        useful = examples.astype(np.float64)
        if values is not None:
            useful *= (values / values.max()).clip(min=-1) if values.max() > 0 else 0
        return cls(useful, settings.benefit_scale, settings.benefit_rate or 1 / examples.mean())

    def __call__(self, coalitions: Booleans) -> Floats:
        """Return what each coalition's model is worth."""
        return self.of_examples(coalitions @ self.useful)

    def of_examples(self, useful: Floats) -> Floats:
        """Return what models of these numbers of useful examples are worth."""
        benefits: Floats = self.scale * np.log1p(self.rate * useful.clip(min=0))
        return benefits


@dataclass(frozen=True)
class ScoreBenefit:
    """The `forecast` benefit: a model is worth `point_value` for each hundredth of its score."""

    scores: Game
    point_value: float
    lowest: float = 0.0
    """The score of a model that is worth nothing."""
    highest: float = 1.0
    """No score counts as higher than this."""

    def __call__(self, coalitions: Booleans) -> Floats:
        """Return what each coalition's model is worth."""
        return self.of_scores(self.scores(coalitions))

    def of_scores(self, scores: Floats) -> Floats:
        """Return what models with these scores are worth."""
        return self.per_unit * (np.minimum(scores, self.highest) - self.lowest)

    @property
    def per_unit(self) -> float:
        """The worth of a score that is higher by 1."""
        return 100 * self.point_value

    @property
    def perfect(self) -> float:
        """The worth of the best model that there can be."""
        return self.per_unit * (self.highest - self.lowest)


@dataclass(frozen=True)
class GroupGame:
    """The game in which a group's utility is its members' benefit, less its cost."""

    benefit: ExampleBenefit | ScoreBenefit
    settings: GroupSettings

    def __call__(self, coalitions: Booleans) -> Floats:
        """Return each coalition's utility."""
        sizes = coalitions.sum(axis=1)
        return self.recipients(sizes) * self.benefit(coalitions) - self.cost(sizes)

    def recipients(self, sizes: Integers) -> Integers:
        """Return how many times a group of each size counts its model's benefit."""
        return sizes if self.settings.benefit_goes_to == "each-member" else sizes.clip(max=1)

    def cost(self, sizes: Integers) -> Floats:
        """Return what training together costs a group of each size."""
        costs: Floats = self.settings.pair_cost * sizes**2 + self.settings.member_cost * sizes
        return costs
