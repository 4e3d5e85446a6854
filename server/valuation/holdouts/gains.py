"""Each member's own gain from training with others: docs/gains.md.

A *weighting* is a member's holdout itself, which comes first, or one bootstrap resample of it.
"""

from dataclasses import dataclass
from typing import Final

import numpy as np

from fedtally.common.util.arrays import Booleans, Floats
from fedtally.server.evidence.judgements import Judgements, Subject
from fedtally.server.evidence.parts import CoalitionTraining
from fedtally.server.evidence.schema import Evidence
from fedtally.server.valuation.retraining.estimator import Estimator
from fedtally.server.valuation.retraining.judge import has_whole_teacher

REACH: Final = 2.5
"""An own gain's interval reaches this many standard errors to each side.

Two would hold the true gain. A member checks it on fresh rows, which have their own luck.
"""


@dataclass(frozen=True)
class Outcome:
    """How the model of one coalition does on one member's holdout."""

    coalition: Booleans
    scores: Floats
    """(weightings,)"""
    is_measured: bool


class OwnJudge:
    """One member's view of the ways in which it could train."""

    def __init__(
        self, evidence: Evidence, judgements: Judgements, name: str, estimator: Estimator
    ) -> None:
        self._evidence = evidence
        self._judgements = judgements
        self._name = name
        self._estimator = estimator
        self._finals = latest_finals(judgements)

    def outcome(self, members: tuple[str, ...]) -> Outcome:
        """Return the score of the coalition's real model if the member judged one, or a forecast.

        A final model comes first, since that is what the member gets.
        """
        coalition = np.isin(self._evidence.names, members)
        real = [final for final in self._finals if final.members == members]
        real.append(CoalitionTraining(members=members).subject)
        if len(members) == 1 and has_whole_teacher(self._evidence)[coalition].all():
            real.append(Subject.teacher(*members))
        for subject in real:
            if outcome := self._measured(subject, coalition):
                return outcome
        return Outcome(coalition, self._estimator.resampled(coalition[None])[0], is_measured=False)

    def personal(self) -> tuple[Outcome, Outcome] | None:
        """Return the member's fine-tuned model and the final model that it came from, if any."""
        for final in self._finals:
            if self._name in final.members:
                coalition = np.isin(self._evidence.names, final.members)
                subject = Subject(kind="personal", members=(self._name,), round=final.round)
                personal = self._measured(subject, coalition)
                joint = self._measured(final, coalition)
                return (personal, joint) if personal and joint else None
        return None

    def gain(self, outcome: Outcome, reference: Outcome) -> tuple[float, float]:
        """Return how far one score is above another, and the standard error of that."""
        differences = outcome.scores - reference.scores
        if not (outcome.is_measured and reference.is_measured):
            [error] = self._estimator.difference_errors(
                outcome.coalition[None], reference.coalition
            )
            return differences[0], error
        variance = differences[1:].var()
        if self._evidence.metric.is_accuracy:  # models that agree on every row may differ on others
            variance = max(variance, self._judgements.holdout_size(self._name) ** -2.0)
        # Models of one coalition, such as one before and after fine-tuning, share their luck.
        if (outcome.coalition != reference.coalition).any():
            both = np.stack([outcome.coalition, reference.coalition])
            variance += (self._estimator.luck(both) ** 2).sum()
        return differences[0], np.sqrt(variance)

    def _measured(self, subject: Subject, coalition: Booleans) -> Outcome | None:
        [scores] = self._judgements.own_scores(self._evidence.metric, self._name, [subject])
        if np.isnan(scores[0]):
            return None
        scores = np.nan_to_num(scores, nan=scores[0])  # a resample may have no event to judge by
        if self._estimator.has_floor:
            scores = np.maximum(scores, self._estimator.baseline)
        return Outcome(coalition, scores, is_measured=True)


def latest_finals(judgements: Judgements) -> list[Subject]:
    """Return the groups' final models, from the longest training that was judged."""
    finals = judgements.of_kind("final")
    last_round = max((final.round for final in finals), default=0)
    return [final for final in finals if final.round == last_round]
