import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedtally.common.study.settings import TrainingSettings
from fedtally.server.evidence.prototypes import Prototypes
from fedtally.server.training import selection
from fedtally.server.training.plan import TrainingGroup, member_weights, select

SCHEMES = ["multinomial", "clustered-size", "clustered-update", "clustered-prototype"]


def team(examples, shares):
    count = len(examples)
    means = np.random.default_rng(0).random((count, 2, 3))
    prototypes = Prototypes(tuple(map(str, range(count))), means, np.ones((count, 2), int))
    return TrainingGroup("all", prototypes, np.array(examples), np.array(shares))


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


@pytest.mark.parametrize("scheme", SCHEMES)
def test_each_draw_counts_equally_and_the_mean_is_the_weights(scheme):
    members, rng = team([1] * 4, [0] * 4), np.random.default_rng(0)
    weights, rules = np.array([0.55, 0.3, 0.15, 0]), TrainingSettings(selection=scheme, draws=3)
    rounds = np.array([select(members, weights, np.eye(4), rules, rng) for _ in range(1000)])
    assert 3 * rounds == pytest.approx(np.round(3 * rounds))
    assert rounds.mean(axis=0) == pytest.approx(weights, abs=0.03)
    assert not rounds[:, 3].any()


@pytest.mark.parametrize(
    ("rules", "shares", "expected"),
    [
        ({"weights": "size"}, [0.1, 0.3], [0.75, 0.25]),
        ({"weights": "static"}, [0.1, 0.3], [0.25, 0.75]),
        ({"weights": "static"}, [0, 0], [0.75, 0.25]),
        (
            {"weights": "size", "selection": "clustered-prototype", "share_blend": 0.2},
            [0, 1],
            [0.6, 0.4],
        ),
    ],
)
def test_member_weights(rules, shares, expected):
    assert member_weights(team([30, 10], shares), TrainingSettings(**rules)) == pytest.approx(
        expected
    )
