"""The partition with the largest total utility: docs/groups.md, "The optimum"."""

from dataclasses import dataclass
from typing import Final

import numpy as np

from fedtally.common.util.arrays import Booleans
from fedtally.server.groups.bound import upper_bound
from fedtally.server.groups.game import GroupGame
from fedtally.server.groups.merge_split import everyone_alone, merge_and_split
from fedtally.server.groups.subsets import best_partition, score_subsets
from fedtally.server.valuation.game import Game, rounded

# A bound within this fraction of a total is that total, as far as the solver can tell.
_SOLVER_TOLERANCE: Final = 1e-6


@dataclass(frozen=True)
class Optimum:
    """The best partition that was found, and how much better any other could be."""

    groups: Booleans
    """Groups x members."""
    total: float
    """The sum of the groups' utilities."""
    bound: float
    """No partition has a larger total."""

    @property
    def proved(self) -> bool:
        """Whether no partition is better."""
        return self.bound == self.total


def optimum_of(game: GroupGame, known: Booleans, *, is_costly: bool = False) -> Optimum:
    """Return the best partition of a few members, or for many the best that a search finds.

    It is never worse than the partition that is already `known`. If the game `is_costly` to score,
    the search starts from there alone.
    """
    members = known.shape[1]
    rounded_game = rounded(game, members)

    if members <= game.settings.exact_up_to:
        everyone = np.ones(members, dtype=bool)
        exact = best_partition(score_subsets(rounded_game, everyone), everyone)
        groups = _best_of([known, exact], rounded_game)
        total = game(groups).sum()
        return Optimum(groups, total, bound=total)

    starts = [known]
    if not is_costly:
        starts += [everyone_alone(members), _best_round_robin(rounded_game, members)]
    found = [merge_and_split(game, start, "utility").groups for start in starts]
    return best_found(game, found)


def best_found(game: GroupGame, partitions: list[Booleans]) -> Optimum:
    """Return the best of some partitions, with a bound on all others."""
    groups = _best_of(partitions, rounded(game, partitions[0].shape[1]))
    total = game(groups).sum()
    bound = upper_bound(game, groups)
    has_gap = bound - total > _SOLVER_TOLERANCE * abs(total)
    return Optimum(groups, total, bound if has_gap else total)


def _best_round_robin(game: Game, members: int) -> Booleans:
    """Deal the members out, strongest first, into whichever number of groups does best."""
    ranks = np.argsort(np.argsort(-game(everyone_alone(members)), kind="stable"))
    partitions = [ranks % count == np.arange(count)[:, None] for count in range(1, members + 1)]
    return _best_of(partitions, game)


def _best_of(partitions: list[Booleans], game: Game) -> Booleans:
    """Return the partition with the largest total, and the first of them in a tie."""
    return max(partitions, key=lambda groups: game(groups).sum())
