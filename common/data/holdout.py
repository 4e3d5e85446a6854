"""Drawing a member's holdout: the examples that it never trains on. See docs/holdouts.md."""

import hashlib

import numpy as np

from fedtally.common.data.examples import Examples
from fedtally.common.util.arrays import Booleans


def draw_holdout(examples: Examples, fraction: float) -> Booleans:
    """Return which examples to keep back: `fraction` of each stratum."""
    strata = examples.spec.task_type.strata(examples.labels)
    order = sorted(
        range(len(examples)), key=lambda row: (strata[row], hashlib.sha256(b"%d" % row).digest())
    )
    is_kept_back = np.zeros(len(examples), bool)
    is_kept_back[order] = np.diff(np.floor(np.arange(len(order) + 1) * fraction + 0.5)) > 0
    return is_kept_back
