"""What every answer holds, and the steps that all merges share.

An *answer* is the arrays that one member discloses. The first axis of each is the models, and the
shapes in this package leave it out unless they name it. An answer of zeros discloses nothing.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Final

import numpy as np

from fedtally.common.tasks.metrics.disclosure.withholding import without_narrow_resamples
from fedtally.common.tasks.targets import Targets
from fedtally.common.util.arrays import Arrays, Floats, Layout, layout_of

if TYPE_CHECKING:
    from fedtally.common.tasks.metrics.metric import Metric

MOST_EXAMPLES: Final = 1e9
LARGEST: Final = 1e30
"""No number in an answer is larger, so no sum or product of a few can overflow."""
ROUNDING: Final = 1e-6
"""How far rounding may take a number out of its range."""


@dataclass(frozen=True)
class Field:
    """One array of an answer: its shape for one model, and the range of its values."""

    shape: tuple[int, ...] = ()
    lowest: float = 0
    highest: float = MOST_EXAMPLES
    dtype: type[np.floating[Any]] = np.float64


@dataclass(frozen=True)
class Disclosure(ABC):
    """The statistics that stand in for a holdout's rows under one metric."""

    metric: "Metric"

    def layout(self, models: int, weightings: int) -> Layout:
        """Return the shapes and types of an answer."""
        fields = self._fields(weightings).items()
        return {name: ((models, *each.shape), np.dtype(each.dtype)) for name, each in fields}

    def answer(
        self, predictions: Floats, targets: Targets, weightings: Floats, min_count: int
    ) -> Arrays:
        """Return a member's answer."""
        layout = self.layout(len(predictions), weightings.shape[1])
        answer = {name: np.zeros(shape, dtype) for name, (shape, dtype) in layout.items()}
        if len(targets) < max(min_count, 1) or not len(predictions):
            return answer
        if not np.isfinite(predictions).all():  # a model that diverged
            predictions = np.nan_to_num(predictions).clip(-LARGEST, LARGEST)
        weightings = without_narrow_resamples(weightings)
        for name, values in self._measure(predictions, targets, weightings, min_count).items():
            answer[name][:] = np.clip(values, -LARGEST, LARGEST)
        return answer

    def is_plausible(self, answer: Arrays) -> bool:
        """Tell whether some holdout could have given this answer, as far as its ranges show."""
        if "scores" not in answer or answer["scores"].ndim != 2:
            return False
        models, weightings = answer["scores"].shape
        layout = self.layout(models, weightings)
        if not layout.items() <= layout_of(answer).items():
            return False
        for name, field in self._fields(weightings).items():
            lowest, highest = field.lowest - ROUNDING, field.highest + ROUNDING
            if not ((answer[name] >= lowest) & (answer[name] <= highest)).all():
                return False
        return bool(np.isin(answer["can_judge"], (0, 1)).all()) and self._is_consistent(answer)

    def scores(self, answers: Sequence[Arrays]) -> Floats:
        """Return the scores on all the holdouts together: models x weightings."""
        if len(answers) == 1:
            return _own(answers[0], "scores")
        return self._merge(answers)

    def constant_scores(self, answers: Sequence[Arrays]) -> Floats:
        """Return a constant answer's score on all the holdouts together: (weightings,)."""
        firsts = [{name: array[:1] for name, array in each.items()} for each in answers]
        constant: Floats = self._merge_constant(firsts)[0]
        return constant

    def _fields(self, weightings: int) -> dict[str, Field]:
        """Describe an answer. All hold the member's own scores, and a subclass adds to them."""
        lowest, highest = self.metric.score_range
        return {
            "can_judge": Field(highest=1),
            "scores": Field((weightings,), max(lowest, -LARGEST), min(highest, LARGEST)),
        }

    @abstractmethod
    def _measure(
        self, predictions: Floats, targets: Targets, weightings: Floats, min_count: int
    ) -> dict[str, Any]:
        """Return the fields' values. One that all models share may lack their axis."""

    def _is_consistent(self, answer: Arrays) -> bool:
        """Tell whether the fields agree with each other, given that each is in its range."""
        return True

    @abstractmethod
    def _merge(self, answers: Sequence[Arrays]) -> Floats:
        """Return the merged scores, models x weightings, with NaN where nobody can judge."""

    @abstractmethod
    def _merge_constant(self, answers: Sequence[Arrays]) -> Floats:
        """Return the same for a constant answer."""

    def _own_scores(self, predictions: Floats, targets: Targets, weightings: Floats) -> Floats:
        return self.metric.scores(self.metric.statistics(predictions, targets), targets, weightings)


def stacked(answers: Sequence[Arrays], name: str) -> Floats:
    """Return one field of all the answers: members x models x its own axes."""
    return np.stack([answer[name] for answer in answers], dtype=np.float64)


def quotient(numerator: Floats, denominator: Floats, otherwise: float = np.nan) -> Floats:
    """Divide, and give `otherwise` where there is nothing to divide by."""
    is_defined = denominator > 1 / LARGEST
    return np.where(is_defined, numerator / np.where(is_defined, denominator, 1), otherwise)


def moved(merged: Floats, answers: Sequence[Arrays], name: str, pulls: Floats) -> Floats:
    """Give merged scores, (models,), the moves that resampling gives the members' own.

    `pulls` is members x models: how far the merged score moves when a member's own moves by 1. The
    result is models x weightings.
    """
    moves = sum(
        pull[:, None] * (answer[name] - answer[name][:, :1])
        for pull, answer in zip(pulls, answers, strict=True)
    )
    scores: Floats = merged[:, None] + moves
    return scores


def matched_pulls(parts: Floats, own: Floats) -> Floats:
    """Return the pulls that give a merged score its variance. All three are members x models.

    `parts` is what each member's examples add to that variance, and `own` is the variance of its
    own score, in the same unit. Members without an own score can't move, so the rest move for them.
    """
    of_movers = np.where(own > 0, parts, 0).sum(axis=0)
    return np.sqrt(quotient(parts, own, 0) * quotient(parts.sum(axis=0), of_movers, 0))


def _own(answer: Arrays, name: str) -> Floats:
    return np.where(answer["can_judge"][:, None] > 0, answer[name], np.nan)
