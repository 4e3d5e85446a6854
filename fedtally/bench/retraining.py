"""The truth that every method estimates: each coalition's accuracy after really training it."""

from collections import deque
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import compress
from pathlib import Path

import numpy as np

from fedtally.bench.cache import ResultCache, key_of
from fedtally.bench.case import Case, Experiment
from fedtally.bench.stacks import COALITIONS_A_STACK, train_stacked
from fedtally.bench.workers import Workers
from fedtally.common.errors import RunError
from fedtally.common.seeds import derive_seed
from fedtally.common.util.arrays import Arrays, Booleans, Floats
from fedtally.server.valuation.game import all_coalitions

_COALITIONS_A_JOB = 4


def retrain(cases: Sequence[Case], repeats: int, out: Path, workers: Workers) -> None:
    """Train every coalition that the ledger lacks. One that several cases share trains once."""
    jobs, planned = [], set[str]()
    for case in cases:
        experiment, inside = case.open(), all_coalitions(len(case.sites))[1:]
        size = COALITIONS_A_STACK if case.is_stackable else _COALITIONS_A_JOB
        for repeat in range(1, repeats + 1):
            keys = _keys(experiment, inside, repeat)
            known = ResultCache(out).get(*keys)
            owed = inside[
                [a is None and k not in planned for k, a in zip(keys, known, strict=True)]
            ]
            planned.update(keys)
            for start in range(0, len(owed), size):
                jobs.append(partial(_train, case, owed[start : start + size], repeat, out))
    workers.run(jobs, "Retraining the coalitions")


def retrained(experiment: Experiment, repeats: int, out: Path) -> Floats:
    """Repeats x coalitions, in the order of `all_coalitions`. Nobody scores chance."""
    inside, chance = (
        all_coalitions(len(experiment.sites))[1:],
        1 / len(experiment.settings.data.classes),
    )
    keys = (_keys(experiment, inside, repeat) for repeat in range(1, repeats + 1))
    return np.array([[chance, *ResultCache(out).get(*each)] for each in keys])


def _keys(experiment: Experiment, coalitions: Booleans, repeat: int) -> list[str]:
    members = list(zip(experiment.names, experiment.digests, strict=True))
    return [
        key_of(experiment.recipe_key, repeat, list(compress(members, row))) for row in coalitions
    ]


def _train(case: Case, coalitions: Booleans, repeat: int, out: Path) -> None:
    experiment = case.open()
    # Not the teachers' seed, so that they share no luck with the truth.
    seed = derive_seed(experiment.settings.seed, "retraining", repeat)
    models = (train_stacked if case.is_stackable else train_each)(experiment, coalitions, seed)
    score, accuracies = experiment.scorer(experiment.eval_set), []
    for inside, model in zip(coalitions, models, strict=True):
        if inside.all() and not all(np.isfinite(array).all() for array in model.values()):
            raise RunError(
                "Training with every member diverged, so there is no truth to compare with. "
                "Lower training.learning-rate."
            )
        accuracies.append(score(model))
    ResultCache(out).put(dict(zip(_keys(experiment, coalitions, repeat), accuracies, strict=True)))


def train_each(experiment: Experiment, coalitions: Booleans, seed: int) -> Iterator[Arrays]:
    for inside in coalitions:
        [last] = deque(experiment.fedavg(list(compress(experiment.sites, inside)), seed), maxlen=1)
        yield last.after
