"""Simulated federations in which any coalition's model has a closed form, and judges of them."""

from itertools import compress

import numpy as np

from fedtally.common.study.settings import GroupSettings
from fedtally.server.groups.cautious.gains import Payoffs
from fedtally.server.groups.cautious.judges import Judges
from fedtally.server.groups.cautious.search import CautiousSearch
from fedtally.server.groups.game import GroupGame, ScoreBenefit

FEATURES = 5
RESAMPLES = 60


class Populations:
    """Members with two classes, whose coalitions fit least squares to their pooled examples.

    `angles` has each member's turn of the boundary between the classes, in degrees. The labels of
    two members disagree on about the fraction of 180 that their angles differ by.
    """

    def __init__(self, angles, seed, examples=150, holdout=100):
        self._rng = np.random.default_rng(seed)
        self._angles = np.radians(angles)
        self._holdout = holdout
        drawn = [self._draw(angle, examples) for angle in self._angles]
        self._second_moments = np.array([x.T @ x for x, _ in drawn])
        self._cross_moments = np.array([x.T @ y for x, y in drawn])

    def _draw(self, angle, count):
        x = self._rng.normal(size=(count, FEATURES))
        logits = 5 * (np.cos(angle) * x[:, 0] + np.sin(angle) * x[:, 1])
        return x, np.sign(logits + self._rng.logistic(size=count))

    def _judge(self, angle, count):
        x, y = self._draw(angle, count)
        resamples = self._rng.multinomial(count, np.full(count, 1 / count), RESAMPLES)
        weightings = np.vstack([np.ones(count), resamples]).T / count

        def resampled(coalitions):
            second = np.tensordot(coalitions, self._second_moments, 1) + np.eye(FEATURES)
            models = np.linalg.solve(second, (coalitions @ self._cross_moments)[..., None])
            return (models[..., 0] @ x.T * y > 0) @ weightings

        return FixedJudge(resampled)

    def own_judges(self):
        own = [self._judge(angle, self._holdout) for angle in self._angles]
        return Judges(own[0], own)

    def pooled_judge(self, count=500):
        """Return judges who all go by one set, which is drawn like the first member's data."""
        return Judges(self._judge(self._angles[0], count), [None] * len(self._angles))


class FixedJudge:
    """A judge whose differences err by their resamples, and by a fixed `model_error`."""

    def __init__(self, resampled, model_error=0.0):
        self.resampled = resampled
        self._model_error = model_error

    def scores(self, coalitions):
        return self.resampled(coalitions)[:, 0]

    def difference_errors(self, coalitions, reference):
        differences = self.resampled(coalitions) - self.resampled(reference[None])
        differs = (coalitions != reference).any(axis=1)
        return np.hypot(differences[:, 1:].std(axis=1), differs * self._model_error)


def search_by(judges, mislabelled=(), **settings):
    """Return the search under these judges, with no pair cost unless one is given."""
    prices = GroupSettings(**{"pair_cost": 0} | settings)
    game = GroupGame(ScoreBenefit(judges.mean_scores, prices.point_value), prices)
    return CautiousSearch(Payoffs(judges, game), np.isin(range(len(judges.has_own)), mislabelled))


def groups_by(judges, mislabelled=(), **settings):
    """Return the groups that form, as lists of members' indices."""
    groups = search_by(judges, mislabelled, **settings).partition().groups
    return [list(compress(range(len(group)), group)) for group in groups]
