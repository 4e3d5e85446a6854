"""Merge-and-split: a search for a partition that no merge, split or regrouping improves.

See docs/groups.md, "Plain merge-and-split". A member's *payoff* is an even fraction of its
group's utility.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import combinations
from typing import Final, Literal

import numpy as np

from fedtally.common.util.arrays import Booleans, Floats, Integers
from fedtally.server.groups.subsets import best_partition, score_subsets
from fedtally.server.valuation.game import Game, all_coalitions, rounded

Order = Literal["utility", "pareto"]
"""Which moves are allowed: any that raises total utility, or only those where no member loses."""

# Up to this many groups, every merge is tried; up to this many members in a group, every split.
EXHAUSTIVE_UP_TO: Final = 12
# Each move must raise utility by more than this fraction of it, so the search can't go round.
_MARGIN: Final = 1e-8


@dataclass(frozen=True)
class Move:
    """One step of the search, which replaces some groups with others of the same members."""

    before: Booleans
    """Groups x members, as is `after`."""
    after: Booleans
    gain: float
    """The rise in total utility."""

    @property
    def kind(self) -> Literal["merge", "split", "regroup"]:
        """The kind of move. In a regrouping, two groups merge and at once split another way."""
        if len(self.before) == 1:
            return "split"
        return "merge" if len(self.after) == 1 else "regroup"


@dataclass(frozen=True)
class Partition:
    """The groups that the search ended with, and the moves that led to them."""

    groups: Booleans
    """Groups x members."""
    moves: tuple[Move, ...]

    @property
    def every_merge_tried(self) -> bool:
        """Whether it is stable against all merges, and not just those of two groups or of all."""
        return len(self.groups) <= EXHAUSTIVE_UP_TO

    @property
    def every_split_tried(self) -> bool:
        """Whether it is stable against all splits, and not just one member leaving, or all."""
        return bool(self.groups.sum(axis=1).max() <= EXHAUSTIVE_UP_TO)

    @property
    def every_regrouping_tried(self) -> bool:
        """Whether it is stable against all regroupings, and not just one member changing groups."""
        return bool(self.groups.shape[1] <= EXHAUSTIVE_UP_TO)


def merge_and_split(
    game: Game,
    start: Booleans,
    order: Order,
    benefit: Game | None = None,
    tolerances: Floats | float = 0.0,
    *,
    tolerates_losses: bool = False,
) -> Partition:
    """Move from the partition `start` until no move that `order` allows raises total utility.

    Under Pareto's order a harmful member, once in, can't be made to leave. So, if `benefit` is
    given, a merge must give a model whose benefit is near that of the merge with the highest
    payoff: within the least of its members' `tolerances`. With `tolerates_losses`, a loss within
    that tolerance doesn't block a merge either.
    """
    members = start.shape[1]
    rounded_game = rounded(game, members)
    rounded_benefit = None if benefit is None else rounded(benefit, members)
    search = _Search(rounded_game, order, rounded_benefit, tolerances, tolerates_losses)
    groups = start
    moves = []
    while move := search.split(groups) or search.merge(groups) or search.regroup(groups):
        moves.append(move)
        groups = moved(groups, move)
    return Partition(groups, tuple(moves))


def moved(groups: Booleans, move: Move) -> Booleans:
    """Return the partition after a move, with the groups in the order of their first members."""
    has_moved = move.before.any(axis=0)
    untouched = groups[~groups[:, has_moved].any(axis=1)]
    groups = np.concatenate([untouched, move.after])
    return groups[np.argsort(groups.argmax(axis=1))]


def everyone_alone(members: int) -> Booleans:
    """Return the partition in which each member is a group of its own."""
    return np.eye(members, dtype=bool)


def _group_indices(groups: Booleans) -> Integers:
    """Return the index of each member's group, and 0 for a member that is in none of them."""
    indices: Integers = groups.argmax(axis=0)
    return indices


class _Search:
    """The search for the best move of each kind that the order allows."""

    def __init__(
        self,
        game: Game,
        order: Order,
        benefit: Game | None,
        tolerances: Floats | float,
        tolerates_losses: bool,
    ) -> None:
        self._game = game
        self._is_pareto = order == "pareto"
        self._benefit = benefit
        self._tolerances = tolerances
        self._tolerates_losses = tolerates_losses
        self._unsplittable: set[bytes] = set()

    def merge(self, groups: Booleans) -> Move | None:
        """Return the merge with the largest gain, if any is allowed."""
        candidates = self._candidate_merges(groups)
        merged = candidates[:, _group_indices(groups)]  # merges x members
        utilities = self._game(merged)
        gains = utilities - candidates @ self._game(groups)
        payoffs = utilities / merged.sum(axis=1)
        floors = np.where(candidates, self._payoff_floors(groups), -np.inf).max(axis=1)
        tolerances = np.where(merged, self._tolerances, np.inf).min(axis=1)
        if self._tolerates_losses:
            floors -= tolerances
        allowed = (gains > _MARGIN * np.abs(utilities)) & (payoffs >= floors)
        if not allowed.any():
            return None
        if self._is_pareto and self._benefit:
            benefits = self._benefit(merged[allowed])
            best_benefit = benefits[payoffs[allowed].argmax()]
            allowed[allowed] = benefits >= best_benefit - tolerances[allowed]
        best = np.argmax(np.where(allowed, gains, -np.inf))
        return Move(groups[candidates[best]], merged[best, None], gains[best])

    def split(self, groups: Booleans) -> Move | None:
        """Return the best split of the first group that has one allowed."""
        for group in groups:
            if group.tobytes() in self._unsplittable:
                continue
            move = self._best_move((group[None], after) for after in self._candidate_splits(group))
            if move:
                return move
            self._unsplittable.add(group.tobytes())
        return None

    def regroup(self, groups: Booleans) -> Move | None:
        """Return the regrouping of two groups with the largest gain, if any is allowed."""
        if groups.shape[1] <= EXHAUSTIVE_UP_TO:
            pairs = map(np.stack, combinations(groups, 2))
            return self._best_move((pair, self._best_agreed_partition(pair)) for pair in pairs)
        return self._best_move(self._candidate_transfers(groups))

    def _candidate_merges(self, groups: Booleans) -> Booleans:
        """Return which groups join in each merge that is worth trying: merges x groups."""
        count = len(groups)
        if count <= EXHAUSTIVE_UP_TO:
            return all_coalitions(count)[1:]

        def best_paying(merges: Booleans) -> Booleans:
            best: Booleans = merges[self._payoffs(merges[:, _group_indices(groups)]).argmax()]
            return best

        single = np.eye(count, dtype=bool)
        first, second = np.triu_indices(count, 1)
        pairs = single[first] | single[second]
        chain = [best_paying(pairs)]
        while not chain[-1].all():  # the best pair grows by the best group at each step
            chain.append(best_paying(chain[-1] | single[~chain[-1]]))
        return np.concatenate([pairs, chain])

    def _candidate_splits(self, group: Booleans) -> list[Booleans]:
        """Return the partitions of one group that are worth trying."""
        if group.sum() <= EXHAUSTIVE_UP_TO:
            return [self._best_agreed_partition(group[None])]
        all_alone = everyone_alone(len(group))[group]
        one_leaves = [np.stack([group & ~leaver, leaver]) for leaver in all_alone]
        return [all_alone, *one_leaves]

    def _candidate_transfers(self, groups: Booleans) -> Iterator[tuple[Booleans, Booleans]]:
        """Yield two groups, before and after, for each transfer of a member that gains utility."""
        utilities = self._game(groups)
        movers = everyone_alone(groups.shape[1])
        for mover, source in zip(movers, _group_indices(groups), strict=True):
            remaining = groups[source] & ~mover
            if not remaining.any():  # that would be a merge
                continue
            gains_on_joining = self._game(groups | mover) - utilities
            gains = gains_on_joining + self._game(remaining[None]) - utilities[source]
            for target in np.flatnonzero(gains > 0):
                if target != source:
                    yield groups[[source, target]], np.stack([remaining, groups[target] | mover])

    def _best_agreed_partition(self, before: Booleans) -> Booleans:
        """Return the best way to divide these groups' members anew that all would agree to."""
        involved = np.logical_or.reduce(before)
        subsets = all_coalitions(involved.sum())
        table = score_subsets(self._game, involved)
        member_floors = self._payoff_floors(before)[_group_indices(before)[involved]]
        subset_floors = np.where(subsets, member_floors, -np.inf).max(axis=1)
        is_agreed = table / subsets.sum(axis=1).clip(min=1) >= subset_floors
        return best_partition(np.where(is_agreed, table, -np.inf), involved)

    def _best_move(self, changes: Iterable[tuple[Booleans, Booleans]]) -> Move | None:
        """Return the allowed move with the largest gain, among groups before and after."""
        moves = []
        for before, after in changes:
            old_total = self._game(before).sum()
            new_total = self._game(after).sum()
            floors = self._payoff_floors(before)[_group_indices(before)]
            payoffs = self._payoffs(after)[_group_indices(after)]
            is_agreed = (payoffs >= floors)[after.any(axis=0)].all()
            if is_agreed and new_total - old_total > _MARGIN * abs(new_total):
                moves.append(Move(before, after, new_total - old_total))
        return max(moves, key=lambda move: move.gain, default=None)

    def _payoffs(self, groups: Booleans) -> Floats:
        payoffs: Floats = self._game(groups) / groups.sum(axis=1)
        return payoffs

    def _payoff_floors(self, groups: Booleans) -> Floats:
        """Return the least payoff that each group's members would move for."""
        return self._payoffs(groups) if self._is_pareto else np.full(len(groups), -np.inf)
