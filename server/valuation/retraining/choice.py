"""Choosing which coalitions to train: docs/retraining.md, "Which coalitions are trained"."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import combinations, compress
from typing import Final

import numpy as np

from fedtally.common.seeds import generator
from fedtally.common.study.settings import Settings
from fedtally.common.util.arrays import Booleans, Integers
from fedtally.server.evidence.parts import CoalitionTraining, coalitions_of
from fedtally.server.evidence.schema import Evidence
from fedtally.server.valuation.game import distinct_coalitions
from fedtally.server.valuation.retraining.design import (
    MOST_CANDIDATES,
    Trainings,
    Valuer,
    first_that_fit,
    most_informative,
)
from fedtally.server.valuation.retraining.estimator import Estimator
from fedtally.server.valuation.retraining.judge import real_trainings
from fedtally.server.valuation.retraining.measured import MEASURED_BY

# Those that are wanted, and repeats, each get at most one training in this many.
_ONE_IN: Final = 4
# The choice values a variant for each candidate, so it samples coalitions sooner than the report.
_EXACT_UP_TO: Final = 11


def trainings_for_all(evidence: Evidence) -> int:
    """Return the budget that trains every coalition that is allowed and still untrained."""
    smallest = evidence.metadata.settings.valuation.smallest_coalition
    return _untrained(len(evidence.names), smallest, real_trainings(evidence))


def choose_trainings(
    evidence: Evidence,
    estimator: Estimator,
    budget: int,
    *,
    wanted: Booleans,
    limits: Mapping[str, int],
) -> list[CoalitionTraining]:
    """Return everyone's training if no part has it, and then at most `budget` new ones.

    `wanted` is coalitions x members, the most important first. `limits` are the most trainings
    that a member may be in, not counting everyone's.
    """
    settings = evidence.metadata.settings
    done = real_trainings(evidence)
    chosen = choose_among(evidence.names, settings, estimator, done, budget, wanted, limits)
    everyone = CoalitionTraining(members=evidence.names)
    in_parts = any(everyone in part.metadata.trainings for part in evidence.parts)
    return chosen if in_parts else [everyone, *chosen]


def choose_among(
    names: Sequence[str],
    settings: Settings,
    estimator: Estimator,
    done: Sequence[CoalitionTraining],
    budget: int,
    wanted: Booleans,
    limits: Mapping[str, int],
) -> list[CoalitionTraining]:
    """Return at most `budget` trainings beside everyone's and those `done`: the repeats last."""
    members = len(names)
    smallest = settings.valuation.smallest_coalition
    valuer = _valuer(names, settings)
    rng = generator(settings.seed, "retraining choice", len(done))
    done = list(dict.fromkeys([*done, CoalitionTraining(members=tuple(names))]))
    given = Trainings(coalitions_of(done, names), np.array([each.repeat for each in done]))
    untrained = _untrained(members, smallest, done)
    repeats = budget - untrained if budget >= untrained else _repeats_due(given, budget)
    allowed = np.array([min(limits.get(name, budget), budget) for name in names])

    def room() -> Integers:
        left: Integers = allowed - chosen.coalitions.sum(axis=0)
        return left

    chosen = first_that_fit(_new(wanted, given, smallest), budget // _ONE_IN, allowed)
    count = budget - repeats - len(chosen)
    drawn = _candidates(room() > 0, smallest, len(given) + max(budget, MOST_CANDIDATES), rng)
    candidates = _new(drawn, given + chosen, smallest)
    chosen += most_informative(estimator, valuer, given + chosen, candidates, count, room())
    candidates = _next_repeats(given + chosen, smallest)
    repeats = min(repeats, budget - len(chosen))
    chosen += most_informative(estimator, valuer, given + chosen, candidates, repeats, room())
    return [
        CoalitionTraining(members=tuple(compress(names, coalition)), repeat=repeat)
        for coalition, repeat in zip(chosen.coalitions, chosen.repeats.tolist(), strict=True)
    ]


def _untrained(members: int, smallest: int, done: Sequence[CoalitionTraining]) -> int:
    sizes = range(smallest, members)
    trained = {each.members for each in done if each.repeat == 0}
    return sum(math.comb(members, size) for size in sizes) - sum(len(c) in sizes for c in trained)


def _repeats_due(given: Trainings, budget: int) -> int:
    """Return how many of `budget` are repeats: a fraction of it, up to one a member in all."""
    members = given.coalitions.shape[1]
    return max(0, min(budget // _ONE_IN, members - int(np.count_nonzero(given.repeats))))


def _valuer(names: Sequence[str], settings: Settings) -> Valuer:
    """Return the study's rule of division, made linear, and on the least sample that it takes."""
    rough = settings.valuation.model_copy(
        update={
            "utility": "linear",
            "exact_up_to": _EXACT_UP_TO,
            "max_coalitions": 1,
            "prune_below": 0.0,
        }
    )
    settings = settings.model_copy(update={"valuation": rough})
    return lambda game: MEASURED_BY.values_among(game, names, settings)


def _candidates(
    is_willing: Booleans, smallest: int, count: int, rng: np.random.Generator
) -> Booleans:
    """Return at least `count` coalitions of the willing members in a random order, or all."""
    willing = int(is_willing.sum())
    sizes = range(smallest, willing + 1)
    if sum(math.comb(willing, size) for size in sizes) <= 2 * count:
        subsets = [subset for size in sizes for subset in combinations(range(willing), size)]
        rows = np.zeros((len(subsets), willing), dtype=bool)
        for row, subset in zip(rows, subsets, strict=True):
            row[list(subset)] = True
        # A coalition of a rare size counts for more in the values, so it tends to come first.
        rarities = np.array([1 / math.comb(willing, len(subset)) for subset in subsets])
        rows = rows[np.argsort(rng.exponential(size=len(rows)) / rarities, kind="stable")]
    else:
        rows = np.empty((0, willing), dtype=bool)
        # Small coalitions differ most.
        odds = 1 / np.array(sizes)
        while len(rows) < count:
            drawn = rng.choice(sizes, (count, 1), p=odds / odds.sum())
            rows = distinct_coalitions(
                np.vstack([rows, rng.permuted(np.arange(willing) < drawn, axis=1)])
            )
    coalitions = np.zeros((len(rows), len(is_willing)), dtype=bool)
    coalitions[:, is_willing] = rows
    return coalitions


def _new(coalitions: Booleans, given: Trainings, smallest: int) -> Trainings:
    """Return the first training of each of the coalitions that is large enough and lacks it."""
    trained = distinct_coalitions(given.coalitions[given.repeats == 0])
    new = distinct_coalitions(np.vstack([trained, coalitions]))[len(trained) :]
    new = new[new.sum(axis=1) >= smallest]
    return Trainings(new, np.zeros(len(new), dtype=np.int64))


def _next_repeats(given: Trainings, smallest: int) -> Trainings:
    """Return one more repeat of each coalition that is trained and large enough."""
    latest: Counter[bytes] = Counter()
    for coalition, repeat in zip(given.coalitions, given.repeats.tolist(), strict=True):
        latest[coalition.tobytes()] = max(latest[coalition.tobytes()], repeat)
    coalitions = distinct_coalitions(given.coalitions)
    coalitions = coalitions[coalitions.sum(axis=1) >= smallest]
    repeats = [latest[coalition.tobytes()] + 1 for coalition in coalitions]
    return Trainings(coalitions, np.array(repeats, dtype=np.int64))
