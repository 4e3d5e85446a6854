import numpy as np
import pytest

from fedtally.server.valuation.forecast.mixing import mixed


@pytest.mark.parametrize("fraction_in", [0, 0.03, 0.5])
def test_small_and_large_coalitions_get_the_plain_weighted_sum(fraction_in):
    rng = np.random.default_rng(0)
    weights = rng.random((9, 64)) * (rng.random((9, 64)) < fraction_in)
    arrays = rng.normal(size=(64, 2, 5))
    assert mixed(weights, arrays) == pytest.approx(np.einsum("rm,mab->rab", weights, arrays))
