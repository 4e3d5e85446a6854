"""Harrell's concordance index, for survival."""

import numpy as np

from fedtally.common.tasks.metrics.disclosure.base import Disclosure
from fedtally.common.tasks.metrics.disclosure.times import TimeRuns
from fedtally.common.tasks.metrics.metric import Metric, ratio, running_sums
from fedtally.common.tasks.targets import Targets
from fedtally.common.util.arrays import Floats, Integers


class CIndex(Metric):
    """The chance that an example with an event has a higher risk than one that outlasted it.

    Equal risks count as half. An example that was censored at the time of an event outlasted it.
    """

    name = "c-index"
    title = "C-index"
    score_range = (0, 1)

    @property
    def disclosure(self) -> Disclosure:
        """Runs of times, with the risks of their examples."""
        return TimeRuns(self)

    def scores(self, statistics: Floats, targets: Targets, weightings: Floats) -> Floats:
        """Return the weighted fraction of the comparable pairs that are in the right order."""
        # In this order, all that outlasted an event come before it and before its ties.
        order = np.lexsort((targets[:, 1], -targets[:, 0]))
        weightings = weightings[order]
        _, firsts, ties = np.unique(targets[order], axis=0, return_index=True, return_inverse=True)
        with_event = np.flatnonzero(targets[order, 1])
        outlasting = firsts[ties[with_event]]

        event_weights = weightings[with_event]
        comparable = (event_weights * running_sums(weightings)[outlasting]).sum(axis=0)
        concordant = np.zeros((len(statistics), weightings.shape[1]))
        for model, risks in enumerate(statistics[:, order, 0]):
            ranks = np.unique(risks, return_inverse=True)[1]
            beaten = _weight_below(ranks, weightings, outlasting, ranks[with_event])
            concordant[model] = (event_weights * beaten).sum(axis=0)
        return ratio(concordant, comparable, otherwise=0.5)


def _weight_below(ranks: Integers, weights: Floats, ends: Integers, limits: Integers) -> Floats:
    """Return, for each query, the weight of `ranks[:end]` under its limit, with ties as half.

    `weights` is examples x weightings, and the result is queries x weightings. This is a wavelet
    matrix, which takes n log n steps. From the highest bit down, the ranks with a 0 there are moved
    to the front, and each query follows the range of those that agree with its limit so far.
    """
    below = np.zeros((len(ends), weights.shape[1]))
    ranges = np.stack([np.zeros_like(ends), ends])
    for bit in reversed(range(int(ranks.max()).bit_length())):
        has_zero = (ranks & (1 << bit)) == 0
        limit_has_one = (limits & (1 << bit)) != 0
        zeros = np.flatnonzero(has_zero)
        order = np.concatenate([zeros, np.flatnonzero(~has_zero)])
        ranks = ranks[order]
        weights = weights.take(order, axis=0)

        among_zeros = running_sums(has_zero.astype(np.int64))[ranges]
        start, end = running_sums(weights[: len(zeros)]).take(among_zeros, axis=0)
        below += limit_has_one[:, None] * (end - start)
        ranges = among_zeros + limit_has_one * (len(zeros) + ranges - 2 * among_zeros)
    start, end = running_sums(weights)[ranges]
    with_half_the_ties: Floats = below + (end - start) / 2
    return with_half_the_ties
