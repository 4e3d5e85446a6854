"""The truth that every method estimates: each coalition's accuracy after really training it."""

from collections import deque
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import compress
from pathlib import Path

import numpy as np

from fedtally.bench.case import Arena, Case
from fedtally.bench.ledger import Ledger, key_of
from fedtally.bench.stacks import COALITIONS_A_STACK, train_stacked
from fedtally.bench.workers import Workers
from fedtally.common.arrays import Arrays, Booleans, Floats
from fedtally.common.errors import RunError
from fedtally.common.seeds import derive_seed
from fedtally.server.valuation.game import all_coalitions

_COALITIONS_A_JOB = 4


def retrain(cases: Sequence[Case], repeats: int, out: Path, workers: Workers) -> None:
    """Train every coalition that the ledger lacks. One that several cases share trains once."""
    jobs, planned = [], set[str]()
    for case in cases:
        arena, inside = case.open(), all_coalitions(len(case.sites))[1:]
        size = COALITIONS_A_STACK if case.is_stackable else _COALITIONS_A_JOB
        for repeat in range(1, repeats + 1):
            keys = _keys(arena, inside, repeat)
            known = Ledger(out).get(*keys)
            owed = inside[
                [a is None and k not in planned for k, a in zip(keys, known, strict=True)]
            ]
            planned.update(keys)
            for start in range(0, len(owed), size):
                jobs.append(partial(_train, case, owed[start : start + size], repeat, out))
    workers.run(jobs, "Retraining the coalitions")


def retrained(arena: Arena, repeats: int, out: Path) -> Floats:
    """Repeats x coalitions, in the order of `all_coalitions`. Nobody scores chance."""
    inside, chance = all_coalitions(len(arena.sites))[1:], 1 / len(arena.settings.data.classes)
    keys = (_keys(arena, inside, repeat) for repeat in range(1, repeats + 1))
    return np.array([[chance, *Ledger(out).get(*each)] for each in keys])


def _keys(arena: Arena, coalitions: Booleans, repeat: int) -> list[str]:
    members = list(zip(arena.names, arena.digests, strict=True))
    return [key_of(arena.recipe_key, repeat, list(compress(members, row))) for row in coalitions]


def _train(case: Case, coalitions: Booleans, repeat: int, out: Path) -> None:
    arena = case.open()
    # Not the teachers' seed, so that they share no luck with the truth.
    seed = derive_seed(arena.settings.seed, "retraining", repeat)
    models = (train_stacked if case.is_stackable else train_each)(arena, coalitions, seed)
    score, accuracies = arena.scorer(arena.yardstick), []
    for inside, model in zip(coalitions, models, strict=True):
        if inside.all() and not all(np.isfinite(array).all() for array in model.values()):
            raise RunError(
                "Training with every member diverged, so there is no truth to compare with. "
                "Lower training.learning-rate."
            )
        accuracies.append(score(model))
    Ledger(out).put(dict(zip(_keys(arena, coalitions, repeat), accuracies, strict=True)))


def train_each(arena: Arena, coalitions: Booleans, seed: int) -> Iterator[Arrays]:
    for inside in coalitions:
        [last] = deque(arena.fedavg(list(compress(arena.sites, inside)), seed), maxlen=1)
        yield last.after
