"""The validation set as the judge. Nothing else in this package reads it."""

import numpy as np

from fedtally.common.tasks.metrics.bootstrap import bootstrap_weightings
from fedtally.common.util.arrays import Floats
from fedtally.server.evidence.schema import Evidence
from fedtally.server.valuation.forecast.baseline import baseline_scores
from fedtally.server.valuation.forecast.method import uses_surrogate
from fedtally.server.valuation.forecast.scorer import EnsembleScorer
from fedtally.server.valuation.forecast.versions import forecast_constants
from fedtally.server.valuation.method import MethodResult
from fedtally.server.valuation.retraining.judge import Judge


def weightings_of(evidence: Evidence) -> Floats:
    """Return the forecast's own weightings of the validation set: examples x weightings.

    Every trained model is scored under them, so that its resamples pair up with the forecast's.
    """
    seed = evidence.metadata.settings.seed
    return bootstrap_weightings(evidence.targets, evidence.metric, _resamples(evidence), seed)


def validation_judge(evidence: Evidence, forecast: MethodResult | None) -> Judge:
    """Return what the validation set says of nobody, of each teacher and of the forecast."""
    nobody = np.zeros((1, len(evidence.names)))
    if forecast is None:

        def compute(_: Floats) -> Floats:
            return baseline_scores(evidence, evidence.metric, weightings_of(evidence))[None]

        record = evidence.own_scores
        [baseline] = compute(nobody) if record is None else record.look_up(nobody, True, compute)
        return Judge(baseline, None, None)
    # These are the weights that the forecast asks for, so a study's own metric has answered them.
    weights = np.vstack([nobody, np.diag(evidence.examples.astype(np.float64) ** 2)])
    scores = EnsembleScorer(evidence, _resamples(evidence)).scores(weights, resample=True)
    return Judge(scores[0], forecast.resampled, scores[1:], uses_surrogate(evidence))


def _resamples(evidence: Evidence) -> int:
    constants = forecast_constants(evidence.metadata.settings)
    has_surrogate = evidence.predictions is not None and uses_surrogate(evidence)
    return constants.resamples if has_surrogate else constants.ensemble.resamples
