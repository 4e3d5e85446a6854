"""Scoring the teachers' ensembles by what members said of them on their holdouts."""

from collections.abc import Callable, Sequence

import numpy as np

from fedtally.common.protocol.evaluations import HOLDOUT_RESAMPLES
from fedtally.common.util.arrays import Booleans, Floats
from fedtally.server.evidence.judgements import Subject
from fedtally.server.evidence.panel import Panel
from fedtally.server.evidence.parts import coalitions_of
from fedtally.server.evidence.schema import Evidence
from fedtally.server.valuation.forecast.baseline import baseline_among, is_trained
from fedtally.server.valuation.forecast.interpolation import Interpolation
from fedtally.server.valuation.forecast.versions import forecast_constants


class HoldoutScorer:
    """A `Scorer` whose examples are the holdouts of a panel: one member's, or all merged.

    It knows only the ensembles of whole coalitions, whose teachers count by their examples squared.
    """

    is_labelled = True

    def __init__(
        self, evidence: Evidence, panel: Panel, for_joint: Callable[[Floats], Floats] | None = None
    ) -> None:
        """`for_joint` turns the scores of the teachers' average into those of FedAvg's model."""
        settings = evidence.metadata.settings
        self._panel = panel
        self._metric = settings.metric
        self.size = panel.examples
        starts = self.scores_of(panel.judged(panel.judgements.of_kind("start")))
        constant = _filled(panel.constant_scores(self._metric)[None])[0]
        self.baseline = baseline_among(constant, starts, settings)
        """The empty coalition's score: (weightings,)."""
        self.teachers = self.scores_of([Subject.teacher(name) for name in evidence.names])
        """Members x weightings, with NaN for a teacher that the panel didn't judge."""
        self.has_teachers = bool(np.isfinite(self.teachers).any())
        """Whether the panel judged any teacher. If not, only the baseline can be scored."""
        if not self.has_teachers:
            return
        best_teacher = float(np.nanmax(self.teachers[:, 0]))
        self.starts_trained = bool(settings.model.start) or is_trained(
            constant[0], self.baseline[0], best_teacher
        )

        # Everyone's one model stands in only where no ensemble was judged.
        judgements = panel.judgements
        together = panel.judged(judgements.of_kind("ensemble"))
        together = together or panel.judged(judgements.of_kind("joint"))
        together = [s for s in together if len(s.members) > 1 and {*s.members} <= {*evidence.names}]
        coalitions = coalitions_of(together, evidence.names)
        scores = self.scores_of(together)
        if for_joint and together and together[0].kind == "joint":
            scores = for_joint(scores)
        # A teacher that didn't travel here is taken to be like those that did.
        teachers = np.where(np.isnan(self.teachers), np.nanmean(self.teachers, 0), self.teachers)
        self._weights = evidence.examples.astype(np.float64) ** 2
        self._interpolation = Interpolation(
            teachers, coalitions * self._weights, scores, forecast_constants(settings).interpolation
        )
        known = np.vstack([np.zeros(len(teachers), dtype=bool), coalitions])
        self._rows = {row.tobytes(): index for index, row in enumerate(known)}
        self._known = np.vstack([self.baseline, scores])

    def scores_of(self, subjects: Sequence[Subject]) -> Floats:
        """Return subjects x weightings, with NaN for one that the panel didn't judge."""
        judged = self._panel.judged(subjects)
        scores = np.full((len(subjects), 1 + HOLDOUT_RESAMPLES), np.nan)
        if judged:
            is_judged = set(judged).__contains__
            scores[list(map(is_judged, subjects))] = self._panel.scores(self._metric, judged)
        return _filled(scores)

    def scores(self, weights: Floats, *, resample: bool) -> Floats:
        """Score the ensemble of the members that have any weight in each row: rows x weightings."""
        return self.of_coalitions(weights > 0, slice(None) if resample else slice(1))

    def of_coalitions(self, coalitions: Booleans, weightings: slice = slice(None)) -> Floats:
        """Return each ensemble's judged score, or else an estimate: coalitions x weightings."""
        rows = np.array([self._rows.get(row.tobytes(), -1) for row in coalitions], dtype=np.int64)
        scores: Floats = self._known[rows, weightings]
        unjudged = coalitions[rows < 0] * self._weights
        scores[rows < 0] = self._interpolation.scores(unjudged, weightings)
        return scores


def _filled(scores: Floats) -> Floats:
    """Give a resample that can't judge, such as one without an event, the score of the data."""
    return np.where(np.isnan(scores), scores[:, :1], scores)
