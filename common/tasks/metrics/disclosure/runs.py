"""Runs, which stand in for sorted values: each has the count, mean and spread of some neighbours.

A histogram's fixed bin may hold one example, or all of them. A run never holds too few. Its
*spread* is the slope of its values against their normal quantiles, which an outlier sways less than
it does a standard deviation. Values here are rows x values, and `sizes` divides a row into runs.
"""

import numpy as np
from scipy.special import ndtri

from fedtally.common.tasks.metrics.disclosure.withholding import FEWEST_IN_A_SPREAD
from fedtally.common.util.arrays import Floats, Integers


def run_sizes(count: int, most_runs: int, min_count: int) -> Integers:
    """Share `count` values among runs of at least `min_count`, with the shortest at the ends.

    The ends are where values lie far apart, and where one class meets the other.
    """
    runs = min(most_runs, count // min_count)
    if not runs:
        return np.zeros(0, np.int64)
    places = np.arange(1, runs + 1)
    shares = np.cumsum(np.square(places * places[::-1]))
    spare = (count - runs * min_count) * shares // shares[-1]
    sizes: Integers = min_count + np.diff(spare, prepend=0)
    return sizes


def points(
    counts: Floats | Integers, most_points: float = np.inf
) -> tuple[Integers, Floats, Floats]:
    """Stand a point in for each value of each run, or `most_points` for those of a long run.

    `counts` is ... x runs, with the runs of one sorted set along the last axis. Return each point's
    run, as an index into the flattened counts, its weight, and its *offset*. A run's offsets are
    the normal quantiles of its ranks in the set, scaled to a mean of 0 and a deviation of 1.
    """
    used = np.flatnonzero(counts >= FEWEST_IN_A_SPREAD)
    below = (counts.cumsum(axis=-1) - counts).ravel()[used]
    totals = counts.sum(axis=-1).repeat(counts.shape[-1])[used]
    sizes = np.minimum(counts.ravel()[used], most_points).astype(np.int64)
    weights = counts.ravel()[used] / sizes
    runs = np.arange(len(used)).repeat(sizes)
    places = np.arange(len(runs)) - (sizes.cumsum() - sizes)[runs] + 0.5
    offsets = ndtri((below[runs] + places * weights[runs]) / totals[runs])
    offsets -= (np.bincount(runs, offsets) / sizes)[runs]
    offsets /= np.sqrt(np.bincount(runs, np.square(offsets)) / sizes)[runs]
    return used[runs], weights[runs], offsets


def lines(values: Floats, sizes: Integers, offsets: Floats) -> tuple[Floats, Floats]:
    """Fit a line to each run's values and `offsets`. Return the means and slopes: rows x runs."""
    starts = sizes.cumsum() - sizes
    # From each run's first value, so that equal values have exactly their own mean and no slope.
    firsts = values[:, starts]
    excess = values - firsts.repeat(sizes, axis=1)
    means, slopes = np.add.reduceat([excess, excess * offsets], starts, axis=2) / sizes
    return firsts + means, slopes


def without_stragglers(values: Floats, sizes: Integers) -> Floats:
    """Where all but one or two of a run's values tie, give those the tied value too.

    The tied value is often known, as when a model saturates, and the run's mean and spread would
    then give the others away.
    """
    starts = sizes.cumsum() - sizes
    medians = sorted_within(values, sizes)[:, starts + sizes // 2].repeat(sizes, axis=1)
    ties = np.add.reduceat(values == medians, starts, axis=1)
    is_tied = (ties > 1) & (sizes - ties < FEWEST_IN_A_SPREAD)
    return np.where(is_tied.repeat(sizes, axis=1), medians, values)


def sorted_within(values: Floats, sizes: Integers) -> Floats:
    """Sort each run by itself."""
    return np.hstack([np.sort(run, axis=1) for run in np.split(values, sizes.cumsum()[:-1], 1)])
