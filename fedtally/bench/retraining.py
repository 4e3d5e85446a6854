"""The truth that every method estimates: each coalition's score after really training it."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import compress
from pathlib import Path

import numpy as np

from fedtally.bench.cache import ResultCache, key_of
from fedtally.bench.case import Case
from fedtally.bench.experiment import Experiment
from fedtally.bench.no_member import no_member
from fedtally.bench.stacks import COALITIONS_PER_STACK, train_stacked
from fedtally.bench.workers import Workers
from fedtally.common.errors import RunError
from fedtally.common.seeds import derive_seed
from fedtally.common.util.arrays import Arrays, Booleans, Floats
from fedtally.server.valuation.game import all_coalitions

_COALITIONS_PER_JOB = 4


def retrain(cases: Sequence[Case], repeats: int, out: Path, workers: Workers) -> None:
    """Train every coalition that the cache lacks. One that several cases share trains once."""
    jobs = []
    planned: set[str] = set()
    for case in cases:
        experiment = Experiment(case)
        coalitions = all_coalitions(len(case.sites))[1:]
        job_size = COALITIONS_PER_STACK if case.is_stackable else _COALITIONS_PER_JOB
        for repeat in range(1, repeats + 1):
            keys = _cache_keys(experiment, coalitions, repeat)
            cached = zip(keys, ResultCache(out).get(*keys), strict=True)
            is_missing = [score is None and key not in planned for key, score in cached]
            missing = coalitions[is_missing]
            planned.update(keys)
            for start in range(0, len(missing), job_size):
                batch = missing[start : start + job_size]
                jobs.append(partial(_train_and_cache, case, batch, repeat, out))
    workers.run(jobs, "Retraining the coalitions")


def retrained(experiment: Experiment, repeats: int, out: Path) -> Floats:
    """Return the true scores, as repeats x coalitions in the order of `all_coalitions`.

    The cache has the models' own scores, so that every baseline shares one training.
    """
    coalitions = all_coalitions(len(experiment.sites))[1:]
    baseline = no_member(experiment, experiment.eval_set, out)
    cache = ResultCache(out)
    tables = [
        [baseline.score, *cache.get(*_cache_keys(experiment, coalitions, repeat))]
        for repeat in range(1, repeats + 1)
    ]
    return baseline.counted(np.array(tables))


def train_each(experiment: Experiment, coalitions: Booleans, seed: int) -> Iterator[Arrays]:
    """Yield each coalition's final model. They train one at a time, which bounds the memory."""
    for coalition in coalitions:
        rounds = experiment.fedavg(compress(experiment.names, coalition), seed)
        [last] = deque(rounds, maxlen=1)
        yield last.after


def _cache_keys(experiment: Experiment, coalitions: Booleans, repeat: int) -> list[str]:
    members = list(zip(experiment.names, experiment.digests, strict=True))
    return [
        key_of(experiment.recipe_key, repeat, list(compress(members, row))) for row in coalitions
    ]


def _train_and_cache(case: Case, coalitions: Booleans, repeat: int, out: Path) -> None:
    experiment = Experiment(case)
    # Not the teachers' seed, so that they share no training noise with the truth.
    seed = derive_seed(experiment.settings.seed, "retraining", repeat)
    train = train_stacked if case.is_stackable else train_each
    models = train(experiment, coalitions, seed)
    evaluator = experiment.evaluator(experiment.eval_set)
    scores = []
    for coalition, model in zip(coalitions, models, strict=True):
        is_finite = all(np.isfinite(array).all() for array in model.values())
        if coalition.all() and not is_finite:
            raise RunError(
                "Training with every member diverged, so there is no truth to compare with. "
                "Lower training.learning-rate."
            )
        # A model that diverged still names a class, but has nothing for another metric to judge.
        can_be_scored = is_finite or experiment.settings.metric.is_accuracy
        scores.append(evaluator.score(model) if can_be_scored else math.nan)
    keys = _cache_keys(experiment, coalitions, repeat)
    ResultCache(out).put(dict(zip(keys, scores, strict=True)))
