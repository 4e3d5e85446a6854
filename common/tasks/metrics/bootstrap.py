"""Bootstrap resamples of the validation set, or of a member's holdout."""

import numpy as np

from fedtally.common.seeds import generator
from fedtally.common.tasks.metrics.accuracy import Accuracy
from fedtally.common.tasks.metrics.metric import Metric
from fedtally.common.tasks.targets import Targets
from fedtally.common.util.arrays import Floats


def bootstrap_weightings(targets: Targets, metric: Metric, resamples: int, seed: int) -> Floats:
    """Count each example in the set, and then in each resample: examples x (1 + resamples)."""
    rng = generator(seed, "bootstrap")
    strata = metric.strata(targets) if isinstance(metric, Accuracy) else np.zeros(len(targets))
    counts = np.ones((len(targets), 1 + resamples))
    for stratum in np.unique(strata):
        size = np.count_nonzero(strata == stratum)
        uniform = np.full(size, 1 / size)
        counts[strata == stratum, 1:] = rng.multinomial(size, uniform, resamples).T
    return counts
