"""The C-index, from runs of the times of the events, and of the censored examples."""

from collections.abc import Sequence
from typing import Any, Final

import numpy as np

from fedtally.common.tasks.metrics.disclosure.base import (
    LARGEST,
    Disclosure,
    Field,
    first_rows,
    quotient,
    stacked,
)
from fedtally.common.tasks.metrics.disclosure.moves import matched_pulls, merged_moves
from fedtally.common.tasks.metrics.disclosure.runs import (
    lines,
    points,
    run_sizes,
    sorted_within,
    without_stragglers,
)
from fedtally.common.tasks.metrics.disclosure.withholding import FEWEST_IN_A_SPREAD, disclosable
from fedtally.common.tasks.targets import Targets
from fedtally.common.util.arrays import Arrays, Floats

_MOST_RUNS: Final = 16
_RUN_FIELDS: Final = ("counts", "times", "time_spreads", "risks", "slopes", "risk_spreads")

_FEWEST_IN_A_RUN: Final = FEWEST_IN_A_SPREAD + 1
"""A run tells three numbers of its risks, which would give three risks away."""

# A grid of points stands for a run: a few times, with a few risks at each.
_MOST_TIMES: Final = 4
_RISK_OFFSETS: Final = points(np.array([4]))[2]


class TimeRuns(Disclosure):
    """Runs of times, 2 x runs, with the censored examples' first. They don't depend on the model.

    A run has its `counts`, and the mean (`times`) and spread of its times. Its examples' risks are
    a straight line in the time, with a mean (`risks`), a rise over one spread of time (`slopes`),
    and a spread about the line. `correction` is the member's exact score less that of its runs.
    """

    def _fields(self, resamples: int) -> dict[str, Field]:
        shape = (2, _MOST_RUNS)
        signed = Field(shape, -LARGEST, LARGEST, np.float32)
        unsigned = Field(shape, 0, LARGEST, np.float32)
        return super()._fields(resamples) | {
            "counts": Field(shape, dtype=np.float32),
            "times": Field(shape, 0, LARGEST),
            "time_spreads": unsigned,
            "risks": signed,
            "slopes": signed,
            "risk_spreads": unsigned,
            "correction": Field((), -1, 1),
        }

    def _measure(
        self, predictions: Floats, targets: Targets, weightings: Floats, min_count: int
    ) -> dict[str, Any]:
        min_count = max(min_count, _FEWEST_IN_A_RUN)
        is_kept = disclosable(targets[:, 1].astype(np.int64), min_count)
        if not is_kept.any():
            return {}
        predictions, targets = predictions[:, is_kept], targets[is_kept]
        layout = self.layout(len(predictions), 1)
        runs = {name: np.zeros(*layout[name]) for name in _RUN_FIELDS}
        for event in np.unique(targets[:, 1]).astype(int):
            rows = targets[:, 1] == event
            cut = _cut_into_runs(targets[rows, 0], predictions[:, rows, 0], min_count)
            for name, values in zip(_RUN_FIELDS, cut, strict=True):
                runs[name][:, event, : values.shape[-1]] = values
        if not _has_pairs(targets):
            return runs
        scores = self._own_scores(predictions, targets, weightings[is_kept])
        correction = np.nan_to_num(scores[:, 0] - self._of_runs([runs]))
        return runs | {"can_judge": 1, "moves": scores, "correction": correction}

    def _merge(self, answers: Sequence[Arrays]) -> tuple[Floats, Floats]:
        censored, events = first_rows(answers, "counts").sum(axis=2).T
        counts = np.column_stack([events, events + censored])
        # About each member's share of the pairs. Those are counted exactly.
        shares_of_pairs = quotient(counts, counts.sum(axis=0), 0).prod(axis=1)
        scores = self._of_runs(answers) + shares_of_pairs @ stacked(answers, "correction")
        pulls = matched_pulls(counts, first_rows(answers, "can_judge")[:, None] > 0)
        return scores, merged_moves(answers, pulls)

    def _merge_constant(self, answers: Sequence[Arrays]) -> tuple[Floats, Floats]:
        return np.where(np.isnan(self.scores(answers)[:, 0]), np.nan, 0.5), 0 * answers[0]["moves"]

    def _of_runs(self, answers: Sequence[Arrays]) -> Floats:
        """Score the points that stand for all the answers' runs: (models,). NaN without pairs."""
        # Each is models x 2 x members x runs.
        counts, *fields = (
            np.stack([answer[name] for answer in answers], 2, dtype=np.float64)
            for name in _RUN_FIELDS
        )
        runs, weights, offsets = points(counts[0], _MOST_TIMES)
        each = len(_RISK_OFFSETS)
        runs, weights, offsets = runs.repeat(each), weights.repeat(each), offsets.repeat(each)
        events, members, runs = np.unravel_index(runs, counts[0].shape)
        times, time_spreads, risks, slopes, risk_spreads = (
            field[:, events, members, runs] for field in fields
        )
        targets = np.column_stack([times[0] + time_spreads[0] * offsets, events])
        if not _has_pairs(targets):
            return np.full(len(risks), np.nan)
        risks = risks + slopes * offsets + risk_spreads * np.resize(_RISK_OFFSETS, len(runs))
        return self.metric.scores(risks[:, :, None], targets, weights[:, None])[:, 0]


def _cut_into_runs(times: Floats, risks: Floats, min_count: int) -> tuple[Any, ...]:
    """Return the values of `_RUN_FIELDS`, whose last axis is the runs."""
    order = times.argsort(kind="stable")
    sizes = run_sizes(len(times), _MOST_RUNS, min_count)
    times = without_stragglers(times[None, order], sizes)
    risks = without_stragglers(risks[:, order].astype(np.float64), sizes)
    _, _, offsets = points(sizes)
    mean_times, time_spreads = lines(times, sizes, offsets)
    mean_risks, slopes = lines(risks, sizes, offsets)
    about_the_lines = sorted_within(risks - slopes.repeat(sizes, axis=1) * offsets, sizes)
    _, _, offsets = points(sizes[:, None])  # here each run is a set of its own
    _, risk_spreads = lines(about_the_lines, sizes, offsets)
    return sizes, mean_times, time_spreads, mean_risks, slopes, risk_spreads


def _has_pairs(targets: Targets) -> bool:
    """Tell whether any example outlasted another's event."""
    times, events = targets.T
    first_event = times[events == 1].min(initial=np.inf)
    return bool(((times > first_event) | ((times == first_event) & (events == 0))).any())
