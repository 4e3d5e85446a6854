"""The `forecast` valuation method."""

import math

import numpy as np

from fedtally.common.tasks.metrics.accuracy import Accuracy
from fedtally.common.util.backend import HOST, Backend
from fedtally.server.evidence.schema import Evidence
from fedtally.server.valuation.forecast.ensemble import EnsembleForecast
from fedtally.server.valuation.forecast.game import Forecast
from fedtally.server.valuation.forecast.intervals import ShareVariance
from fedtally.server.valuation.forecast.versions import forecast_constants
from fedtally.server.valuation.game import cached, empty_and_grand_values
from fedtally.server.valuation.method import MethodResult, ValuationMethod


class ForecastMethod(ValuationMethod):
    """The method that values members by the accuracy that each coalition is forecast to reach."""

    name = "forecast"
    evidence = "teachers"
    scores_accuracy = True
    default_utility = "linear"
    default_exact_up_to = 15

    def value(self, evidence: Evidence, backend: Backend = HOST) -> MethodResult:
        """Forecast the coalitions' accuracies, value the members, and give each an interval."""
        settings = evidence.metadata.settings
        members = len(evidence.examples)
        metric = evidence.metric
        if not isinstance(metric, Accuracy):
            ensemble = EnsembleForecast(evidence, metric)
            scores = cached(ensemble)
            valuation = self.shapley_values(scores, members, settings)
            unexplained = np.full(members, (0.25 / members) ** 2)
            spread = ShareVariance(
                valuation.shares,
                np.zeros(members),
                unexplained,
                forecast_constants(settings).intervals,
            )
            return MethodResult(scores, valuation, spread, score_error=ensemble.score_error())
        forecast = Forecast(evidence, settings.seed, backend)
        count = metric.effective_count(evidence.targets)
        valuation = self.shapley_values(forecast, members, settings)

        accuracies = cached(forecast.accuracies)
        chance, together = empty_and_grand_values(accuracies, members)
        if self.with_defaults(settings.valuation).utility == "linear":
            gain = valuation.values.clip(min=0).sum()
        else:  # the values are not in units of accuracy
            gain = together - chance
        variance = ShareVariance.of(
            valuation,
            gain,
            count,
            evidence.metadata.labelled,
            forecast.constants.intervals,
        )
        # Two more hits and two more misses, so that a set without a miss still has an error.
        smoothed = (together * count + 2) / (count + 4)
        error = math.sqrt(smoothed * (1 - smoothed) / count)
        return MethodResult(accuracies, valuation, variance, forecast.class_accuracies(), error)
