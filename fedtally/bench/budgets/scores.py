"""The validation scores that every estimator reads, from trainings as the product would do them.

They are under the study's own seed, like the teachers. A *weighting* is the validation set itself,
which comes first, or one of its bootstrap resamples.
"""

import math
from functools import partial
from pathlib import Path

import numpy as np

from fedtally.bench.cache import ResultCache
from fedtally.bench.case import Case
from fedtally.bench.experiment import Experiment
from fedtally.bench.no_member import no_member
from fedtally.bench.retraining import cache_keys, in_jobs, train
from fedtally.bench.workers import Workers
from fedtally.common.model.inference import run_inference
from fedtally.common.protocol.receipts import hash_of_arrays
from fedtally.common.seeds import derive_seed
from fedtally.common.tasks.targets import Targets
from fedtally.common.util.arrays import Arrays, Booleans, Floats
from fedtally.server.evidence.schema import Evidence
from fedtally.server.valuation.retraining.judge import has_whole_teacher


class ValidationScores:
    """A game of one case's validation scores, which trains a coalition when it is first read."""

    def __init__(
        self, experiment: Experiment, evidence: Evidence, out: Path, workers: Workers
    ) -> None:
        self._experiment = experiment
        self._evidence = evidence
        self._out = out
        self._workers = workers
        self._baseline = no_member(experiment, experiment.validation, out)
        self._known = {bytes(len(experiment.names)): self._baseline.score}
        self._known |= self._teachers()

    def __call__(self, coalitions: Booleans) -> Floats:
        """Return the scores as they count under the study's baseline."""
        self._train(coalitions[np.isnan(self.so_far(coalitions))], 0, None)
        return self.so_far(coalitions)

    def so_far(self, coalitions: Booleans) -> Floats:
        """Return the same without training anything: NaN for a coalition that isn't trained."""
        unknown = coalitions[[row.tobytes() not in self._known for row in coalitions]]
        if len(unknown):
            stored = ResultCache(self._out).get(*_keys(self._experiment, unknown, 0, None))
            for row, score in zip(unknown, stored, strict=True):
                if score is not None:
                    self._known[row.tobytes()] = float(self._baseline.counted(np.array(score)))
        return np.array([self._known.get(row.tobytes(), np.nan) for row in coalitions])

    def resampled(self, coalitions: Booleans, repeat: int, weightings: Floats) -> Floats:
        """Return the models' own scores, coalitions x weightings. NaN is a model that diverged."""
        cache = ResultCache(self._out)
        keys = _keys(self._experiment, coalitions, repeat, weightings)
        self._train(coalitions[[each is None for each in cache.get(*keys)]], repeat, weightings)
        return np.array(cache.get(*keys))

    def _teachers(self) -> dict[bytes, float]:
        """Return the score of each member alone whose teacher trained for all the rounds."""
        names = self._evidence.names
        is_whole = has_whole_teacher(self._evidence)
        scores = np.array([self._evidence.metadata.teacher_score[name] for name in names])
        alone = np.eye(len(names), dtype=bool)[is_whole]
        counted = self._baseline.counted(scores)[is_whole].tolist()
        return {row.tobytes(): score for row, score in zip(alone, counted, strict=True)}

    def _train(self, coalitions: Booleans, repeat: int, weightings: Floats | None) -> None:
        case = self._experiment.case
        job = partial(_train_and_cache, case, repeat, self._evidence.targets, weightings, self._out)
        batches = in_jobs(case, np.unique(coalitions, axis=0))
        self._workers.run([partial(job, batch) for batch in batches], "Training for the estimators")


def _keys(
    experiment: Experiment, coalitions: Booleans, repeat: int, weightings: Floats | None
) -> list[str]:
    resamples = None if weightings is None else hash_of_arrays({"weightings": weightings})
    return cache_keys(experiment, coalitions, ["validation", repeat, resamples])


def _train_and_cache(
    case: Case,
    repeat: int,
    targets: Targets,
    weightings: Floats | None,
    out: Path,
    coalitions: Booleans,
) -> None:
    """Store each model's score, and with `weightings` its scores under those too."""
    experiment = Experiment(case)
    seed = experiment.settings.seed
    if repeat:
        seed = derive_seed(seed, "repeat", repeat)
    evaluator = experiment.evaluator(experiment.validation)
    scores = []
    resampled = []
    for model in train(experiment, coalitions, seed):
        scores.append(math.nan if model is None else evaluator.score(model))
        if weightings is not None:
            resampled.append(_resampled(experiment, model, targets, weightings).tolist())
    cache = ResultCache(out)
    if weightings is not None:
        keys = _keys(experiment, coalitions, repeat, weightings)
        cache.put(dict(zip(keys, resampled, strict=True)))
    # A stack's last bits depend on who else is in it, and a score that was read must not change.
    keys = _keys(experiment, coalitions, repeat, None)
    entries = zip(keys, scores, cache.get(*keys), strict=True)
    cache.put({key: score for key, score, stored in entries if stored is None})


def _resampled(
    experiment: Experiment, model: Arrays | None, targets: Targets, weightings: Floats
) -> Floats:
    """Return one model's score under each weighting, from predictions as the evidence has them."""
    outputs = model and run_inference(experiment.task, model, experiment.validation)
    if not outputs:
        return np.full(weightings.shape[1], np.nan)
    metric = experiment.study.metric
    statistics = metric.statistics(outputs.predictions[None], targets)
    scores: Floats = metric.scores(statistics, targets, weightings)[0]
    return scores
