"""Scores that are means over the examples, and so merge by the members' sizes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import xlogy

from fedtally.common.errors import InputError
from fedtally.common.limits import MAX_MEMBER_EXAMPLES
from fedtally.common.tasks.metrics.disclosure.base import (
    Disclosure,
    Field,
    Moves,
    quotient,
    stacked,
)
from fedtally.common.tasks.metrics.disclosure.moves import merged_moves
from fedtally.common.tasks.metrics.disclosure.withholding import disclosable, disclosable_flags
from fedtally.common.tasks.targets import Targets
from fedtally.common.util.arrays import Arrays, Floats


class _Mean(Disclosure):
    """`total` is the number of examples, or of known labels, that the score is a mean over."""

    def _fields(self, resamples: int) -> dict[str, Field]:
        return super()._fields(resamples) | {"total": Field()}

    def _merge(self, answers: Sequence[Arrays]) -> tuple[Floats, Floats]:
        return _mean_by_size(answers, "score", "moves")


class AveragedBySize(_Mean):
    """For a score of unknown form. The mean of members' scores need not be the pooled score."""

    def _fields(self, resamples: int) -> dict[str, Field]:
        fields = super()._fields(resamples)
        return fields | {"constant": fields["score"], "constant_moves": fields["moves"]}

    def _measure(
        self, predictions: Floats, targets: Targets, weightings: Floats, min_count: int
    ) -> dict[str, Any]:
        if self.metric.task.has_classes:  # the score may rest on one class alone
            is_kept = disclosable(targets, min_count)
            if not is_kept.any():
                return {}
            predictions, targets = predictions[:, is_kept], targets[is_kept]
            weightings = np.where(weightings[is_kept].any(axis=0), weightings[is_kept], 1)
        try:
            scores = self._own_scores(predictions, targets, weightings)
            constant = self.metric.constant_scores(targets, weightings)
        except InputError:  # the function has no score for these examples
            return {}
        return {
            "can_judge": 1,
            "moves": scores,
            "total": len(targets),
            "constant": constant[0],
            "constant_moves": constant,
        }

    def _merge_constant(self, answers: Sequence[Arrays]) -> tuple[Floats, Floats]:
        return _mean_by_size(answers, "constant", "constant_moves")


class ClassMean(_Mean):
    """For a mean over examples of one class each, such as accuracy.

    The score rests on all the examples. Only a constant answer's needs the `counts` of the classes,
    and the moves of the largest count.
    """

    def _fields(self, resamples: int) -> dict[str, Field]:
        return super()._fields(resamples) | {
            "counts": Field((self.metric.task.outputs,)),
            "count_moves": Moves.within(MAX_MEMBER_EXAMPLES, resamples),
        }

    def _measure(
        self, predictions: Floats, targets: Targets, weightings: Floats, min_count: int
    ) -> dict[str, Any]:
        is_kept = disclosable(targets, min_count)
        counts = self.metric.task.class_counts(targets[is_kept])
        return {
            "can_judge": 1,
            "moves": self._own_scores(predictions, targets, weightings),
            "total": len(targets),
            "counts": counts,
            "count_moves": (is_kept & (targets == counts.argmax())) @ weightings,
        }

    def _is_consistent(self, answer: Arrays) -> bool:
        return bool((answer["counts"].sum(axis=1) <= answer["total"]).all())

    def _merge_constant(self, answers: Sequence[Arrays]) -> tuple[Floats, Floats]:
        counts = np.sum([_estimated_counts(answer) for answer in answers], axis=0).clip(min=0)
        if not counts[:, 0].any():
            return np.array([np.nan]), answers[0]["moves"]
        # One example stands for each class, with the class's count as its weight.
        classes = np.arange(len(counts))
        frequencies = counts[:, 0] / counts[:, 0].sum()
        predictions = np.broadcast_to(frequencies.round(12), (1, len(classes), len(classes)))
        scores = self._own_scores(predictions, classes, counts)
        return scores[:, 0], scores[:, 1:] - scores[:, :1]


class LabelMean(_Mean):
    """For log loss over labels. `counts` is labels x 2: how often each is a no, and a yes."""

    def _fields(self, resamples: int) -> dict[str, Field]:
        fields = super()._fields(resamples)
        counts = Field((self.metric.task.outputs, 2))
        return fields | {"counts": counts, "constant_moves": fields["moves"]}

    def _measure(
        self, predictions: Floats, targets: Targets, weightings: Floats, min_count: int
    ) -> dict[str, Any]:
        is_known = np.isfinite(targets)
        if np.count_nonzero(is_known.any(axis=1)) < min_count:
            return {}
        flags = disclosable_flags(targets, min_count)
        return {
            "can_judge": 1,
            "moves": self._own_scores(predictions, targets, weightings),
            "total": is_known.sum(),
            "counts": np.column_stack([(flags == 0).sum(axis=0), (flags == 1).sum(axis=0)]),
            "constant_moves": self.metric.constant_scores(flags, weightings),
        }

    def _merge_constant(self, answers: Sequence[Arrays]) -> tuple[Floats, Floats]:
        counts = stacked(answers, "counts").sum(axis=0)
        frequencies = quotient(counts, counts.sum(axis=2, keepdims=True), 0)
        score = quotient(xlogy(counts, frequencies).sum(axis=(1, 2)), counts.sum(axis=(1, 2)))
        return score, _mean_by_size(answers, "score", "constant_moves")[1]


def _mean_by_size(answers: Sequence[Arrays], score: str, moves: str) -> tuple[Floats, Floats]:
    totals = stacked(answers, "total")
    shares = quotient(totals, totals.sum(axis=0))
    return (shares * stacked(answers, score)).sum(axis=0), merged_moves(answers, shares, moves)


def _estimated_counts(answer: Arrays) -> Floats:
    """Estimate a member's count of each class under each weighting: classes x weightings.

    Withheld examples are shared evenly by the classes that they could have. What the largest class
    gains in a resample, the others lose in proportion. So of two disclosed classes it is exact.
    """
    counts = answer["counts"][0]
    is_largest = np.arange(len(counts)) == counts.argmax()
    may_have_more = is_largest | (counts == 0)
    counts = counts + (answer["total"][0] - counts.sum()) * may_have_more / may_have_more.sum()
    directions = np.where(is_largest, 1, -quotient(counts, counts[~is_largest].sum(), 0))
    resampled: Floats = counts[:, None] + np.outer(directions, [0, *answer["count_moves"][0]])
    return resampled
