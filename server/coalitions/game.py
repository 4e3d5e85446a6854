"""What a group gains from its model, and what training together costs it."""

from dataclasses import dataclass

import numpy as np

from fedtally.common.arrays import Booleans, Floats, Integers
from fedtally.common.settings import GroupSettings, ValuationSettings
from fedtally.server.valuation.game import Game
from fedtally.server.valuation.space import satisfaction


@dataclass(frozen=True)
class GroupGame:
    examples: Integers
    settings: GroupSettings
    quality: Game | None = None
    """The part of a coalition's examples that counts, from 0 to 1. None counts them all."""

    def __call__(self, coalitions: Booleans) -> Floats:
        """Each coalition's utility, which its members split evenly."""
        each = self.settings.benefit_goes_to == "each-member"
        recipients = coalitions.sum(axis=1) if each else 1
        return recipients * self.benefit(coalitions) - self.cost(coalitions)

    def benefit(self, coalitions: Booleans) -> Floats:
        useful = coalitions @ self.examples.astype(np.float64)
        if self.quality is not None:
            useful = useful * self.quality(coalitions)
        rate = self.settings.benefit_rate or 1 / self.examples.mean()
        benefits: Floats = self.settings.benefit_scale * np.log1p(rate * useful)
        return benefits

    def cost(self, coalitions: Booleans) -> Floats:
        sizes = coalitions.sum(axis=1)
        costs: Floats = self.settings.pair_cost * sizes**2 + self.settings.member_cost * sizes
        return costs


def quality_by_score(scores: Game, members: int, settings: ValuationSettings) -> Game:
    """Discount a coalition by its satisfaction, against that of the best coalition found."""
    best = _best_score(scores, members)
    return lambda coalitions: np.minimum(1, satisfaction(scores(coalitions), best, settings))


def _best_score(scores: Game, members: int) -> float:
    """The highest score met while the least useful member leaves, again and again."""
    inside = np.ones(members, dtype=bool)
    best = scores(inside[None])[0]
    for _ in range(members - 1):
        candidates = inside & ~np.eye(members, dtype=bool)[inside]
        scored = scores(candidates)
        inside, best = candidates[scored.argmax()], max(best, scored.max())
    return float(best)
