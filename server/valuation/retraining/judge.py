"""What one set of judging data says in round one, and how the real trainings are added to it."""

import math
from dataclasses import dataclass, replace

import numpy as np

from fedtally.common.util.arrays import Booleans, Floats
from fedtally.server.evidence.parts import CoalitionTraining, coalitions_of
from fedtally.server.evidence.schema import Evidence
from fedtally.server.valuation.forecast.privacy_noise import PrivacyNoise
from fedtally.server.valuation.forecast.versions import RetrainingConstants, forecast_constants
from fedtally.server.valuation.game import Game
from fedtally.server.valuation.retraining.estimator import Estimator, ScoreTable


@dataclass(frozen=True)
class Judge:
    """Round one's scores on the data that judges models, such as the validation set.

    A *weighting* is that data itself, which comes first, or one bootstrap resample of it.
    """

    baseline: Floats
    """The empty coalition's score: (weightings,)."""
    forecast: Game | None
    """Gives coalitions x weightings. None if there is no forecast."""
    teachers: Floats | None
    """Each teacher's score, not floored: members x weightings. None without teachers."""
    is_smooth: bool = False
    """Whether the forecast is the surrogate's, which has little of the data's noise."""

    def estimator(self, evidence: Evidence, part_scores: list[Floats]) -> Estimator:
        """Return the estimator, given each part's scores by this judge: trainings x weightings.

        A row of NaN, here or among the teachers, is a model that this judge didn't score.
        """
        settings = evidence.metadata.settings
        trainings = real_trainings(evidence)
        is_whole = has_whole_teacher(evidence)
        teachers = self.teachers
        if teachers is None:
            teachers = np.full((len(is_whole), len(self.baseline)), np.nan)
        scores = [teachers[is_whole], *part_scores]
        trained = ScoreTable(
            coalitions_of(trainings, evidence.names),
            np.array([training.repeat for training in trainings], dtype=np.int64),
            np.concatenate(scores),
        )
        return Estimator(
            evidence.examples,
            self.baseline,
            self.forecast,
            trained,
            has_floor=settings.valuation.baseline == "no-data",
            best=evidence.metric.score_range[1],
            has_teacher=is_whole,
            is_smooth=self.is_smooth,
            constants=self._constants(evidence, np.concatenate([teachers, *part_scores])),
        )

    def _constants(self, evidence: Evidence, scores: Floats) -> RetrainingConstants:
        """Return the estimator's constants. A privacy budget's noise counts as more luck."""
        constants = forecast_constants(evidence.metadata.settings)
        noise = PrivacyNoise.of(
            evidence,
            scores[np.isfinite(scores).all(axis=1)] - self.baseline,
            evidence.judging_examples,
            constants.privacy,
            is_retrained=any(part.metadata.trainings for part in evidence.parts),
        )
        if noise is None:
            return constants.retraining
        added = constants.privacy.on_luck * float(noise.errors.mean())
        return replace(constants.retraining, luck=math.hypot(constants.retraining.luck, added))


def has_whole_teacher(evidence: Evidence) -> Booleans:
    """Tell whose teacher is that member training alone: not cut short, and not thinned."""
    if evidence.metadata.privacy_plan:  # it has another part of the budget, and so other noise
        return np.zeros(len(evidence.names), dtype=bool)
    recipe = evidence.metadata.settings.training
    epochs = recipe.rounds * recipe.local_epochs
    cosine_rounds = recipe.rounds if recipe.schedule == "cosine" else 0
    requests = [evidence.metadata.requests[name].get("teacher", {}) for name in evidence.names]
    is_whole: Booleans = np.array(
        [
            request.get("epochs") == epochs
            and request.get("cosine_rounds", 0) == cosine_rounds
            and request.get("thinning", 1) == 1
            for request in requests
        ]
    )
    return is_whole & bool(evidence.metadata.teacher_score)


def real_trainings(evidence: Evidence) -> list[CoalitionTraining]:
    """Return the whole teachers, and then every part's trainings, in order."""
    teachers = [
        CoalitionTraining(members=(name,))
        for name, is_whole in zip(evidence.names, has_whole_teacher(evidence), strict=True)
        if is_whole
    ]
    return teachers + [each for part in evidence.parts for each in part.metadata.trainings]
