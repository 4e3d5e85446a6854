"""The partition with the largest total utility, or the best that a search finds."""

from dataclasses import dataclass
from typing import Final

import numpy as np

from fedtally.common.util.arrays import Booleans
from fedtally.server.groups.bound import upper_bound
from fedtally.server.groups.game import GroupGame
from fedtally.server.groups.merge_split import everyone_alone, merge_and_split
from fedtally.server.groups.subsets import best_parts, table_of
from fedtally.server.valuation.game import rounded

# A bound within this part of a total is that total, as far as the solver can tell.
_SOLVER_TOLERANCE: Final = 1e-6


@dataclass(frozen=True)
class Optimum:
    groups: Booleans
    total: float
    bound: float
    """No partition has a larger total."""

    @property
    def proved(self) -> bool:
        return self.bound == self.total


def optimum_of(game: GroupGame, known: Booleans) -> Optimum:
    """It is never worse than the partition that is `known`."""
    members = known.shape[1]
    steady, everyone = rounded(game, members), np.ones(members, dtype=bool)

    def best(*partitions: Booleans) -> Booleans:
        return max(partitions, key=lambda groups: steady(groups).sum())

    if members <= game.settings.exact_up_to:
        groups = best(known, best_parts(table_of(steady, everyone), everyone))
        return Optimum(groups, game(groups).sum(), game(groups).sum())

    places = np.argsort(np.argsort(-steady(everyone_alone(members)), kind="stable"))
    dealt = best(*(places % count == np.arange(count)[:, None] for count in range(1, members + 1)))
    starts = (known, everyone_alone(members), dealt)
    groups = best(*(merge_and_split(game, start, "utility").groups for start in starts))
    total, bound = game(groups).sum(), upper_bound(game, groups)
    return Optimum(
        groups, total, bound if bound - total > _SOLVER_TOLERANCE * abs(total) else total
    )
