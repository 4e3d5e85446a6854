"""The report's account of the real trainings, and of what they changed."""

from itertools import compress

import numpy as np

from fedtally.server.evidence.schema import Evidence
from fedtally.server.results.retraining import (
    LeftOutTraining,
    MeasuredTraining,
    Narrowing,
    Retraining,
    Sources,
)
from fedtally.server.valuation.method import LARGER_VALIDATION, MethodResult
from fedtally.server.valuation.retraining.estimator import Estimator
from fedtally.server.valuation.retraining.judge import has_whole_teacher, real_trainings
from fedtally.server.valuation.retraining.measured import MeasuredVariance
from fedtally.server.valuation.retraining.verdict import LEVEL, forecast_p_value


def summarise(
    evidence: Evidence, estimator: Estimator, measured: MethodResult, round_one: MethodResult
) -> Retraining:
    """Compare the measured result with the one that round one paid by."""
    trained = estimator.trained
    teachers = int(estimator.is_judged[: has_whole_teacher(evidence).sum()].sum())
    scores = trained.scores[:, 0]
    if estimator.has_floor:
        scores = scores.clip(min=estimator.baseline[0])
    forecasts = estimator.forecast(trained.coalitions)[:, 0] if estimator.forecast else None
    variance = measured.uncertainty
    assert isinstance(variance, MeasuredVariance)
    parts = np.array([variance.forecast.sum(), variance.training.sum(), variance.validation.sum()])
    parts /= parts.sum() or 1
    moved = np.abs(measured.valuation.shares - round_one.valuation.shares).sum() / 2
    p_value = error = None
    if forecasts is not None and len(scores) > teachers:
        p_value = forecast_p_value(estimator, measured, round_one)
        error = np.abs(forecasts - scores)[teachers:].mean()
    [luck] = estimator.luck(np.ones((1, estimator.members), dtype=bool))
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
            for row, training in enumerate(compress(real_trainings(evidence), estimator.is_judged))
        ),
        left_out=_left_out(evidence),
        complete=estimator.is_complete,
        forecast_held=None if p_value is None else p_value >= LEVEL,
        forecast_p_value=p_value,
        forecast_error=error,
        luck=luck,
        shrunk=np.abs(measured.valuation.shares - variance.unshrunk).sum() / 2,
        moved=moved,
        round_one_shares=dict(zip(evidence.names, round_one.valuation.shares, strict=True)),
        sources=Sources(forecast=parts[0], training=parts[1], validation=parts[2]),
        narrowing=Narrowing(
            trainings=variance.narrowing_by_training_all(),
            validation=variance.narrowing(LARGER_VALIDATION),
        ),
    )


def _left_out(evidence: Evidence) -> tuple[LeftOutTraining, ...]:
    """Return each training that no part has finished, with the latest reason."""
    finished = set(real_trainings(evidence))
    reasons = {
        each.training: each.reason for part in evidence.parts for each in part.metadata.left_out
    }
    return tuple(
        LeftOutTraining(members=training.members, repeat=training.repeat, reason=reason)
        for training, reason in reasons.items()
        if training not in finished
    )
