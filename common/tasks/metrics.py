"""The metrics that judge a model: accuracy and balanced accuracy.

A metric here is a weighted mean of hits and misses, and the weights depend only on the labels. See
"The metric" in docs/method.md.

To add another metric of that form, such as an accuracy with a cost for each class:

1. Add its name to `Metric`, which makes it a value of the setting `valuation.metric`.
2. Give it a branch in `example_weights`. Evaluation, the forecast, `verify` and the benchmarks all
   take their weights from there. SPACE's score is the same under every metric.
3. Search for "balanced-accuracy" and `is_balanced`. The forecast's bootstrap, in
   server/valuation/forecast, resamples within classes only under that metric, and server/report
   calls every other metric plain accuracy.
4. Describe it in docs/settings.md and docs/method.md.

A metric of any other form, such as AUROC, F1 or log-loss, can't be added here alone. Every caller
reduces a model's outputs to hits before it comes here, and the forecast estimates a coalition's
accuracy and nothing else. Each user of `score_of`, `example_weights` and `effective_count` would
have to change, and the forecast would need a new version.
"""

from typing import Literal

import numpy as np

from fedtally.common.util.arrays import Booleans, Floats, Integers

Metric = Literal["accuracy", "balanced-accuracy"]

# Weights are multiples of this. Their float64 sums are then exact, and the same on any machine.
_WEIGHT_STEP = 2.0**-30


def example_weights(labels: Integers, metric: Metric) -> Floats:
    """Return each example's weight in the metric, with the shape (examples,).

    Their mean is 1, up to rounding. Under balanced accuracy, every class that has an example weighs
    the same in total.
    """
    match metric:
        case "accuracy":
            return np.ones(len(labels))
        case "balanced-accuracy":
            return _balanced_weights(labels)


def _balanced_weights(labels: Integers) -> Floats:
    counts = np.bincount(labels)
    weight_per_class = len(labels) / np.count_nonzero(counts)
    steps: Floats = np.round(weight_per_class / counts[labels] / _WEIGHT_STEP)
    return steps * _WEIGHT_STEP


def score_of(hits: Booleans, labels: Integers, metric: Metric) -> float:
    """Return the metric, from whether each example was predicted right. Both are (examples,)."""
    weights = example_weights(labels, metric)
    return float(hits @ weights / weights.sum())


def effective_count(labels: Integers, metric: Metric) -> float:
    """Return the effective sample size: (sum of weights)^2 / sum of squared weights.

    That many equally weighted examples would give a score of the same variance.
    """
    weights = example_weights(labels, metric)
    return float(weights.sum() ** 2 / np.square(weights).sum())
