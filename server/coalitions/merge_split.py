"""Merge-and-split: from everyone alone to a partition that no merge or split improves."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Final, Literal

import numpy as np

from fedtally.server.valuation.game import Game

Group = frozenset[int]
Order = Literal["utility", "pareto"]

# Up to this many groups, every merge is tried; up to this many members in a group, every split.
EXHAUSTIVE_UP_TO: Final = 12
# Each move must raise total utility by more than this part of it, so the search can't go round.
_MARGIN: Final = 1e-9


@dataclass(frozen=True)
class Move:
    before: tuple[Group, ...]
    after: tuple[Group, ...]
    gain: float

    @property
    def kind(self) -> Literal["merge", "split"]:
        return "merge" if len(self.after) == 1 else "split"


@dataclass(frozen=True)
class Partition:
    groups: tuple[Group, ...]
    payoffs: tuple[float, ...]
    """Each member's even part of its group's utility."""
    moves: tuple[Move, ...]

    @property
    def every_merge_tried(self) -> bool:
        """Otherwise it is stable against merging any two groups, or all of them."""
        return len(self.groups) <= EXHAUSTIVE_UP_TO

    @property
    def every_split_tried(self) -> bool:
        """Otherwise its large groups are stable against any one member leaving, or all."""
        return max(map(len, self.groups)) <= EXHAUSTIVE_UP_TO


def merge_and_split(game: Game, members: int, order: Order) -> Partition:
    """Take the best allowed split or smallest merge, again and again, until none is left."""
    search = _Search(game, members, order)
    groups = [Group([member]) for member in range(members)]
    search.score(groups)
    moves = []
    while move := search.best_move(groups):
        moves.append(move)
        groups = sorted([*(g for g in groups if g not in move.before), *move.after], key=min)
    payoffs = {member: search.payoff(group) for group in groups for member in group}
    return Partition(tuple(groups), tuple(payoffs[m] for m in range(members)), tuple(moves))


class _Search:
    def __init__(self, game: Game, members: int, order: Order) -> None:
        self._game, self._members, self._order = game, members, order
        self._utility: dict[Group, float] = {}
        self._splits: dict[Group, list[Move]] = {}

    def score(self, groups: Iterable[Group]) -> None:
        new = [group for group in dict.fromkeys(groups) if group not in self._utility]
        if not new:
            return
        coalitions = np.zeros((len(new), self._members), dtype=bool)
        for row, group in zip(coalitions, new, strict=True):
            row[list(group)] = True
        self._utility.update(zip(new, self._game(coalitions).tolist(), strict=True))

    def payoff(self, group: Group) -> float:
        return self._utility[group] / len(group)

    def best_move(self, groups: Sequence[Group]) -> Move | None:
        for group in groups:
            if group not in self._splits:
                self._splits[group] = self._moves([((group,), p) for p in self._parts_of(group)])
        moves = [move for group in groups for move in self._splits[group]]
        # Fewest groups first. In one great merge a harmful member would slip in with the rest, who
        # all gain, and under Pareto's order it could never be made to leave.
        count = len(groups)
        for size in range(2, count + 1) if count <= EXHAUSTIVE_UP_TO else (2, count):
            merges = combinations(groups, size)
            moves += self._moves([(merged, (Group().union(*merged),)) for merged in merges])
            if moves:
                break
        return max(moves, key=lambda move: move.gain, default=None)

    def _moves(self, changes: list[tuple[tuple[Group, ...], tuple[Group, ...]]]) -> list[Move]:
        """The changes that the order allows."""
        self.score(group for _, after in changes for group in after)
        moves = []
        for before, after in changes:
            old, new = (sum(self._utility[group] for group in side) for side in (before, after))
            if new - old > _MARGIN * (abs(old) + abs(new)) and self._agreed(before, after):
                moves.append(Move(before, after, new - old))
        return moves

    def _agreed(self, before: Sequence[Group], after: Sequence[Group]) -> bool:
        # One side is a single group, so this compares each member with itself.
        return self._order == "utility" or (
            min(map(self.payoff, after)) >= max(map(self.payoff, before))
        )

    def _parts_of(self, group: Group) -> list[tuple[Group, ...]]:
        if len(group) <= EXHAUSTIVE_UP_TO:
            return [self._best_parts(group)]
        alone = tuple(Group([member]) for member in sorted(group))
        return [alone, *((group - leaver, leaver) for leaver in alone)]

    def _best_parts(self, group: Group) -> tuple[Group, ...]:
        """The best partition of `group` into parts that would agree, by dynamic programming."""
        subsets = [Group()]
        for member in sorted(group):
            subsets += [subset | {member} for subset in subsets]
        self.score(subsets[1:])
        worth = [
            self._utility[subset] if subset and self._agreed([group], [subset]) else -np.inf
            for subset in subsets
        ]
        best, first_part = [0.0, *worth[1:]], list(range(len(subsets)))
        for whole in range(1, len(subsets)):
            lowest = whole & -whole
            companions = others = whole ^ lowest
            while companions:
                companions = (companions - 1) & others
                part = companions | lowest
                if (total := worth[part] + best[whole ^ part]) > best[whole]:
                    best[whole], first_part[whole] = total, part
        parts, left = [], len(subsets) - 1
        while left:
            parts.append(subsets[first_part[left]])
            left ^= first_part[left]
        return tuple(parts)
