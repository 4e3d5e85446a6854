"""Compares a model's accuracy with that of always answering the commonest class."""

from dataclasses import dataclass
from typing import Final, Self

from fedtally.server.report.basis import Basis
from fedtally.server.results.schema import Report

CONSIDER_AUROC: Final = "Consider valuation.metric=auroc, which judges how examples are ranked."

# A class this many times the average size makes plain accuracy easy to earn.
_IMBALANCE: Final = 1.25
# A model that closes less of the gap from guessing to perfect has learned nothing.
_MIN_SKILL: Final = 0.1


@dataclass(frozen=True)
class Guessing:
    """What guessing gets right in a study whose shares go by an accuracy."""

    accuracy: float
    """Plain or balanced, of always answering the commonest class."""
    commonest: str
    has_a_common_class: bool
    model_accuracy: float
    """The best of everyone together and of each member alone, or else the student's."""
    is_paid_for: bool
    """Whether most of the gain over chance is what the commonest class alone would give."""

    @classmethod
    def of(cls, report: Report) -> Self | None:
        """Return the comparison, or None if the shares go by another metric."""
        scoring = report.scoring
        by_score = Basis.of(report).by_score
        if by_score and not report.settings.metric.is_accuracy:
            return None
        counts = report.judging_counts
        if report.is_balanced:
            accuracy = 1 / (len([count for count in counts if count]) or len(counts))
        else:
            accuracy = max(counts) / sum(counts) if any(counts) else 1 / len(counts)
        alone = [member.score_alone for member in report.ranked if member.score_alone is not None]
        best = (
            max([scoring.score_together, *alone]) if by_score else scoring.extractor_accuracy or 0
        )
        counts_from_chance = by_score and report.settings.valuation.baseline == "chance"
        return cls(
            accuracy,
            commonest=report.classes[counts.index(max(counts))],
            has_a_common_class=not report.is_balanced and accuracy > _IMBALANCE / len(counts),
            model_accuracy=best,
            is_paid_for=counts_from_chance and 2 * accuracy > best + scoring.chance_score,
        )

    @property
    def is_as_good_as_the_model(self) -> bool:
        """Whether the model is hardly more accurate."""
        return self.model_accuracy <= self.accuracy + _MIN_SKILL * (1 - self.accuracy)
