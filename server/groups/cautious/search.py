"""Merge-and-split from everyone together, on clear gains: docs/groups.md, "The search"."""

from dataclasses import dataclass, replace
from typing import Final

import numpy as np

from fedtally.common.util.arrays import Booleans, Floats, Integers
from fedtally.server.groups.cautious.candidates import most_leavers, possible_leavers
from fedtally.server.groups.cautious.gains import DECIMALS, Gains, Payoffs, standard_errors
from fedtally.server.groups.merge_split import (
    EXHAUSTIVE_UP_TO,
    Move,
    Partition,
    everyone_alone,
    moved,
)

# Half of the chance of a false split goes to single members, and half to larger parts.
_HALVES: Final = 2


@dataclass(frozen=True)
class CautiousPartition(Partition):
    """The groups that this search ended with, which tries fewer kinds of move."""

    @property
    def every_merge_tried(self) -> bool:
        """Whether merges of two groups, and of all, are all that there are."""
        return len(self.groups) <= 3

    @property
    def every_regrouping_tried(self) -> bool:
        """Whether there is nothing to regroup. Otherwise only single members changed groups."""
        return len(self.groups) == 1


class CautiousSearch:
    """The search for groups that no set of members has clear reason to leave."""

    def __init__(self, payoffs: Payoffs, is_mislabelled: Booleans) -> None:
        self._payoffs = payoffs
        self._is_pareto = payoffs.game.settings.order == "pareto"
        self._is_mislabelled = is_mislabelled
        self._parts: dict[bytes, Booleans] = {}
        self._leavers: dict[bytes, Booleans | None] = {}
        self._are_apart: dict[bytes, bool] = {}

    def partition(self) -> CautiousPartition:
        """Split while a split is clear, and then join up whatever holds together.

        A merge or a regrouping makes only groups that don't split, so the search ends.
        """
        groups = np.ones((1, len(self._is_mislabelled)), dtype=bool)
        moves = []
        while move := self._split(groups) or self._merge(groups) or self._regroup(groups):
            moves.append(move)
            groups = moved(groups, move)
        return CautiousPartition(groups, tuple(moves))

    def parts_of(self, group: Booleans) -> Booleans:
        """Return the sets of members that are tried as leavers of a group: parts x members."""
        key = group.tobytes()
        if key not in self._parts:
            judges = self._payoffs.judges
            self._parts[key] = possible_leavers(group, judges, self._is_mislabelled[None])
        return self._parts[key]

    def tries(self, group: Booleans, sizes: Integers, *, at_most: bool = False) -> Integers:
        """Return the number of tries that a part of each size is one of, or a bound on that."""
        parts = most_leavers(int(group.sum())) if at_most else len(self.parts_of(group))
        return _HALVES * np.where(sizes == 1, group.sum(), parts)

    def open_splits(self, groups: Booleans, most: int) -> Booleans:
        """Return both sides of each split whose leavers gain most for their error, in order."""
        sides = []
        ratios = []
        for group in groups:
            parts = self.parts_of(group)
            leavers = parts[self._are_gaining(parts, group)]
            gains = self._payoffs.gains(leavers, group)
            sides.append(np.stack([leavers, group & ~leavers], axis=1))
            ratios.append(gains.total / np.hypot(*gains.total_errors).clip(min=10.0**-DECIMALS))
        ranking = np.argsort(-np.concatenate(ratios).round(DECIMALS), kind="stable")
        return np.concatenate(sides)[ranking[:most]].reshape(-1, groups.shape[1])

    def is_clear(self, first: Booleans, second: Booleans) -> bool:
        """Tell whether either of two groups would leave the other, if they were one."""
        key = first.tobytes() + second.tobytes()
        if key not in self._are_apart:
            sides = np.stack([first, second])
            # Counting the tries takes the union's rankings, and most gains are clear among more.
            self._are_apart[key] = any(
                self._would_leave(sides, first | second, most_tries=is_rough).any()
                for is_rough in (True, False)
            )
        return self._are_apart[key]

    def _split(self, groups: Booleans) -> Move | None:
        """Return the best clear split of the first group that has one."""
        for group in groups:
            leavers = self._leavers_of(group)
            if leavers is None:
                continue
            after = np.stack([leavers, group & ~leavers])
            if group.sum() > EXHAUSTIVE_UP_TO and after.sum(axis=1).min() == 1:
                # One at a time, a hundred members would need a hundred searches.
                single, rest = after[after.sum(axis=1).argsort()]
                followers = everyone_alone(len(rest))[rest]
                followers = followers[self._would_leave(followers, rest)]
                after = np.vstack([single, followers, rest & ~followers.any(axis=0)])
            return self._move(group[None], after[after.any(axis=1)])
        return None

    def _merge(self, groups: Booleans) -> Move | None:
        """Return the merge of two groups with the largest gain, among those that hold together."""
        is_willing = np.array([self._may_join(group, groups) for group in groups])
        pairs = groups[np.argwhere(np.triu(is_willing & is_willing.T, 1))]  # merges x 2 x members
        if not len(pairs):
            return None
        game = self._payoffs.game
        gains = game(pairs[:, 0] | pairs[:, 1]) - game(pairs[:, 0]) - game(pairs[:, 1])
        merges = [Move(p, p.any(axis=0)[None], gain) for p, gain in zip(pairs, gains, strict=True)]
        for merge in _best_first(merges):
            if not self.is_clear(*merge.before) and self._hold_together(merge.after):
                return merge
        return None

    def _may_join(self, group: Booleans, others: Booleans) -> Booleans:
        """Rule out at once the groups in which a member that is alone would clearly do worse."""
        if group.sum() > 1:
            return np.ones(len(others), dtype=bool)
        gains = self._payoffs.gains(others | group, group)
        losses = replace(gains, expected=-gains.expected)
        return ~losses.are_clear(_HALVES * (others | group).sum(axis=1))

    def _regroup(self, groups: Booleans) -> Move | None:
        """Return the best change of group by one member, among those that are clear."""
        transfers = []
        for source in groups[groups.sum(axis=1) > 1]:  # or else it would be a merge
            movers = everyone_alone(len(source))[source]
            for target in groups[~(groups & source).any(axis=1)]:
                before = np.stack([source, target])
                hopeful = self._with_expected_gain(movers, before)
                if not len(hopeful):  # errors take far longer, and only a gain needs them
                    continue
                transfers += [
                    self._move(before, np.stack([source & ~mover, target | mover]))
                    for mover in hopeful[self._should_move(hopeful, groups, before)]
                ]
        for transfer in _best_first(transfers):
            if self._hold_together(transfer.after):
                return transfer
        return None

    def _with_expected_gain(self, movers: Booleans, before: Booleans) -> Booleans:
        """Return the movers that `_should_move` might pass, if their gains had no error."""
        source, target = before
        own, left, joined = (
            self._payoffs.expected_gains(*change).sum(axis=1)
            for change in (
                (target | movers, source),
                (source & ~movers, source),
                (target | movers, target),
            )
        )
        is_gain: Booleans = own + left + joined > 0
        if self._is_pareto:
            is_gain = (own > 0) & (np.minimum(left, joined).round(DECIMALS) >= 0)
        return movers[is_gain]

    def _should_move(self, movers: Booleans, groups: Booleans, before: Booleans) -> Booleans:
        """Tell for each mover whether the order has it go from one group to the other."""
        source, target = before
        own = self._payoffs.gains(target | movers, source)
        left = self._payoffs.gains(source & ~movers, source)
        joined = self._payoffs.gains(target | movers, target)
        tries = len(source) * (len(groups) - 1)
        if not self._is_pareto:
            return (own + left + joined).are_clear(tries)
        others = np.minimum(left.total, joined.total).round(DECIMALS)
        is_agreed: Booleans = (others >= 0) & ~(left + joined).has_loser
        return is_agreed & (own.are_clear(tries))

    def _hold_together(self, groups: Booleans) -> bool:
        return all(self._leavers_of(group) is None for group in groups)

    def _leavers_of(self, group: Booleans) -> Booleans | None:
        """Return the part of a group that gains most by leaving, among those that clearly do."""
        key = group.tobytes()
        if key not in self._leavers:
            parts = self.parts_of(group)
            clear = parts[self._would_leave(parts, group)]
            self._leavers[key] = clear[self._merits(clear, group).argmax()] if len(clear) else None
        return self._leavers[key]

    def _merits(self, parts: Booleans, group: Booleans) -> Floats:
        """Return the total gain on both sides, by which to choose among parts that would leave."""
        leaving = self._payoffs.expected_gains(parts, group)
        gains = leaving + self._payoffs.expected_gains(group & ~parts, group)
        if self._is_pareto:
            # Members that share the pooled judge all want the best model, and that one leaves.
            pooled = ~self._payoffs.judges.has_own
            sharing = (parts & pooled).sum(axis=1, keepdims=True).clip(min=1)
            gains = np.where(pooled, leaving / sharing, gains)
        return np.asarray(gains.sum(axis=1).round(DECIMALS))

    def _would_leave(
        self, parts: Booleans, group: Booleans, *, most_tries: bool = False
    ) -> Booleans:
        """Tell which parts of a group have clear reason to leave it, even among `most_tries`."""
        # Errors take far longer than scores, and only a gain needs them.
        sheds = self._shed_wrong_labels(parts, group)
        would_leave = self._are_gaining(parts, group) | sheds
        leavers = parts[would_leave]
        tries = self.tries(group, leavers.sum(axis=1), at_most=most_tries)
        own = self._payoffs.gains(leavers, group)
        if self._is_pareto:
            is_clear = own.are_clear(tries) & self._are_worth_the_harm(own, leavers, group)
            is_clear = (is_clear | sheds[would_leave]) & ~own.has_loser
        else:
            both = own + self._payoffs.gains(group & ~leavers, group)
            is_clear = both.are_clear(tries) | sheds[would_leave]
        # Under either order, nobody is kept where it does clearly worse than alone.
        is_clear |= (leavers.sum(axis=1) == 1) & own.are_clear(tries)
        would_leave[would_leave] = is_clear
        return would_leave

    def _are_worth_the_harm(self, own: Gains, leavers: Booleans, group: Booleans) -> Booleans:
        """Tell where the rest lose no more than the leavers gain, or that gain is large.

        A gain is large beside the error of the score itself, and not only of a difference.
        """
        judges = self._payoffs.judges
        of_rest = self._payoffs.expected_gains(group & ~leavers, group).sum(axis=1)
        errors, _ = judges.total_errors(leavers * judges.score_errors(group), own.model)
        is_large = own.total > standard_errors(1) * errors
        return np.asarray(is_large | ((own.total + of_rest).round(DECIMALS) >= 0))

    def _shed_wrong_labels(self, parts: Booleans, group: Booleans) -> Booleans:
        """Tell which parts leave behind only members whose labels were found wrong, at no loss.

        The finding is itself evidence beyond chance, so such a split needs no margin.
        """
        is_sound = group & ~self._is_mislabelled
        sheds = np.asarray(is_sound.any() & parts[:, is_sound].all(axis=1))
        gains = self._payoffs.expected_gains(parts[sheds], group)
        if not self._is_pareto:
            gains += self._payoffs.expected_gains(group & ~parts[sheds], group)
        sheds[sheds] = gains.sum(axis=1).round(DECIMALS) >= 0
        return sheds

    def _are_gaining(self, parts: Booleans, group: Booleans) -> Booleans:
        gains = self._payoffs.expected_gains(parts, group).sum(axis=1)
        return np.asarray(gains.round(DECIMALS) > 0)

    def _move(self, before: Booleans, after: Booleans) -> Move:
        game = self._payoffs.game
        return Move(before, after, game(after).sum() - game(before).sum())


def _best_first(moves: list[Move]) -> list[Move]:
    largest = max((abs(move.gain) for move in moves), default=0) or 1
    return sorted(moves, key=lambda move: -round(move.gain / largest, DECIMALS))
