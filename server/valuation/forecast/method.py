"""The `forecast` valuation method."""

from fedtally.common.util.backend import HOST, Backend
from fedtally.server.evidence.schema import Evidence
from fedtally.server.valuation.forecast.game import Forecast
from fedtally.server.valuation.forecast.intervals import ShareVariance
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
        forecast = Forecast(evidence, settings.seed, backend)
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
            evidence.effective_validation,
            evidence.metadata.labelled,
            forecast.constants.intervals,
        )
        return MethodResult(accuracies, valuation, variance, forecast.class_accuracies())
