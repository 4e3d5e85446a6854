"""Whose data judges a model for each member: docs/groups.md, "A member's benefit"."""

from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np

from fedtally.common.util.arrays import Booleans, Floats
from fedtally.server.results.separation import JudgedBy
from fedtally.server.valuation.game import cached


class Judge(Protocol):
    """What one set of data says of every coalition's model, as an `Estimator` does."""

    def scores(self, coalitions: Booleans) -> Floats:
        """Return each coalition's score."""

    def resampled(self, coalitions: Booleans) -> Floats:
        """Return it on the data, and then on each resample: coalitions x weightings."""

    def difference_errors(self, coalitions: Booleans, reference: Booleans) -> Floats:
        """Return the standard error of each score less that of `reference`, from all sources."""


class Judges:
    """Each member's own holdout, or the pooled set where it has none that can judge.

    A judge is asked only about coalitions that one of its members is in. Results are coalitions x
    members, and 0 for a member that is not in the coalition.
    """

    def __init__(self, pooled: Judge, own: Sequence[Judge | None]) -> None:
        self.has_own = np.array([judge is not None for judge in own])
        """Whether each member is judged on its own holdout."""
        self._judges = [judge for judge in own if judge is not None]
        self.members_of = np.eye(len(own), dtype=bool)[self.has_own]
        """Whom each judge speaks for: judges x members."""
        if not self.has_own.all():
            self._judges.append(pooled)
            self.members_of = np.vstack([self.members_of, ~self.has_own])
        self._scores = [cached(judge.scores) for judge in self._judges]

    def scores(self, coalitions: Booleans) -> Floats:
        """Return the score of each coalition's model for each of its members."""
        scores = np.zeros(coalitions.shape)
        for index, rows, cells in self._asked(coalitions):
            scores[cells] = self._scores[index](coalitions[rows])[:, None]
        return scores * coalitions

    def scores_for(self, member: int, coalitions: Booleans) -> Floats:
        """Return the score of each coalition's model by one member's judge: (coalitions,)."""
        return self._scores[int(self.members_of[:, member].argmax())](coalitions)

    def mean_scores(self, coalitions: Booleans) -> Floats:
        """Return each coalition's mean score over its members: (coalitions,)."""
        means: Floats = self.scores(coalitions).sum(axis=1) / coalitions.sum(axis=1).clip(min=1)
        return means

    def errors(self, coalitions: Booleans, reference: Booleans) -> tuple[Floats, Floats]:
        """Return the two parts of the standard error of each score less that of `reference`.

        The *sampling* error comes from the size of the judge's data. The *model* error is the
        rest: the forecast's own error, and the luck of training. Only members of both count.
        """
        sampling = np.zeros(coalitions.shape)
        model = np.zeros(coalitions.shape)
        counted = coalitions & reference
        for index, rows, cells in self._asked(counted):
            judge = self._judges[index]
            differences = judge.resampled(coalitions[rows]) - judge.resampled(reference[None])
            variances = differences[:, 1:].var(axis=1)
            rest = judge.difference_errors(coalitions[rows], reference) ** 2 - variances
            sampling[cells] = np.sqrt(variances)[:, None]
            # The root would blow the rounding error of a difference of 0 up to half the digits.
            model[cells] = np.sqrt(np.where(rest > 1e-6 * variances, rest, 0))[:, None]
        return sampling * counted, model * counted

    def score_errors(self, group: Booleans) -> Floats:
        """Return the sampling error of one group's score itself, for each member: (members,)."""
        errors = np.zeros((1, len(group)))
        for index, _, cells in self._asked(group[None]):
            errors[cells] = self._judges[index].resampled(group[None])[0, 1:].std()
        of_members: Floats = errors[0]
        return of_members

    def total_errors(self, sampling: Floats, model: Floats) -> tuple[Floats, Floats]:
        """Return both errors of the sum over members, given each member's: (coalitions,).

        Different holdouts err independently. A forecast may be wrong for all members at once.
        """
        return np.linalg.norm(sampling @ self.members_of.T, axis=1), model.sum(axis=1)

    def judged_by(self, group: Booleans) -> JudgedBy:
        """Say whose data judges for these members."""
        if self.has_own[group].all():
            return "own"
        return "both" if self.has_own[group].any() else "pooled"

    def _asked(
        self, coalitions: Booleans
    ) -> Iterator[tuple[int, Booleans, tuple[np.ndarray, ...]]]:
        """Yield each judge's index, the coalitions that concern it, and the cells it answers."""
        for index in np.flatnonzero(self.members_of[:, coalitions.any(axis=0)].any(axis=1)):
            members = self.members_of[index]
            rows: Booleans = np.logical_or.reduce(coalitions[:, members], axis=1)
            yield int(index), rows, np.ix_(rows, members)
