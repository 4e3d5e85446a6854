"""Survival against lifelines. Only this file imports it, which takes seconds."""

import numpy as np
import pytest

from fedtally.common.tasks.metrics.c_index import CIndex
from fedtally.common.tasks.survival import Survival
from tests.unit.common.tasks.metrics.oracle import EXAMPLES, MODELS, assert_equals_oracle


def lifelines_c_index(targets, risks):
    from lifelines.utils import concordance_index  # here, so that collecting tests needn't wait

    return concordance_index(targets[:, 0], -risks[:, 0], targets[:, 1])


@pytest.mark.parametrize(("seed", "count"), [*((seed, EXAMPLES) for seed in range(8)), (8, 1500)])
def test_the_c_index_is_lifelines_with_tied_times_and_risks(seed, count):
    rng = np.random.default_rng(seed)
    targets = np.column_stack([rng.integers(0, 8, count), rng.random(count) < 0.6]).astype(float)
    risks = np.float32(rng.integers(-2, 3, (MODELS, count, 1)))
    assert_equals_oracle(CIndex(Survival()), lifelines_c_index, risks, targets, rng)
