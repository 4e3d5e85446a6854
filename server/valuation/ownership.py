"""Which of the members that are being valued have the same owner: docs/money.md, "Owners"."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from fedtally.common.study.owners import owners_of
from fedtally.common.study.settings import Settings
from fedtally.common.util.arrays import Booleans, Floats, Integers
from fedtally.server.valuation.game import Game


@dataclass(frozen=True)
class Ownership:
    """A partition of some members among their owners."""

    names: tuple[str, ...]
    """The owners', in the order of their first members."""
    owner_of: Integers
    """For each member, its owner's index in `names`."""

    @classmethod
    def of(cls, members: Sequence[str], settings: Settings) -> Self:
        """Return the study's owners of these members. An owner of none of them is left out."""
        return cls.from_names(owners_of(settings.owners, members))

    @classmethod
    def from_names(cls, owners: Sequence[str]) -> Self:
        """Return the partition in which each member has the owner that is named at its index."""
        names = tuple(dict.fromkeys(owners))
        return cls(names, np.array([names.index(owner) for owner in owners]))

    @property
    def coalitions(self) -> Booleans:
        """Each owner's members: owners x members."""
        coalitions: Booleans = np.arange(len(self.names))[:, None] == self.owner_of
        return coalitions

    @property
    def sizes(self) -> Integers:
        """Each owner's number of members."""
        return np.bincount(self.owner_of)

    def totals(self, by_member: Floats) -> Floats:
        """Sum members x any further axis over each owner's members: owners x that axis."""
        totals: Floats = self.coalitions @ by_member
        return totals

    def game_among_owners(self, game: Game) -> Game:
        """Return the game whose players are the owners, each of which brings all its members."""
        return lambda coalitions: game(coalitions[:, self.owner_of])
