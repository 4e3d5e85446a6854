"""Merge-and-split: from everyone alone to a partition that no merge or split improves."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations
from typing import Final, Literal

import numpy as np

from fedtally.common.util.arrays import Booleans, Floats
from fedtally.server.groups.subsets import best_parts, table_of
from fedtally.server.valuation.game import Game, all_coalitions, rounded

Order = Literal["utility", "pareto"]

# Up to this many groups, every merge is tried; up to this many members in a group, every split.
EXHAUSTIVE_UP_TO: Final = 12
# Each move must raise total utility by more than this part of it, so the search can't go round.
_MARGIN: Final = 1e-8


@dataclass(frozen=True)
class Move:
    before: Booleans
    """A row a group, as is `after`."""
    after: Booleans
    gain: float

    @property
    def kind(self) -> Literal["merge", "split", "regroup"]:
        """In a regrouping, two groups merge and at once split another way."""
        if len(self.before) == 1:
            return "split"
        return "merge" if len(self.after) == 1 else "regroup"


@dataclass(frozen=True)
class Partition:
    groups: Booleans
    moves: tuple[Move, ...]

    @property
    def every_merge_tried(self) -> bool:
        """Otherwise it is stable against merging any two groups, or all of them."""
        return len(self.groups) <= EXHAUSTIVE_UP_TO

    @property
    def every_split_tried(self) -> bool:
        """Otherwise its large groups are stable against any one member leaving, or all."""
        return bool(self.groups.sum(axis=1).max() <= EXHAUSTIVE_UP_TO)

    @property
    def every_regrouping_tried(self) -> bool:
        """Otherwise it is stable against any one member changing groups."""
        return bool(self.groups.shape[1] <= EXHAUSTIVE_UP_TO)


def merge_and_split(
    game: Game,
    start: Booleans,
    order: Order,
    benefit: Game | None = None,
    doubts: Floats | float = 0.0,
) -> Partition:
    """A member's payoff is an even part of its group's utility.

    Under Pareto's order a harmful member, once in, can't be made to leave. So a merge must give a
    model whose `benefit` is near that of the merge with the highest payoff: within the least of
    its members' `doubts`.
    """
    groups, moves, members = start, [], start.shape[1]
    search = _Search(rounded(game, members), order, benefit and rounded(benefit, members), doubts)
    while move := search.split(groups) or search.merge(groups) or search.regroup(groups):
        moves.append(move)
        untouched = groups[~groups[:, move.before.any(axis=0)].any(axis=1)]
        groups = np.concatenate([untouched, move.after])
        groups = groups[np.argsort(groups.argmax(axis=1))]
    return Partition(groups, tuple(moves))


def everyone_alone(members: int) -> Booleans:
    return np.eye(members, dtype=bool)


class _Search:
    """Each public method gives the best move of its kind that the order allows, if any."""

    def __init__(
        self, game: Game, order: Order, benefit: Game | None, doubts: Floats | float
    ) -> None:
        self._game, self._is_pareto = game, order == "pareto"
        self._benefit, self._doubts = benefit, doubts
        self._whole: set[bytes] = set()

    def merge(self, groups: Booleans) -> Move | None:
        picks = self._merges(groups)
        merged = picks[:, groups.argmax(axis=0)]
        worth = self._game(merged)
        gains, payoffs = worth - picks @ self._game(groups), worth / merged.sum(axis=1)
        allowed = gains > _MARGIN * np.abs(worth)
        allowed &= payoffs >= np.where(picks, self._floors(groups), -np.inf).max(axis=1)
        if not allowed.any():
            return None
        if self._is_pareto and self._benefit:
            benefits = self._benefit(merged[allowed])
            doubts = np.where(merged[allowed], self._doubts, np.inf).min(axis=1)
            allowed[allowed] = benefits >= benefits[payoffs[allowed].argmax()] - doubts
        best = np.argmax(np.where(allowed, gains, -np.inf))
        return Move(groups[picks[best]], merged[best, None], gains[best])

    def split(self, groups: Booleans) -> Move | None:
        for group in groups:
            if group.tobytes() not in self._whole:
                if move := self._best((group[None], parts) for parts in self._splits(group)):
                    return move
                self._whole.add(group.tobytes())
        return None

    def regroup(self, groups: Booleans) -> Move | None:
        if groups.shape[1] <= EXHAUSTIVE_UP_TO:
            pairs = map(np.stack, combinations(groups, 2))
            return self._best((pair, self._best_parts(pair)) for pair in pairs)
        return self._best(self._changes_of_group(groups))

    def _merges(self, groups: Booleans) -> Booleans:
        """A row a merge, and a column a group."""
        count, group_of = len(groups), groups.argmax(axis=0)
        if count <= EXHAUSTIVE_UP_TO:
            return all_coalitions(count)[1:]
        single = np.eye(count, dtype=bool)
        first, second = np.triu_indices(count, 1)
        pairs = single[first] | single[second]
        chain = [pairs[self._payoffs(pairs[:, group_of]).argmax()]]
        while not chain[-1].all():  # the best pair grows by the best group at each step
            larger = chain[-1] | single[~chain[-1]]
            chain.append(larger[self._payoffs(larger[:, group_of]).argmax()])
        return np.concatenate([pairs, chain])

    def _splits(self, group: Booleans) -> list[Booleans]:
        if group.sum() <= EXHAUSTIVE_UP_TO:
            return [self._best_parts(group[None])]
        alone = everyone_alone(len(group))[group]
        return [alone, *(np.stack([group & ~leaver, leaver]) for leaver in alone)]

    def _changes_of_group(self, groups: Booleans) -> Iterator[tuple[Booleans, Booleans]]:
        """Those that raise the total. A member that is alone would merge, so it is passed over."""
        worth, alone = self._game(groups), everyone_alone(groups.shape[1])
        for mover, own in zip(alone, groups.argmax(axis=0), strict=True):
            if (left := groups[own] & ~mover).any():
                gains = self._game(groups | mover) - worth + self._game(left[None]) - worth[own]
                for other in np.flatnonzero(gains > 0):
                    if other != own:
                        yield groups[[own, other]], np.stack([left, groups[other] | mover])

    def _best_parts(self, before: Booleans) -> Booleans:
        """The best way to divide these groups' members anew that all would agree to."""
        inside = np.logical_or.reduce(before)
        subsets, table = all_coalitions(inside.sum()), table_of(self._game, inside)
        floors = self._floors(before)[before.argmax(axis=0)[inside]]
        least = np.where(subsets, floors, -np.inf).max(axis=1)
        is_agreed = table / subsets.sum(axis=1).clip(min=1) >= least
        return best_parts(np.where(is_agreed, table, -np.inf), inside)

    def _best(self, changes: Iterator[tuple[Booleans, Booleans]]) -> Move | None:
        moves = []
        for before, after in changes:
            old, new, inside = self._game(before).sum(), self._game(after).sum(), after.any(axis=0)
            floors = self._floors(before)[before.argmax(axis=0)]
            is_agreed = (self._payoffs(after)[after.argmax(axis=0)] >= floors)[inside].all()
            if is_agreed and new - old > _MARGIN * abs(new):
                moves.append(Move(before, after, new - old))
        return max(moves, key=lambda move: move.gain, default=None)

    def _payoffs(self, groups: Booleans) -> Floats:
        payoffs: Floats = self._game(groups) / groups.sum(axis=1)
        return payoffs

    def _floors(self, groups: Booleans) -> Floats:
        """The least payoff that each group's members would move for."""
        return self._payoffs(groups) if self._is_pareto else np.full(len(groups), -np.inf)
