import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedtally.server.training import selection


@given(
    st.integers(0, 10**6), st.integers(1, 30), st.integers(1, 12), st.sampled_from([0.05, 1, 50])
)
def test_schemes_are_unbiased_and_vary_no_more_than_the_multinomial(seed, members, draws, alpha):
    rng = np.random.default_rng(seed)
    weights = rng.dirichlet([alpha] * members)
    vectors = rng.normal(size=(members, 4)) * rng.integers(2, size=(members, 1))
    for scheme in (
        selection.multinomial(weights, draws),
        selection.clustered_by_size(weights, draws),
        selection.clustered_by_similarity(weights, draws, vectors),
    ):
        assert scheme.min() >= 0
        assert scheme.sum(axis=1) == pytest.approx(np.ones(draws), abs=1e-9)
        assert scheme.mean(axis=0) == pytest.approx(weights, abs=1e-9)
        variance = (scheme * (1 - scheme)).sum(axis=0) / draws**2
        assert (variance <= weights * (1 - weights) / draws + 1e-9).all()


def test_a_heavy_member_fills_a_whole_distribution_first():
    scheme = selection.clustered_by_size(np.array([0.1, 0.6, 0.3]), 2)
    assert scheme == pytest.approx(np.array([[0, 1, 0], [0.2, 0.2, 0.6]]))


def test_like_members_share_a_distribution():
    vectors = np.array([[1, 0], [0, 1], [9, 1], [0.1, 2]])
    scheme = selection.clustered_by_similarity(np.full(4, 0.25), 2, vectors)
    assert sorted(scheme.tolist()) == [[0, 0.5, 0, 0.5], [0.5, 0, 0.5, 0]]
