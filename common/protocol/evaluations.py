"""The arrays of a request to judge models on a holdout, and of its answer."""

from typing import Final

import numpy as np

from fedtally.common.limits import MAX_MEMBER_EXAMPLES
from fedtally.common.tasks.metrics.metric import Metric
from fedtally.common.util.arrays import Arrays, Layout

HOLDOUT_RESAMPLES: Final = 100
"""The bootstrap resamples that a member draws of its holdout. They are the same in each answer."""

MIXES: Final = ".mixes"
"""The array of a request that holds its mixes, rows x models. No state_dict can have this name."""


def evaluation_layout(metric: Metric, rows: int) -> Layout:
    """Return the arrays of an answer about `rows` models, or mixes of them.

    Beside the metric's statistics, `loss` is the mean loss and `holdout` the number of examples
    judged. Both are 0 where the holdout is too small, and in a row whose outputs overflow.
    """
    return metric.disclosed_layout(rows, 1 + HOLDOUT_RESAMPLES) | {
        "loss": ((rows,), np.dtype(np.float64)),
        "holdout": ((rows,), np.dtype(np.int64)),
    }


def is_plausible_evaluation(metric: Metric, answer: Arrays) -> bool:
    """Tell whether some holdout could have given an answer that has the right layout."""
    sizes = answer["holdout"]
    has_one_size = (
        np.isin(sizes, (0, sizes.max())).all() and 0 <= sizes.max() <= MAX_MEMBER_EXAMPLES
    )
    return bool(has_one_size) and metric.is_plausible(answer)
