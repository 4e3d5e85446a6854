"""Harrell's concordance index, for survival."""

from typing import Final

import numpy as np

from fedtally.common.tasks.metrics.metric import Metric, ratio
from fedtally.common.tasks.targets import Targets
from fedtally.common.util.arrays import Floats

_PAIRS_PER_BATCH: Final = 2**20


class CIndex(Metric):
    """The chance that an example with an event has a higher risk than one that outlasted it.

    Equal risks count as half. An example that was censored at the time of an event outlasted it.
    """

    name = "c-index"
    title = "C-index"

    def scores(self, statistics: Floats, targets: Targets, weightings: Floats) -> Floats:
        """Return the weighted fraction of the comparable pairs that are in the right order."""
        times, events = targets.T
        with_event = np.flatnonzero(events)
        concordant = np.zeros((len(statistics), weightings.shape[1]))
        comparable = np.zeros(weightings.shape[1])
        size = max(1, _PAIRS_PER_BATCH // len(times))
        for rows in np.split(with_event, range(size, len(with_event), size)):
            own_times = times[rows, None]
            outlasts = (times > own_times) | ((times == own_times) & (events == 0))
            comparable += (weightings[rows] * (outlasts @ weightings)).sum(axis=0)
            for model, risks in enumerate(statistics[:, :, 0]):
                credit = outlasts * (np.sign(risks[rows, None] - risks) + 1) / 2
                concordant[model] += (weightings[rows] * (credit @ weightings)).sum(axis=0)
        return ratio(concordant, comparable, otherwise=0.5)
