"""What every answer holds, and the steps that all merges share.

An *answer* is the arrays that one member discloses. The first axis of each is the models, and the
shapes in this package leave it out unless they name it. An answer of zeros discloses nothing.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Final, Protocol

import numpy as np

from fedtally.common.limits import MAX_MEMBER_EXAMPLES
from fedtally.common.tasks.metrics.disclosure.moves import secret_rotation
from fedtally.common.tasks.targets import Targets
from fedtally.common.tasks.task_type import TaskType
from fedtally.common.util.arrays import Arrays, Floats, Layout, layout_of

LARGEST: Final = 1e30
"""No number in an answer is larger, so no sum or product of a few can overflow."""
_ROUNDING: Final = 1e-6
"""How far rounding may take a number out of its range."""


class ScoringRule(Protocol):
    """What a disclosure uses of its `Metric`, which describes each of these."""

    __dataclass_fields__: ClassVar[dict[str, Any]]

    @property
    def score_range(self) -> tuple[float, float]:
        """Its lowest and its highest score."""

    @property
    def task(self) -> TaskType:
        """The task that it scores."""

    def statistics(self, predictions: Floats, targets: Targets) -> Floats:
        """Reduce predictions to what `scores` needs."""

    def scores(self, statistics: Floats, targets: Targets, weightings: Floats) -> Floats:
        """Return models x weightings."""

    def constant_scores(self, targets: Targets, weightings: Floats) -> Floats:
        """Return the best constant answer's score under each weighting."""


@dataclass(frozen=True)
class Field:
    """One array of an answer: its shape for one model, and the range of its values."""

    shape: tuple[int, ...] = ()
    lowest: float = 0
    highest: float = MAX_MEMBER_EXAMPLES
    dtype: type[np.floating[Any]] = np.float64


@dataclass(frozen=True)
class Moves(Field):
    """A field that is measured under each weighting, and sent as its moves: see `moves.py`."""

    @classmethod
    def within(cls, span: float, resamples: int) -> "Moves":
        """Describe the moves of a number whose values are never more than `span` apart."""
        farthest = min(span * max(resamples, 1) ** 0.5, LARGEST)
        return cls((resamples,), -farthest, farthest, np.float32)


@dataclass(frozen=True)
class Disclosure(ABC):
    """The statistics that stand in for a holdout's rows under one metric.

    Every answer has the member's own `score`, its `moves`, and whether it `can_judge` by itself.
    """

    metric: ScoringRule

    def layout(self, models: int, weightings: int) -> Layout:
        """Return the shapes and types of an answer."""
        fields = self._fields(weightings - 1).items()
        return {name: ((models, *each.shape), np.dtype(each.dtype)) for name, each in fields}

    def answer(
        self, predictions: Floats, targets: Targets, weightings: Floats, min_count: int
    ) -> Arrays:
        """Return a member's answer."""
        layout = self.layout(len(predictions), weightings.shape[1])
        answer = {name: np.zeros(shape, dtype) for name, (shape, dtype) in layout.items()}
        if len(targets) < max(min_count, 2) or not len(predictions):
            return answer
        if not np.isfinite(predictions).all():  # a model that diverged
            predictions = np.nan_to_num(predictions).clip(-LARGEST, LARGEST)
        measured = self._measure(predictions, targets, weightings, min_count)
        if "moves" in measured:
            measured["score"] = measured["moves"][:, 0]
        fields = self._fields(weightings.shape[1] - 1)
        rotation = secret_rotation(weightings)
        for name, values in measured.items():
            field = fields[name]
            if isinstance(field, Moves):
                answer[name][:] = np.clip(
                    (values[..., 1:] - values[..., :1]) @ rotation, field.lowest, field.highest
                )
            else:
                answer[name][:] = np.clip(values, field.lowest, field.highest)
        return answer

    def is_plausible(self, answer: Arrays) -> bool:
        """Tell whether some holdout could have given this answer, as far as its ranges show."""
        if "moves" not in answer or answer["moves"].ndim != 2:
            return False
        models, resamples = answer["moves"].shape
        if not self.layout(models, 1 + resamples).items() <= layout_of(answer).items():
            return False
        for name, field in self._fields(resamples).items():
            lowest, highest = field.lowest - _ROUNDING, field.highest + _ROUNDING
            if not ((answer[name] >= lowest) & (answer[name] <= highest)).all():
                return False
        return bool(np.isin(answer["can_judge"], (0, 1)).all()) and self._is_consistent(answer)

    def scores(self, answers: Sequence[Arrays]) -> Floats:
        """Return the scores on all the holdouts together: models x weightings."""
        if len(answers) > 1:
            return self._resampled(*self._merge(answers))
        [own] = answers
        return self._resampled(np.where(own["can_judge"], own["score"], np.nan), own["moves"])

    def constant_scores(self, answers: Sequence[Arrays]) -> Floats:
        """Return a constant answer's score on all the holdouts together: (weightings,)."""
        firsts = [{name: array[:1] for name, array in each.items()} for each in answers]
        constant: Floats = self._resampled(*self._merge_constant(firsts))[0]
        return constant

    # What a subclass supplies

    def _fields(self, resamples: int) -> dict[str, Field]:
        """Describe an answer. A subclass adds its own fields to these."""
        lowest, highest = self.metric.score_range
        return {
            "can_judge": Field(highest=1),
            "score": Field((), max(lowest, -LARGEST), min(highest, LARGEST)),
            "moves": Moves.within(highest - lowest, resamples),
        }

    @abstractmethod
    def _measure(
        self, predictions: Floats, targets: Targets, weightings: Floats, min_count: int
    ) -> dict[str, Any]:
        """Return the values of the fields that aren't withheld. `score` follows from `moves`.

        A value that all the models share may lack their axis.
        """

    @abstractmethod
    def _merge(self, answers: Sequence[Arrays]) -> tuple[Floats, Floats]:
        """Return the merged scores, (models,), and their moves. NaN means that nobody can judge."""

    @abstractmethod
    def _merge_constant(self, answers: Sequence[Arrays]) -> tuple[Floats, Floats]:
        """Return the same for a constant answer, from answers about one model."""

    def _is_consistent(self, answer: Arrays) -> bool:
        """Tell whether the fields agree with each other, given that each is in its range."""
        return True

    def _own_scores(self, predictions: Floats, targets: Targets, weightings: Floats) -> Floats:
        # Where examples were withheld, a resample may have drawn none of the rest.
        weightings = np.where(weightings.any(axis=0), weightings, 1)
        return self.metric.scores(self.metric.statistics(predictions, targets), targets, weightings)

    def _resampled(self, scores: Floats, moves: Floats) -> Floats:
        resampled = np.column_stack([scores, scores[:, None] + moves])
        return resampled.clip(*self.metric.score_range)


def stacked(answers: Sequence[Arrays], name: str) -> Floats:
    """Return one field of all the answers: members x models x its own axes."""
    return np.stack([answer[name] for answer in answers], dtype=np.float64)


def first_rows(answers: Sequence[Arrays], name: str) -> Floats:
    """Return a field that is the same for all the models: members x its own axes."""
    return np.stack([answer[name][0] for answer in answers], dtype=np.float64)


def quotient(numerator: Floats, denominator: Floats, otherwise: float = np.nan) -> Floats:
    """Divide, and give `otherwise` where the denominator is so small that it might overflow."""
    is_defined = denominator > 1 / LARGEST
    return np.where(is_defined, numerator / np.where(is_defined, denominator, 1), otherwise)
