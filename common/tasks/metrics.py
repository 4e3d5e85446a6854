"""Accuracy and balanced accuracy, as the weight that each gives an example."""

from typing import Literal

import numpy as np

from fedtally.common.util.arrays import Booleans, Floats, Integers

Metric = Literal["accuracy", "balanced-accuracy"]

# On this grid float64 sums are exact, so any machine gives the same score to the last bit.
_GRID = 2.0**-30


def example_weights(labels: Integers, metric: Metric) -> Floats:
    """Their mean is 1, or as near as the grid allows. A class with no example is left out."""
    if metric == "accuracy":
        return np.ones(len(labels))
    counts = np.bincount(labels)
    weights: Floats = np.round(len(labels) / np.count_nonzero(counts) / counts[labels] / _GRID)
    return weights * _GRID


def score_of(hits: Booleans, labels: Integers, metric: Metric) -> float:
    weights = example_weights(labels, metric)
    return float(hits @ weights / weights.sum())


def effective_count(labels: Integers, metric: Metric) -> float:
    """The number of equally weighted examples that would give as steady a score."""
    weights = example_weights(labels, metric)
    return float(weights.sum() ** 2 / np.square(weights).sum())
