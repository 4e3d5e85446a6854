import numpy as np
import pytest

from fedtally.common.study.settings import TrainingSettings
from fedtally.server.evidence.prototypes import Prototypes
from fedtally.server.training.plan import TrainingGroup, member_weights, select

SCHEMES = ["multinomial", "clustered-size", "clustered-update", "clustered-prototype"]


def training_group(examples, shares):
    count = len(examples)
    means = np.random.default_rng(0).random((count, 2, 3))
    prototypes = Prototypes(tuple(map(str, range(count))), means, np.ones((count, 2), int))
    return TrainingGroup("all", prototypes.names, prototypes, np.array(examples), np.array(shares))


@pytest.mark.parametrize("scheme", SCHEMES)
def test_each_draw_counts_equally_and_the_mean_is_the_weights(scheme):
    group, rng = training_group([1] * 4, [0] * 4), np.random.default_rng(0)
    weights, rules = np.array([0.55, 0.3, 0.15, 0]), TrainingSettings(selection=scheme, draws=3)
    rounds = np.array([select(group, weights, np.eye(4), rules, rng) for _ in range(1000)])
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
    assert member_weights(
        training_group([30, 10], shares), TrainingSettings(**rules)
    ) == pytest.approx(expected)
