"""The sets of members that might leave a group: docs/groups.md, "The search"."""

from typing import Final

import numpy as np

from fedtally.common.seeds import generator
from fedtally.common.util.arrays import Booleans, Floats, Integers
from fedtally.server.groups.cautious.judges import Judges
from fedtally.server.groups.merge_split import EXHAUSTIVE_UP_TO, everyone_alone
from fedtally.server.valuation.game import all_coalitions

_RANKINGS: Final = 3
_RANKING_DECIMALS: Final = 6
_MOST_PARTNERS: Final = 48


def possible_leavers(group: Booleans, judges: Judges, known: Booleans) -> Booleans:
    """Return the parts of a group that are worth trying, each once: parts x members.

    A small group has all its parts tried. A large one has each member, the first members of some
    rankings, its members within each row of `known`, and the rest beside each of those.
    """
    size = int(group.sum())
    if size <= EXHAUSTIVE_UP_TO:
        within = all_coalitions(size)
    else:
        ranks = np.argsort(np.argsort(_rankings(group, judges), kind="stable"))
        firsts = (ranks[:, None] < np.arange(size)[:, None]).reshape(-1, size)
        sides = np.vstack([everyone_alone(size), firsts, known[:, group]])
        within = np.unique(np.vstack([sides, ~sides]), axis=0)
    within = within[within.any(axis=1) & ~within.all(axis=1)]
    parts = np.zeros((len(within), len(group)), dtype=bool)
    parts[:, group] = within
    return parts


def most_leavers(size: int) -> int:
    """Return a bound on the number of `possible_leavers`, given one known row, without scoring."""
    return 2**size if size <= EXHAUSTIVE_UP_TO else 2 * ((1 + _RANKINGS) * size + 1)


def _rankings(group: Booleans, judges: Judges) -> Floats:
    """Return three numbers to rank a group's members by: 3 x its members.

    They are how well the rest do without a member, how well others do in a pair with it, and which
    of two camps it pairs well with.
    """
    alone = everyone_alone(len(group))[group]
    without = judges.mean_scores(group & ~alone)
    partners = _partners(group)
    pairs = everyone_alone(len(group))[partners, None] | alone
    # A row has one partner's score in a pair with each member.
    paired = np.array([judges.scores_for(*each) for each in zip(partners, pairs, strict=True)])

    centred = paired - paired.mean(axis=0) - paired.mean(axis=1, keepdims=True) + paired.mean()
    _, strengths, directions = np.linalg.svd(centred, full_matrices=False)
    camps = (strengths[0] * directions[0]).round(_RANKING_DECIMALS)
    camps *= np.sign(camps[np.abs(camps).argmax()])  # a direction's sign is arbitrary
    return np.stack([without, paired.mean(axis=0), camps]).round(_RANKING_DECIMALS)


def _partners(group: Booleans) -> Integers:
    """Return the members that every member is paired with: all, or a large group's sample.

    One order serves every group, so that groups which are much alike need the same pairs.
    """
    order = generator(0, "partners").permutation(len(group))
    return np.sort(order[group[order]][:_MOST_PARTNERS])
