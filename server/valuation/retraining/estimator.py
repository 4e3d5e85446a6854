"""The estimate of every coalition's score, from a forecast and some real trainings.

docs/retraining.md, "The estimate", has the formulas. A *weighting* is the judging data itself,
which comes first, or one of its bootstrap resamples.
"""

from dataclasses import dataclass

import numpy as np

from fedtally.common.util.arrays import Booleans, Floats, Integers
from fedtally.server.valuation.forecast.versions import RetrainingConstants
from fedtally.server.valuation.game import Game
from fedtally.server.valuation.retraining.prior import Prior


@dataclass(frozen=True)
class ScoreTable:
    """The scores of real trainings, a row for each."""

    coalitions: Booleans
    """Trainings x members."""
    repeats: Integers
    """0 under the study's seed."""
    scores: Floats
    """Trainings x weightings, not floored."""


class Estimator:
    """A Gaussian process on the forecast's errors, conditioned on the real trainings."""

    def __init__(
        self,
        examples: Integers,
        baseline: Floats,
        forecast: Game | None,
        trained: ScoreTable,
        *,
        has_floor: bool,
        constants: RetrainingConstants | None = None,
    ) -> None:
        """`baseline` is (weightings,), and `forecast` gives coalitions x weightings."""
        self.constants = constants or RetrainingConstants()
        self.members = len(examples)
        self.baseline = baseline
        self.forecast = forecast
        self.trained = trained
        self.has_floor = has_floor
        self._prior = Prior(examples, self.constants)
        firsts = np.flatnonzero(trained.repeats == 0)
        self._rows = {trained.coalitions[row].tobytes(): row for row in firsts[::-1]}
        self.is_complete = len(self._rows) == 2**self.members - 1
        """Whether every coalition was trained, so that the scores are simply those measured."""

        gains = trained.scores[:, 0] - baseline[0]
        everyone = self._expected(np.ones((1, self.members), dtype=bool))[0, 0] - baseline[0]
        unit = max(everyone, gains.max(initial=0)) or 1.0
        self._smooth = unit * (0.1 if forecast else 0.5)
        self._luck = 0.04 * unit
        features = self._smooth * self._prior.features(trained.coalitions)
        noise = (self._luck * self._prior.roughness(trained.coalitions)) ** 2
        self._gain = np.linalg.solve(features @ features.T + np.diag(noise), features).T
        self._unexplained = np.eye(features.shape[1]) - self._gain @ features
        self._lucky = self._gain * np.sqrt(noise)
        self._effects = self._gain @ (trained.scores - self._expected(trained.coalitions))

    def scores(self, coalitions: Booleans) -> Floats:
        """Return the best estimate of each coalition's score."""
        return self.resampled(coalitions)[:, 0]

    def resampled(self, coalitions: Booleans) -> Floats:
        """Return the estimate under each weighting: coalitions x weightings."""
        if self.is_complete:
            table = np.vstack([self.trained.scores, self.baseline])
            scores = table[[self._rows.get(row.tobytes(), -1) for row in coalitions]]
        else:
            scores = self._expected(coalitions) + self.features(coalitions) @ self._effects
        return np.maximum(scores, self.baseline) if self.has_floor else scores

    def difference_errors(self, coalitions: Booleans, reference: Booleans) -> Floats:
        """Return the standard error of each coalition's score less that of `reference`."""
        reference = reference.reshape(1, self.members)
        differences = self.resampled(coalitions) - self.resampled(reference)
        forecast, luck = self.variances(self.features(coalitions) - self.features(reference))
        errors: Floats = np.sqrt(differences[:, 1:].var(axis=1) + forecast + luck)
        return errors

    def features(self, coalitions: Booleans) -> Floats:
        """Return how each score moves with each unknown effect: coalitions x features."""
        features: Floats = self._smooth * self._prior.features(coalitions)
        return features

    def variances(self, slopes: Floats) -> tuple[Floats, Floats]:
        """Return the variances, from the forecast and from luck, of figures with these slopes."""
        return ((slopes @ self._unexplained) ** 2).sum(1), ((slopes @ self._lucky) ** 2).sum(1)

    def _expected(self, coalitions: Booleans) -> Floats:
        if self.forecast is None or not len(coalitions):
            return np.tile(self.baseline, (len(coalitions), 1))
        return self.forecast(coalitions)
