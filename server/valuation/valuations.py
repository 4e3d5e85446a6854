"""The members' values by the study's method, and by those that the report shows beside it."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fedtally.common.util.arrays import Floats
from fedtally.common.util.backend import HOST, Backend
from fedtally.server.evidence.schema import ClassEvidence, Evidence
from fedtally.server.valuation.forecast.method import ForecastMethod
from fedtally.server.valuation.method import MethodResult, Uncertainty, ValuationMethod
from fedtally.server.valuation.registry import method_of
from fedtally.server.valuation.space import SpaceMethod


@dataclass(frozen=True)
class Valuations:
    """The results of every method that the evidence allows."""

    paid: MethodResult
    """By the method that the study pays by."""
    space: MethodResult | None
    """By SPACE's score. None if the evidence has no prototypes."""
    forecast: MethodResult | None
    """By the forecast. None if the evidence has no teachers."""

    @classmethod
    def of(cls, evidence: Evidence, backend: Backend = HOST) -> Self:
        """Value the members by the study's method, by SPACE, and by the forecast if it can be made.

        If the study's method is one of those two, or a subclass of it, its result serves for both.
        """
        method = method_of(evidence.metadata.settings)
        paid = method.value(evidence, backend)

        def result_of(other: ValuationMethod) -> MethodResult:
            return paid if isinstance(method, type(other)) else other.value(evidence, backend)

        forecast = result_of(ForecastMethod()) if method.has_teachers else None
        space = result_of(SpaceMethod()) if isinstance(evidence, ClassEvidence) else None
        return cls(paid, space, forecast)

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
        low, high = self.uncertainty.intervals().T
        shares = self.paid.valuation.shares
        return np.column_stack([np.minimum(low, shares), np.maximum(high, shares)])
