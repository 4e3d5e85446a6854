"""Scores that are means over the examples, and so merge by the members' sizes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import xlogy

from fedtally.common.errors import InputError
from fedtally.common.tasks.metrics.disclosure.base import (
    LARGEST,
    Disclosure,
    Field,
    moved,
    quotient,
    stacked,
)
from fedtally.common.tasks.metrics.disclosure.withholding import disclosable, disclosable_flags
from fedtally.common.tasks.targets import Targets
from fedtally.common.util.arrays import Arrays, Floats


class _Mean(Disclosure):
    """`totals` is what the member's score is a mean over, under each weighting."""

    def _fields(self, weightings: int) -> dict[str, Field]:
        return super()._fields(weightings) | {"totals": Field((weightings,))}

    def _merge(self, answers: Sequence[Arrays]) -> Floats:
        return _mean_by_size(answers, "scores")


class AveragedBySize(_Mean):
    """For a score of unknown form. The mean of members' scores need not be the pooled score."""

    def _fields(self, weightings: int) -> dict[str, Field]:
        return super()._fields(weightings) | {"constant": Field((weightings,), -LARGEST, LARGEST)}

    def _measure(
        self, predictions: Floats, targets: Targets, weightings: Floats, min_count: int
    ) -> dict[str, Any]:
        if self.metric.task.has_classes:  # the score may rest on one class alone
            is_kept = disclosable(targets, min_count)
            if not is_kept.any():
                return {}
            predictions, targets = predictions[:, is_kept], targets[is_kept]
            weightings = weightings[is_kept]
        try:
            return {
                "can_judge": 1,
                "scores": self._own_scores(predictions, targets, weightings),
                "constant": self.metric.constant_scores(targets, weightings),
                "totals": weightings.sum(axis=0),
            }
        except InputError:  # the function has no score for these examples
            return {}

    def _merge_constant(self, answers: Sequence[Arrays]) -> Floats:
        return _mean_by_size(answers, "constant")


class ClassMean(_Mean):
    """For a mean over examples of one class each, such as accuracy.

    The score rests on all the examples. Only a constant answer's needs `counts`, of each class, and
    `largest`, which is the count of the member's largest class under each weighting.
    """

    def _fields(self, weightings: int) -> dict[str, Field]:
        return super()._fields(weightings) | {
            "counts": Field((self.metric.task.outputs,)),
            "largest": Field((weightings,), dtype=np.float32),
        }

    def _measure(
        self, predictions: Floats, targets: Targets, weightings: Floats, min_count: int
    ) -> dict[str, Any]:
        is_kept = disclosable(targets, min_count)
        counts = self.metric.task.class_counts(targets[is_kept])
        return {
            "can_judge": 1,
            "scores": self._own_scores(predictions, targets, weightings),
            "totals": weightings.sum(axis=0),
            "counts": counts,
            "largest": (is_kept & (targets == counts.argmax())) @ weightings,
        }

    def _is_consistent(self, answer: Arrays) -> bool:
        totals = answer["totals"]
        fits = answer["counts"].sum(axis=1) <= totals[:, 0]
        return bool(fits.all() and (answer["largest"] <= totals.astype(np.float32)).all())

    def _merge_constant(self, answers: Sequence[Arrays]) -> Floats:
        counts = np.sum([_estimated_counts(answer) for answer in answers], axis=0)
        if not counts[:, 0].any():
            return np.full((1, counts.shape[1]), np.nan)
        # One example stands for each class, with the class's count as its weight.
        classes = np.arange(len(counts))
        frequencies = counts[:, 0] / counts[:, 0].sum()
        predictions = np.broadcast_to(frequencies.round(12), (1, len(classes), len(classes)))
        return self._own_scores(predictions, classes, counts)


class LabelMean(_Mean):
    """For log loss over labels. `counts` is labels x 2: how often each is a no, and a yes."""

    def _fields(self, weightings: int) -> dict[str, Field]:
        fields = super()._fields(weightings)
        counts = Field((self.metric.task.outputs, 2))
        return fields | {"counts": counts, "constant": fields["scores"]}

    def _measure(
        self, predictions: Floats, targets: Targets, weightings: Floats, min_count: int
    ) -> dict[str, Any]:
        is_known = np.isfinite(targets)
        if np.count_nonzero(is_known.any(axis=1)) < min_count:
            return {}
        flags = disclosable_flags(targets, min_count)
        return {
            "can_judge": 1,
            "scores": self._own_scores(predictions, targets, weightings),
            "constant": self.metric.constant_scores(flags, weightings),
            "totals": is_known.sum(axis=1) @ weightings,
            "counts": np.column_stack([(flags == 0).sum(axis=0), (flags == 1).sum(axis=0)]),
        }

    def _merge_constant(self, answers: Sequence[Arrays]) -> Floats:
        by_member = stacked(answers, "counts")
        counts = by_member.sum(axis=0)
        frequencies = quotient(counts, counts.sum(axis=2, keepdims=True), 0)
        total = counts.sum(axis=(1, 2))
        merged = quotient(xlogy(counts, frequencies).sum(axis=(1, 2)), total)
        return moved(merged, answers, "constant", quotient(by_member.sum(axis=(2, 3)), total, 0))


def _mean_by_size(answers: Sequence[Arrays], name: str) -> Floats:
    sums = np.zeros_like(answers[0][name])
    totals = np.zeros_like(sums)
    for answer in answers:
        sums += answer[name] * answer["totals"]
        totals += answer["totals"]
    return quotient(sums, totals)


def _estimated_counts(answer: Arrays) -> Floats:
    """Estimate a member's count of each class under each weighting: classes x weightings.

    Withheld examples are shared evenly by the classes that they could have. What the largest class
    gains in a resample, the others lose in proportion. So of two disclosed classes it is exact.
    """
    counts, totals, largest = answer["counts"][0], answer["totals"][0], answer["largest"][0]
    is_largest = np.arange(len(counts)) == counts.argmax()
    may_have_more = is_largest | (counts == 0)
    counts = counts + (totals[0] - counts.sum()) * may_have_more / may_have_more.sum()
    of_largest = np.minimum(counts[is_largest] + largest - largest[0], totals).clip(min=0)
    others = np.where(is_largest, 0, counts)
    of_others = np.outer(quotient(others, others.sum(), 0), totals - of_largest)
    return np.where(is_largest[:, None], of_largest, of_others)
