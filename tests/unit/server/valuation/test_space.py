import math
from dataclasses import replace
from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedtally.bench.speed.slow_ways import one_by_one
from fedtally.common.study.settings import ValuationSettings
from fedtally.common.util.backend import HOST
from fedtally.server.evidence.prototypes import Prototypes
from fedtally.server.valuation.game import all_coalitions
from fedtally.server.valuation.shapley.exact import exact_shapley
from fedtally.server.valuation.shapley.values import value_members
from fedtally.server.valuation.space import PrototypeGame, SpaceMethod


def federation(seed, members=4, classes=3, width=5):
    """Each member's features and labels, its prototypes, and the validation prototypes."""
    rng = np.random.default_rng(seed)
    centres = rng.normal(size=(classes, width))
    sites = []
    for _ in range(members):
        labels = rng.integers(classes, size=rng.integers(1, 9))
        sites.append((centres[labels] + rng.normal(size=(len(labels), width)), labels))
    means = [[mean_of(x[y == j], width) for j in range(classes)] for x, y in sites]
    counts = [np.bincount(y, minlength=classes) for _, y in sites]
    names = tuple(f"m{i}" for i in range(members))
    return sites, Prototypes(names, np.array(means), np.array(counts)), centres


def mean_of(features, width):
    return features.mean(axis=0) if len(features) else np.zeros(width)  # equation 8


def as_the_paper_reads(sites, validation):
    classes, width = validation.shape
    pooled = []
    for j in range(classes):
        held = [x[y == j] for x, y in sites]
        total = sum(map(len, held)) or 1
        pooled.append(sum((len(x) / total * mean_of(x, width) for x in held), np.zeros(width)))

    def similarity(a, b):
        return a @ b / (np.linalg.norm(a) * np.linalg.norm(b)) if b.any() else 0

    odds = [[math.exp(similarity(own, other)) for other in pooled] for own in validation]
    return sum(odds[j][j] / sum(odds[j]) for j in range(classes)) / classes


def values_of(prototypes, validation, **settings):
    game = PrototypeGame(prototypes, validation)
    rules = SpaceMethod().with_defaults(ValuationSettings(method="space", **settings))
    return value_members(game, game.members, rules, np.random.default_rng(0))


@given(st.integers(0, 10**6), st.integers(1, 5), st.integers(2, 6))
def test_batch_scorer_equals_equations_8_to_10(seed, members, classes):
    sites, prototypes, validation = federation(seed, members, classes)
    inside = all_coalitions(members)
    direct = [
        as_the_paper_reads([sites[i] for i in row.nonzero()[0]], validation) for row in inside
    ]
    assert PrototypeGame(prototypes, validation)(inside) == pytest.approx(direct, abs=1e-12)
    assert one_by_one(prototypes, validation)(inside) == pytest.approx(direct, abs=1e-12)
    for values_per_batch in (1, 100, 10_000):
        game = PrototypeGame(
            prototypes, validation, replace(HOST, values_per_batch=values_per_batch)
        )
        assert game.table() == pytest.approx(direct, abs=1e-12)
    assert direct[0] == pytest.approx(1 / classes)


def test_a_perfect_member_by_hand():
    prototypes = Prototypes(("a",), np.eye(2)[None], np.array([[1, 1]]))
    score = PrototypeGame(prototypes, np.eye(2))(np.array([[True]]))
    assert score == pytest.approx([math.e / (math.e + 1)])


@given(st.integers(0, 10**6), st.integers(3, 9))
def test_members_whose_prototypes_cancel_score_as_nobody_does(seed, members):
    rng = np.random.default_rng(seed)
    means = rng.normal(size=(members, 3, 5)) * 10.0 ** rng.integers(-20, 20, (members, 1, 1))
    means[-1] = -means[:-1].sum(axis=0)
    prototypes = Prototypes(tuple(map(str, range(members))), means, np.ones((members, 3), int))
    game = PrototypeGame(prototypes, rng.normal(size=(3, 5)))
    for scores in (game.table(), game(all_coalitions(members))):
        assert np.isfinite(scores).all()
        assert scores[-1] == pytest.approx(1 / 3, abs=1e-6)


def test_scores_do_not_depend_on_batching():
    _, prototypes, validation = federation(0, members=10, classes=40)
    game, inside = PrototypeGame(prototypes, validation), all_coalitions(10)
    assert game(inside)[::97] == pytest.approx([game(row[None])[0] for row in inside[::97]])


def test_logistic_values_equal_equation_11_in_exact_arithmetic():
    _, prototypes, validation = federation(3, classes=10)
    scores = PrototypeGame(prototypes, validation)(all_coalitions(4))
    raw = [1 / (1 + (-100 * (Decimal(score) - Decimal("0.95"))).exp()) for score in scores]
    assert max(raw) < 1e-30
    table = np.array([float(utility / raw[-1]) for utility in raw])
    expected = exact_shapley(lambda inside: table[inside @ [1, 2, 4, 8]], 4).values
    assert values_of(prototypes, validation).values == pytest.approx(expected)


def test_linear_values_are_measured_from_chance():
    sites, prototypes, validation = federation(1)
    total = values_of(prototypes, validation, utility="linear").values.sum()
    assert total == pytest.approx(as_the_paper_reads(sites, validation) - 1 / 3)


@pytest.mark.parametrize("utility", ["logistic", "linear"])
def test_copies_get_equal_values_and_a_member_with_nothing_gets_zero(utility):
    _, one, validation = federation(2)
    rows = [0, 0, 1, 2, 3]
    counts = one.counts[rows] * np.array([1, 1, 1, 1, 0])[:, None]
    values = values_of(
        Prototypes(tuple("abcde"), one.means[rows], counts), validation, utility=utility
    )
    assert values.values[0] == pytest.approx(values.values[1])
    assert values.values[4] == 0


def test_many_members_are_sampled_near_the_exact_values():
    _, prototypes, validation = federation(4, members=9)
    exact = values_of(prototypes, validation, utility="linear")
    sampled = values_of(prototypes, validation, utility="linear", exact_up_to=8)
    assert exact.sampled is None
    assert sampled.sampled > 100
    assert (np.abs(sampled.values - exact.values) < 4 * sampled.errors + 1e-12).all()
