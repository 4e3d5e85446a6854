"""Runs, which stand in for sorted values: each has the count, mean and spread of some neighbours.

A histogram's fixed bin may hold one example, or all of them. A run never holds too few.
"""

import numpy as np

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
    return min_count + np.diff(spare, prepend=0)


def means_and_spreads(values: Floats, sizes: Integers) -> tuple[Floats, Floats]:
    """Return each run's mean and standard deviation: from rows x values to rows x runs."""
    starts = sizes.cumsum() - sizes
    # From each run's first value, so that equal values have exactly their own mean and no spread.
    firsts = values[:, starts]
    excess = values - firsts.repeat(sizes, axis=1)
    means = np.add.reduceat(excess, starts, axis=1) / sizes
    squares = np.square(excess - means.repeat(sizes, axis=1))
    return firsts + means, np.sqrt(np.add.reduceat(squares, starts, axis=1) / sizes)


def without_stragglers(values: Floats, sizes: Integers) -> Floats:
    """Where all but one or two of a run's values tie, give those the tied value too.

    The tied value is often known, as when a model saturates, and the run's mean and spread would
    then give the others away. `values` is rows x values, with each row in rising order.
    """
    starts = sizes.cumsum() - sizes
    medians = values[:, starts + sizes // 2].repeat(sizes, axis=1)
    ties = np.add.reduceat(values == medians, starts, axis=1)
    is_tied = (ties > 1) & (sizes - ties < FEWEST_IN_A_SPREAD)
    return np.where(is_tied.repeat(sizes, axis=1), medians, values)
