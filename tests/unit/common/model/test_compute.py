"""Batches for training."""

import numpy as np
import pytest

from fedtally.common.model.compute import shuffled_batches

pytestmark = pytest.mark.patient


@pytest.mark.parametrize(
    ("count", "size", "expected"), [(9, 4, [4, 5]), (10, 4, [4, 4, 2]), (1, 4, [1]), (2, 1, [1, 1])]
)
def test_batches_cover_every_row_once(count, size, expected):
    batches = shuffled_batches(count, size, np.random.default_rng(0))
    assert [len(batch) for batch in batches] == expected
    assert sorted(np.concatenate(batches)) == list(range(count))
