"""The report's account of the real trainings, and of what they changed."""

from typing import Final

import numpy as np

from fedtally.server.evidence.schema import Evidence
from fedtally.server.results.retraining import (
    LeftOutTraining,
    MeasuredTraining,
    Narrowing,
    Retraining,
    Sources,
)
from fedtally.server.valuation.method import MethodResult
from fedtally.server.valuation.retraining.estimator import Estimator
from fedtally.server.valuation.retraining.judge import has_whole_teacher, real_trainings
from fedtally.server.valuation.retraining.measured import MeasuredVariance

_LARGER_VALIDATION: Final = 4


def summarise(
    evidence: Evidence, estimator: Estimator, measured: MethodResult, round_one: MethodResult
) -> Retraining:
    """Compare the measured result with the one that round one paid by."""
    trained = estimator.trained
    teachers = int(has_whole_teacher(evidence).sum())
    scores = trained.scores[:, 0]
    if estimator.has_floor:
        scores = scores.clip(min=estimator.baseline[0])
    forecasts = estimator.forecast(trained.coalitions)[:, 0] if estimator.forecast else None
    variance = measured.uncertainty
    assert isinstance(variance, MeasuredVariance)
    parts = np.array([variance.forecast.sum(), variance.training.sum(), variance.validation.sum()])
    parts /= parts.sum() or 1
    moved = np.abs(measured.valuation.shares - round_one.valuation.shares).sum() / 2
    return Retraining(
        parts=len(evidence.parts),
        trainings=tuple(
            MeasuredTraining(
                members=training.members,
                repeat=training.repeat,
                kind="teacher" if row < teachers else "retrained",
                forecast=None if forecasts is None else forecasts[row],
                score=scores[row],
            )
            for row, training in enumerate(real_trainings(evidence))
        ),
        left_out=tuple(
            LeftOutTraining(
                members=each.training.members, repeat=each.training.repeat, reason=each.reason
            )
            for part in evidence.parts
            for each in part.metadata.left_out
        ),
        complete=estimator.is_complete,
        forecast_held=None if forecasts is None else bool(moved < 0.1),
        forecast_error=None if forecasts is None else np.abs(forecasts - scores)[teachers:].mean(),
        moved=moved,
        round_one_shares=dict(zip(evidence.names, round_one.valuation.shares, strict=True)),
        sources=Sources(forecast=parts[0], training=parts[1], validation=parts[2]),
        narrowing=Narrowing(
            trainings=variance.narrowing_by_training_all(),
            validation=variance.narrowing(_LARGER_VALIDATION),
        ),
    )
