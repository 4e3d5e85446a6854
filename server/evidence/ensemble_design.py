"""Which teachers travel together, and which of their ensembles members judge.

docs/holdouts.md, "Who judges what", has the rules.
"""

import math
from collections.abc import Sequence
from itertools import compress

import numpy as np

from fedtally.common.util.arrays import Booleans, Floats, Integers
from fedtally.server.evidence.judgements import Subject


def blocks_of(names: Sequence[str], most: int, rng: np.random.Generator) -> list[list[str]]:
    """Deal the members at random into the fewest blocks of at most `most`, each in their order."""
    blocks = np.array_split(rng.permutation(len(names)), math.ceil(len(names) / most))
    return [[names[index] for index in sorted(block)] for block in blocks]


def designed_coalitions(members: int, ensembles: int, rng: np.random.Generator) -> Booleans:
    """Return each member alone, and up to `ensembles` larger coalitions: coalitions x members.

    The larger ones are all that there are, if that many are allowed. Otherwise they are everyone,
    and others whose size s has a chance of about 1/s, since a member adds most to a small
    coalition. Members are dealt from shuffled decks, so that each is in about as many.
    """
    alone = np.eye(members, dtype=bool)
    if 2**members - 1 - members <= ensembles:
        every = (np.arange(2**members)[:, None] >> np.arange(members) & 1).astype(bool)
        return np.vstack([alone, every[every.sum(axis=1) > 1]])
    chosen = {tuple(range(members)): None}
    uses = np.zeros(members)
    while len(chosen) < ensembles:
        size = int(2 * (members / 2) ** rng.random())
        # The least used come first, with enough chance that every coalition can be drawn.
        order = np.argsort(uses - uses.mean() + rng.gumbel(size=members))
        coalition = tuple(sorted(order[:size].tolist()))
        uses[order[:size]] += 1
        chosen[coalition] = None
    return np.vstack([alone, *(np.isin(np.arange(members), each) for each in chosen)])


def mixes_of(coalitions: Booleans, examples: Integers) -> Floats | None:
    """Return each teacher's weight in each coalition's ensemble, or None if each is alone.

    As in the ensemble forecast, a teacher counts by the square of its member's examples.
    """
    if (coalitions.sum(axis=1) == 1).all():
        return None
    mixes: Floats = coalitions * examples.astype(np.float64) ** 2
    return mixes


def subjects_of(coalitions: Booleans, names: Sequence[str]) -> tuple[Subject, ...]:
    """Return each coalition's subject: a teacher, or an ensemble of teachers."""
    groups = (tuple(compress(names, row)) for row in coalitions)
    return tuple(
        Subject(kind="teacher" if len(group) == 1 else "ensemble", members=group)
        for group in groups
    )
