"""What members gain by a change of group, and whether that is beyond chance.

docs/groups.md, "When a gain is clear", has the formulas. Gains are in units of the score, and so
are the costs within them.
"""

from dataclasses import dataclass
from typing import Final, Self

import numpy as np
from scipy.special import ndtri

from fedtally.common.util.arrays import Booleans, Floats, Integers
from fedtally.server.groups.cautious.judges import Judges
from fedtally.server.groups.game import GroupGame, ScoreBenefit

CHANCE: Final = 0.05
"""How often luck alone may pass for a gain."""
DECIMALS: Final = 9
"""Gains that agree to this many decimals are tied, so that any machine chooses alike."""


def standard_errors(tries: Integers | int) -> Floats:
    """Return the standard errors that the best of this many gains must exceed, by Bonferroni."""
    errors: Floats = -ndtri(CHANCE / np.maximum(1, tries))
    return errors


def margin(sampling: Floats, model: Floats, tries: Integers | int) -> Floats:
    """Return what a gain with these two standard errors must exceed to be clear.

    Picking the best of many picks the luckiest sample, so only that error grows with the tries.
    """
    margins: Floats = np.hypot(standard_errors(tries) * sampling, standard_errors(1) * model)
    return margins


@dataclass(frozen=True)
class Gains:
    """What each member gains by each of some changes. Every array is changes x members."""

    expected: Floats
    sampling: Floats
    """The standard error from the size of the data that judges for the member."""
    model: Floats
    """The standard error from the forecast and from the luck of training."""
    judges: Judges

    def __add__(self, other: Self) -> "Gains":
        """Join the gains of two sides of the same changes."""
        return Gains(
            self.expected + other.expected,
            self.sampling + other.sampling,
            self.model + other.model,
            self.judges,
        )

    @property
    def total(self) -> Floats:
        """The sum of the members' gains: (changes,), as are all the results below."""
        total: Floats = self.expected.sum(axis=1)
        return total

    @property
    def total_errors(self) -> tuple[Floats, Floats]:
        """The sampling and the model error of that sum."""
        return self.judges.total_errors(self.sampling, self.model)

    def are_clear(self, tries: Integers | int) -> Booleans:
        """Tell where that sum is beyond its margin."""
        return (self.total - margin(*self.total_errors, tries)).round(DECIMALS) > 0

    @property
    def has_loser(self) -> Booleans:
        """Whether any one member clearly loses."""
        best_cases = np.round(self.expected + margin(self.sampling, self.model, 1), DECIMALS)
        return np.asarray((best_cases < 0).any(axis=1))


class Payoffs:
    """What each member nets in a group: its own benefit, less an even part of the cost."""

    def __init__(self, judges: Judges, game: GroupGame) -> None:
        assert isinstance(game.benefit, ScoreBenefit)
        self.judges = judges
        self.game = game
        self._benefit = game.benefit

    def __call__(self, coalitions: Booleans) -> Floats:
        """Return coalitions x members, with 0 for a member that is not in the coalition."""
        sizes = coalitions.sum(axis=1, keepdims=True).clip(min=1)
        benefits = self._benefit.of_scores(self.judges.scores(coalitions))
        utilities = self.game.recipients(sizes) * benefits - self.game.cost(sizes)
        payoffs: Floats = coalitions * utilities / (sizes * self._benefit.per_unit)
        return payoffs

    def expected_gains(self, coalitions: Booleans, reference: Booleans) -> Floats:
        """Return what each coalition's members net in it, less in the group `reference`."""
        gains: Floats = (self(coalitions) - self(reference[None])) * (coalitions & reference)
        return gains

    def gains(self, coalitions: Booleans, reference: Booleans) -> Gains:
        """Return the same with its errors. Only the members of `reference` count."""
        sizes = coalitions.sum(axis=1, keepdims=True).clip(min=1)
        scale = self.game.recipients(sizes) / sizes
        sampling, model = self.judges.errors(coalitions, reference)
        expected = self.expected_gains(coalitions, reference)
        return Gains(expected, scale * sampling, scale * model, self.judges)
