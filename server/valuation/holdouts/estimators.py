"""The estimator of coalitions' scores, with one member's holdout or all of them as the judge."""

import numpy as np

from fedtally.server.evidence.judgements import Judgements, Subject
from fedtally.server.evidence.panel import Panel
from fedtally.server.evidence.schema import Evidence
from fedtally.server.valuation.forecast.ensemble import EnsembleForecast
from fedtally.server.valuation.forecast.holdout_scorer import HoldoutScorer
from fedtally.server.valuation.game import Game, empty_and_grand_values
from fedtally.server.valuation.holdouts.averaging import AveragingLoss
from fedtally.server.valuation.method import MethodResult
from fedtally.server.valuation.retraining.estimator import Estimator
from fedtally.server.valuation.retraining.judge import Judge


def merged_estimator(evidence: Evidence) -> Estimator:
    """Return the estimator by the merged holdouts, for a study that they judge.

    If a judge has dropped out since round one, the forecast is made again without it.
    """
    scorer = HoldoutScorer(evidence, Panel.of_everyone(evidence.all_judgements, evidence.names))
    return _estimator(evidence, scorer, EnsembleForecast(evidence, scorer).resampled)


def own_estimators(
    evidence: Evidence, forecast: MethodResult | None
) -> list[Estimator | None] | None:
    """Return an estimator by each member's own holdout, or None if the study has no holdouts.

    An entry is None if that holdout can't judge. Where models don't travel, a member has judged
    only itself alone and coalitions that it is in, so the others' scores are mere guesses.
    """
    if evidence.judgements is None:
        return None
    judgements = evidence.all_judgements
    loss = _averaging_loss(evidence, forecast)
    return [_own_estimator(evidence, judgements, name, loss) for name in evidence.names]


def _averaging_loss(evidence: Evidence, forecast: MethodResult | None) -> AveragingLoss | None:
    average = evidence.metadata.average_score
    if average is None or forecast is None:
        return None
    baseline, together = empty_and_grand_values(forecast.scores, len(evidence.names))
    return AveragingLoss(baseline, average, together, evidence.metric.score_range[1])


def _own_estimator(
    evidence: Evidence, judgements: Judgements, name: str, loss: AveragingLoss | None
) -> Estimator | None:
    [start] = judgements.own_scores(evidence.metric, name, [Subject(kind="start")])
    if np.isnan(start[0]):
        return None
    scorer = HoldoutScorer(evidence, Panel(judgements, (name,)), loss.made_good if loss else None)
    # No learning curve: on one site's data, more of the others' may well do harm.
    return _estimator(evidence, scorer, scorer.of_coalitions if scorer.has_teachers else None)


def _estimator(evidence: Evidence, scorer: HoldoutScorer, forecast: Game | None) -> Estimator:
    part_scores = [
        scorer.scores_of([training.subject for training in part.metadata.trainings])
        for part in evidence.parts
    ]
    return Judge(scorer.baseline, forecast, scorer.teachers).estimator(evidence, part_scores)
