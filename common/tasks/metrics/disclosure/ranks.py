"""AUROC and average precision, from runs of each class's log odds."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Final

import numpy as np
from scipy.special import logit

from fedtally.common.tasks.classification import Classification
from fedtally.common.tasks.metrics.disclosure.base import (
    Disclosure,
    Field,
    matched_pulls,
    moved,
    quotient,
    stacked,
)
from fedtally.common.tasks.metrics.disclosure.runs import (
    POINTS_PER_RUN,
    means_and_spreads,
    points,
    run_sizes,
)
from fedtally.common.tasks.metrics.disclosure.withholding import (
    FEWEST_IN_A_SPREAD,
    disclosable,
    disclosable_flags,
)
from fedtally.common.tasks.multi_label import MultiLabel
from fedtally.common.tasks.targets import Targets
from fedtally.common.util.arrays import Arrays, Floats

# Just beyond the float32 probabilities that are nearest to 0 and to 1.
_PROBABILITIES: Final = (2.0**-150, 1 - 2.0**-25)
_MOST_LOG_ODDS: Final = 128
_MOST_RUNS: Final = 32
_FEWEST_RUNS: Final = 4
_RUNS_OF_ALL_OUTPUTS: Final = 160


class _Ranks(Disclosure):
    """The `counts`, `means` and `spreads` of runs: outputs x 2 x runs, with the negatives first.

    `corrections` is, for each output, the member's exact score less the score of its runs.
    """

    @property
    def _outputs(self) -> list[int]:
        """The outputs that are judged."""
        task = self.metric.task
        if isinstance(task, Classification) and task.positive_index is not None:
            return [task.positive_index]
        return list(range(task.outputs))

    @property
    def _runs_shape(self) -> tuple[int, int, int]:
        outputs = len(self._outputs)
        return outputs, 2, min(_MOST_RUNS, max(_FEWEST_RUNS, _RUNS_OF_ALL_OUTPUTS // outputs))

    def _fields(self, weightings: int) -> dict[str, Field]:
        return super()._fields(weightings) | {
            "counts": Field(self._runs_shape, dtype=np.float32),
            "means": Field(self._runs_shape, -_MOST_LOG_ODDS, _MOST_LOG_ODDS, np.float32),
            "spreads": Field(self._runs_shape, 0, _MOST_LOG_ODDS, np.float32),
            "corrections": Field((len(self._outputs),), -1, 1),
        }

    def _measure(
        self, predictions: Floats, targets: Targets, weightings: Floats, min_count: int
    ) -> dict[str, Any]:
        min_count = max(min_count, FEWEST_IN_A_SPREAD)
        flags = self._disclosable_flags(targets, min_count)
        predictions = predictions[:, :, self._outputs]
        counts, means, spreads = self._cut_into_runs(predictions, flags, min_count)
        can_judge = counts[0].any(axis=2).all(axis=1)
        corrections = np.zeros(counts.shape[:2])
        for output in np.flatnonzero(can_judge):
            only = [output]
            exact = self._of_flags(predictions[:, :, only], flags[:, only], weightings[:, :1])
            runs = (each[:, output] for each in (counts, means, spreads))
            corrections[:, output] = exact[:, 0] - self._of_runs(*runs)
        return {
            "can_judge": can_judge.any(),
            "scores": self._of_flags(predictions, flags, weightings),
            "constant": self._of_flags(np.zeros((1, *flags.shape)), flags, weightings),
            "counts": counts,
            "means": means,
            "spreads": spreads,
            "corrections": corrections,
        }

    def _disclosable_flags(self, targets: Targets, min_count: int) -> Floats:
        """Return the flags of the judged outputs, with NaN where withheld: examples x outputs."""
        flags = self.metric.task.flags(targets)[:, self._outputs]
        if self.metric.task.has_classes:
            return np.where(disclosable(targets, min_count)[:, None], flags, np.nan)
        return disclosable_flags(flags, min_count)

    def _cut_into_runs(self, predictions: Floats, flags: Floats, min_count: int) -> Floats:
        """Return the counts, means and spreads, as sent: 3 x models x outputs x 2 x runs."""
        runs = np.zeros((3, len(predictions), *self._runs_shape), np.float32)
        for output, flag in np.ndindex(self._runs_shape[:2]):
            chosen = predictions[:, flags[:, output] == flag, output].astype(np.float64)
            sizes = run_sizes(chosen.shape[1], runs.shape[-1], min_count)
            if len(sizes):
                log_odds = logit(np.sort(chosen, axis=1).clip(*_PROBABILITIES))
                runs[0, :, output, flag, : len(sizes)] = sizes
                runs[1:, :, output, flag, : len(sizes)] = means_and_spreads(log_odds, sizes)
        return runs.astype(np.float64)

    def _of_flags(self, predictions: Floats, flags: Floats, weightings: Floats) -> Floats:
        """Score exactly, with each output as a label, since a label may be missing."""
        return replace(self.metric, task=MultiLabel()).scores(predictions, flags, weightings)

    def _of_runs(self, counts: Floats, means: Floats, spreads: Floats) -> Floats:
        """Score one output's runs, models x 2 x runs. A score is 0 without both classes."""
        scores = np.zeros(len(counts))
        for model, is_used in enumerate(counts > 0):
            if is_used.any(axis=1).all():
                negatives, positives = (
                    _Points(
                        *(each[model, flag, is_used[flag]] for each in (counts, means, spreads))
                    )
                    for flag in (0, 1)
                )
                scores[model] = self._of_points(positives, negatives)
        return scores

    @abstractmethod
    def _of_points(self, positives: "_Points", negatives: "_Points") -> float:
        """Score one model's points for one output."""

    def _merge(self, answers: Sequence[Arrays]) -> Floats:
        counts = _class_counts(answers)
        shares = quotient(counts, counts.sum(axis=0), 0)
        # The pairs within a member are counted exactly, which leaves runs only the pairs across.
        by_output = (shares.prod(axis=3) * stacked(answers, "corrections")).sum(axis=0)
        for output in range(by_output.shape[1]):
            runs = (
                np.concatenate([each[name][:, output] for each in answers], 2, dtype=np.float64)
                for name in ("counts", "means", "spreads")
            )
            by_output[:, output] += self._of_runs(*runs)
        merged = _mean_over_judged(by_output, counts)
        return moved(merged, answers, "scores", _pulls(counts)).clip(0, 1)


class _Points:
    """The points that stand for one class's runs, in rising order."""

    def __init__(self, counts: Floats, means: Floats, spreads: Floats) -> None:
        values = points(means, spreads).ravel()
        order = values.argsort()
        runs = order // POINTS_PER_RUN
        self.values = values[order]
        self.weights = counts[runs] / POINTS_PER_RUN
        self.is_tied = spreads[runs] == 0
        self._sums = np.concatenate([[0], self.weights.cumsum()])
        self.total = float(self._sums[-1])

    def below(self, thresholds: Floats) -> Floats:
        return self._sums[self.values.searchsorted(thresholds, "left")]

    def up_to(self, thresholds: Floats) -> Floats:
        return self._sums[self.values.searchsorted(thresholds, "right")]


class AurocRanks(_Ranks):
    """For AUROC."""

    def _measure(
        self, predictions: Floats, targets: Targets, weightings: Floats, min_count: int
    ) -> dict[str, Any]:
        values = super()._measure(predictions, targets, weightings, min_count)
        del values["constant"]  # always a half
        return values

    def _of_points(self, positives: _Points, negatives: _Points) -> float:
        beaten = (negatives.below(positives.values) + negatives.up_to(positives.values)) / 2
        return float(positives.weights @ beaten) / (positives.total * negatives.total)

    def _merge_constant(self, answers: Sequence[Arrays]) -> Floats:
        counts = _class_counts(answers)
        half = _mean_over_judged(np.full(counts.shape[1:3], 0.5), counts)
        return np.full(answers[0]["scores"].shape, half[0])


class PrecisionRanks(_Ranks):
    """For average precision. `constant` is a constant answer's own score under each weighting."""

    def _fields(self, weightings: int) -> dict[str, Field]:
        fields = super()._fields(weightings)
        return fields | {"constant": fields["scores"]}

    def _of_points(self, positives: _Points, negatives: _Points) -> float:
        # A point's examples are taken one by one, unless they tie: on average, half come first.
        itself = np.where(positives.is_tied, 0, (1 - positives.weights) / 2)
        true = positives.total - positives.below(positives.values) + itself
        false = negatives.total - negatives.below(positives.values)
        return float(positives.weights @ quotient(true, true + false, 0)) / positives.total

    def _merge_constant(self, answers: Sequence[Arrays]) -> Floats:
        counts = _class_counts(answers)
        pooled = counts.sum(axis=0)
        merged = _mean_over_judged(quotient(pooled[..., 1], pooled.sum(axis=2), 0), counts)
        sizes = counts.sum(axis=(2, 3))
        return moved(merged, answers, "constant", quotient(sizes, sizes.sum(axis=0), 0)).clip(0, 1)


def _class_counts(answers: Sequence[Arrays]) -> Floats:
    """Count the negatives and the positives: members x models x outputs x 2."""
    return np.stack([answer["counts"].sum(axis=3, dtype=np.float64) for answer in answers])


def _mean_over_judged(by_output: Floats, counts: Floats) -> Floats:
    """Average models x outputs over the outputs of which the members together have both classes."""
    is_judged = counts.any(axis=0).all(axis=2)
    return quotient((by_output * is_judged).sum(axis=1), is_judged.sum(axis=1))


def _pulls(counts: Floats) -> Floats:
    """Match variances, taking an output's to be 1 / positives + 1 / negatives: members x models."""
    pooled = counts.sum(axis=0)
    is_judged = pooled.all(axis=2, keepdims=True)
    outputs = is_judged.sum(axis=1, keepdims=True)
    parts = quotient(counts * is_judged, np.square(pooled * outputs), 0)
    own_is_judged = counts.all(axis=3, keepdims=True)
    own_outputs = own_is_judged.sum(axis=2, keepdims=True)
    own = quotient(own_is_judged * 1.0, counts * np.square(own_outputs), 0)
    return matched_pulls(parts.sum(axis=(2, 3)), own.sum(axis=(2, 3)))
