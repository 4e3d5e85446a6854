"""Simulated federations whose true scores are known, with a forecast, luck and a validation set."""

from dataclasses import dataclass

import numpy as np

from fedtally.common.study.settings import Settings
from fedtally.server.evidence.parts import CoalitionTraining, coalitions_of
from fedtally.server.valuation.retraining.choice import choose_among
from fedtally.server.valuation.retraining.estimator import Estimator, ScoreTable
from fedtally.server.valuation.retraining.measured import MEASURED_BY, measured_among

RESAMPLES = 40
SKILLS = 4


def settings_with(owners=None, **valuation):
    data = {"input": "features", "shape": [1], "classes": ["no", "yes"], "validation": "v.npz"}
    valuation = {key.replace("_", "-"): value for key, value in valuation.items()}
    return Settings.model_validate({"data": data, "valuation": valuation, "owners": owners})


@dataclass
class Simulated:
    """Members teach several skills, each with diminishing returns. Nobody scores 0.

    Nothing here has the form of the estimator's prior, so that its calibration is no tautology.
    """

    members: int
    seed: int = 0
    luck: float = 0.01
    noise: float = 0.01
    """The validation set's error in the score of a member alone."""
    unlikeness: float = 0.7
    """The deviation of the logarithm of what members teach."""

    def __post_init__(self):
        rng = np.random.default_rng(self.seed)
        self.names = tuple(f"m{index:03}" for index in range(self.members))
        self.examples = rng.integers(100, 400, self.members)
        quality = np.exp(self.unlikeness * rng.standard_normal((self.members, 1)))
        self.teaches = quality * rng.gamma(2 / self.unlikeness, 1, (self.members, SKILLS))
        self.teaches /= self.teaches.mean()
        self.misjudged = np.exp(0.4 * rng.standard_normal(self.members))
        errors = self.noise * rng.standard_normal((self.members, 1 + RESAMPLES))
        errors[:, 1:] += errors[:, :1]
        self.errors = errors
        self.everyone = np.ones((1, self.members), dtype=bool)

    def true(self, coalitions):
        return self._curve(coalitions @ self.teaches)

    def trained(self, coalitions, repeat=0):
        """Return the validation scores under one seed: coalitions x weightings."""
        luck = self.luck * np.random.default_rng([self.seed, 1, repeat]).normal(size=self.members)
        errors = self._weights(coalitions) @ (self.errors + luck[:, None])
        return self.true(coalitions)[:, None] + errors

    def forecast(self, coalitions):
        """Pass through the teachers, and misjudge what each member brings to others."""
        factors = np.where(coalitions.sum(axis=1, keepdims=True) > 1, self.misjudged, 1)
        error = self._curve((coalitions * factors) @ self.teaches) - self.true(coalitions)
        return self.trained(coalitions) + error[:, None]

    def teachers(self):
        return [CoalitionTraining(members=(name,)) for name in self.names]

    def estimator(self, trainings, forecast, **options):
        coalitions = coalitions_of(trainings, self.names)
        repeats = np.array([training.repeat for training in trainings], dtype=int)
        scores = np.empty((len(trainings), 1 + RESAMPLES))
        for repeat in set(repeats.tolist()):
            scores[repeats == repeat] = self.trained(coalitions[repeats == repeat], repeat)
        table = ScoreTable(coalitions, repeats, scores)
        baseline = np.zeros(1 + RESAMPLES)
        return Estimator(self.examples, baseline, forecast, table, has_floor=False, **options)

    def choose(self, budget, forecast, settings=None, done=None, wanted=(), limits=()):
        done = self.teachers() if done is None else done
        wanted = np.array(wanted, dtype=bool).reshape(-1, self.members)
        estimator = self.estimator(done, forecast)
        settings = settings or settings_with()
        return choose_among(self.names, settings, estimator, done, budget, wanted, dict(limits))

    def retrain(self, budget, forecast, settings=None):
        """Choose, train and value. Return the estimator and its result."""
        chosen = self.choose(budget, forecast, settings)
        trainings = [*self.teachers(), CoalitionTraining(members=self.names), *chosen]
        estimator = self.estimator(trainings, forecast)
        return estimator, measured_among(self.names, settings or settings_with(), estimator)

    def shares_of(self, game, settings=None):
        return MEASURED_BY.values_among(game, self.names, settings or settings_with()).shares

    def _weights(self, coalitions):
        return coalitions * self.examples / (coalitions @ self.examples).clip(min=1)[:, None]

    @staticmethod
    def _curve(amounts):
        return (amounts / (1 + amounts)).mean(axis=1)


def misallocated(shares, truth):
    return np.abs(shares - truth).sum() / 2
