"""The members' values by the study's method, and by those that the report shows beside it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Self

import numpy as np

from fedtally.common.util.arrays import Floats
from fedtally.common.util.backend import HOST, Backend
from fedtally.server.evidence.schema import ClassEvidence, Evidence
from fedtally.server.valuation.forecast.method import ForecastMethod
from fedtally.server.valuation.holdouts.estimators import merged_estimator, own_estimators
from fedtally.server.valuation.method import MethodResult, Uncertainty, ValuationMethod
from fedtally.server.valuation.registry import method_of
from fedtally.server.valuation.retraining.estimator import Estimator
from fedtally.server.valuation.retraining.measured import MEASURED_BY, measured_result
from fedtally.server.valuation.retraining.validation_set import validation_judge
from fedtally.server.valuation.space import SpaceMethod


@dataclass(frozen=True)
class Valuations:
    """The results of every method that the evidence allows."""

    paid: MethodResult
    """The best estimate: measured once a coalition has been retrained, and else `round_one`."""
    space: MethodResult | None
    """By SPACE's score. None if the evidence has no prototypes, or the study turns SPACE off."""
    forecast: MethodResult | None
    """By the forecast. None if the evidence has no teachers."""
    round_one: MethodResult
    """By the study's method, from round one alone."""
    method: ValuationMethod
    """The one whose utility and sampling `paid` follows."""
    make_pooled: Callable[[], Estimator]
    """Gives `pooled`, which is made when it is first asked for."""
    make_own: Callable[[], list[Estimator | None] | None]
    """Gives `own` likewise."""

    @classmethod
    def of(cls, evidence: Evidence, backend: Backend = HOST) -> Self:
        """Value the members by the study's method, by SPACE, and by the forecast if it can be made.

        If the study's method is one of those two, or a subclass of it, its result serves for both.
        """
        settings = evidence.metadata.settings
        method = method_of(settings)
        round_one = method.value(evidence, backend)

        def result_of(other: ValuationMethod) -> MethodResult:
            return round_one if isinstance(method, type(other)) else other.value(evidence, backend)

        forecast = result_of(ForecastMethod()) if method.has_teachers else None
        has_space = isinstance(evidence, ClassEvidence) and settings.valuation.space
        space = result_of(SpaceMethod()) if has_space else None

        @cache
        def pooled() -> Estimator:
            if evidence.judged_on == "holdouts":
                return merged_estimator(evidence)
            part_scores = [part.scores for part in evidence.parts]
            return validation_judge(evidence, forecast).estimator(evidence, part_scores)

        if any(part.metadata.trainings for part in evidence.parts):
            paid, method = measured_result(evidence, pooled()), MEASURED_BY
        else:
            paid = round_one
        own = cache(partial(own_estimators, evidence, forecast))
        return cls(paid, space, forecast, round_one, method, pooled, own)

    @property
    def is_measured(self) -> bool:
        """Whether real trainings have corrected round one's shares."""
        return self.paid is not self.round_one

    @property
    def pooled(self) -> Estimator:
        """Any coalition's score by the study's pooled judge, from all the evidence so far."""
        return self.make_pooled()

    @property
    def own(self) -> list[Estimator | None] | None:
        """The same with each member's own holdout as the judge. None without holdouts."""
        return self.make_own()

    @property
    def uncertainty(self) -> Uncertainty | None:
        """The study's method's uncertainty, or the forecast's if that method gives none."""
        if self.paid.uncertainty is None and self.forecast is not None:
            return self.forecast.uncertainty
        return self.paid.uncertainty

    def intervals(self) -> Floats | None:
        """Return each member's low and high share (members x 2), stretched to hold the paid one."""
        if self.uncertainty is None:
            return None
        return stretched_to(self.uncertainty.intervals(), self.paid.valuation.shares)


def stretched_to(intervals: Floats, shares: Floats) -> Floats:
    """Widen each low and high share (rows x 2) as far as it takes to hold the row's share."""
    low, high = intervals.T
    return np.column_stack([np.minimum(low, shares), np.maximum(high, shares)])
