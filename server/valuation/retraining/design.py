"""Which trainings would most narrow the shares: docs/retraining.md, "Which coalitions are trained".

This is greedy A-optimal design. It needs no results, so all can be chosen before any is trained.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Final

import numpy as np

from fedtally.common.util.arrays import Booleans, Floats, Integers
from fedtally.server.valuation.game import Game
from fedtally.server.valuation.retraining.estimator import Estimator, in_batches
from fedtally.server.valuation.shapley.exact import Valuation

Valuer = Callable[[Game], Valuation]
"""Values the members in a game and in its variants, and is linear in each."""

MOST_CANDIDATES: Final = 1536
"""Only this many of the candidates are compared."""
# Once this many are trained or chosen, one candidate is about as good as another.
_MOST_COMPARED: Final = 640
# Candidates within this fraction of the best are tied, so that rounding never decides.
_TIE: Final = 1e-6


@dataclass(frozen=True)
class Trainings:
    """Trainings that are done, planned or possible."""

    coalitions: Booleans
    """Trainings x members."""
    repeats: Integers

    def __len__(self) -> int:
        return len(self.repeats)

    def __getitem__(self, rows: slice | Booleans | list[int]) -> "Trainings":
        return Trainings(self.coalitions[rows], self.repeats[rows])

    def __add__(self, other: "Trainings") -> "Trainings":
        coalitions = np.vstack([self.coalitions, other.coalitions])
        return Trainings(coalitions, np.concatenate([self.repeats, other.repeats]))


def first_that_fit(candidates: Trainings, count: int, room: Integers) -> Trainings:
    """Take at most `count` candidates in their order, with no member in more than its `room`."""
    rows: list[int] = []
    for row, coalition in enumerate(candidates.coalitions):
        if len(rows) < count and (room >= coalition).all():
            rows.append(row)
            room = room - coalition
    return candidates[rows]


def most_informative(
    estimator: Estimator,
    valuer: Valuer,
    given: Trainings,
    candidates: Trainings,
    count: int,
    room: Integers,
) -> Trainings:
    """Take at most `count` candidates, each the one that most lowers the shares' summed variance.

    `given` are the trainings that there will be anyway. No member is in more than its `room`.
    """
    rows: list[int] = []
    compared = min(count, len(candidates), _MOST_COMPARED - len(given))
    if compared > 0:
        pool = given + candidates[:MOST_CANDIDATES]
        posterior = _Posterior(estimator, valuer, pool, len(given) + compared)
        for row in range(len(given)):
            posterior.observe(row)
        is_open = np.arange(len(pool)) >= len(given)
        for _ in range(compared):
            is_open &= (room >= pool.coalitions).all(axis=1)
            if not is_open.any():
                break
            gains = np.where(is_open, posterior.gains(), -1)
            best = int(np.argmax(gains >= (1 - _TIE) * gains.max()))
            posterior.observe(best)
            is_open[best] = False
            room = room - pool.coalitions[best]
            rows.append(best - len(given))
    others = candidates[~np.isin(np.arange(len(candidates)), rows)]
    return candidates[rows] + first_that_fit(others, count - len(rows), room)


class _Posterior:
    """The covariances of a pool of trainings, with each other and with the shares."""

    def __init__(self, estimator: Estimator, valuer: Valuer, pool: Trainings, most: int) -> None:
        prior, scales = estimator.prior, estimator.scales
        points = estimator.points(pool.coalitions, pool.repeats)

        def among(rows: Integers) -> Floats:
            some = estimator.points(pool.coalitions[rows], pool.repeats[rows])
            return prior.covariance(some, points, scales)

        def with_expected(coalitions: Booleans) -> Floats:
            return prior.covariance(estimator.points(coalitions), points, scales)

        self._covariance = in_batches(among, np.arange(len(pool)))
        self._covariance += estimator.jitter * np.eye(len(pool))
        self._variances = self._covariance.diagonal().copy()
        self._least = estimator.jitter
        # Values are linear in the scores, so these are the values' covariances: members x pool.
        valuation = valuer(lambda coalitions: in_batches(with_expected, coalitions))
        # What moves all the values alike moves no share.
        total = valuation.columns.sum(axis=0)
        self._with_shares = valuation.columns - valuation.even_shares[:, None] * total
        # The rows of the Cholesky factor, for those observed so far.
        self._factor = np.zeros((most, len(pool)))
        self._observed = 0

    def gains(self) -> Floats:
        """Return by how much each training would lower the shares' summed variance."""
        gains: Floats = (self._with_shares**2).sum(axis=0) / self._variances
        return gains

    def observe(self, row: int) -> None:
        """Condition on one training of the pool."""
        factor = self._factor[: self._observed]
        deviation = np.sqrt(self._variances[row])
        new = (self._covariance[row] - factor[:, row] @ factor) / deviation
        self._with_shares -= np.outer(self._with_shares[:, row] / deviation, new)
        self._variances = (self._variances - new**2).clip(min=self._least)
        self._factor[self._observed] = new
        self._observed += 1
