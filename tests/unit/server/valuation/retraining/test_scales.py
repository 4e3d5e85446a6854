import numpy as np
import pytest

from fedtally.server.valuation.retraining.scales import learn_scales


def test_with_one_white_process_the_usual_variance_counts_as_its_weight_in_observations():
    residuals = np.array([3.0, -1.0, 2.0])
    [scale] = learn_scales(np.eye(3)[None], residuals, np.array([0.5]), weight=2, jitter=0)
    assert scale == pytest.approx((2 * 0.5 + 9 + 1 + 4) / (2 + 3))


def test_constants_matter_less_with_each_training():
    rng = np.random.default_rng(0)
    ratios = []
    for pairs in (2, 10, 50):
        # Each coalition's error has a variance of 4, and each of its two trainings' luck of 1.
        covariances = np.stack([np.kron(np.eye(pairs), np.ones((2, 2))), np.eye(2 * pairs)])
        residuals = 2 * rng.normal(size=pairs).repeat(2) + rng.normal(size=2 * pairs)
        low, high = (learn_scales(covariances, residuals, np.full(2, v), 3, 0) for v in (0.3, 5))
        ratios.append((high / low).max())
    assert ratios[0] > ratios[1] > ratios[2]
    assert ratios[2] < 1.5
    assert low == pytest.approx([4, 1], rel=0.35)
