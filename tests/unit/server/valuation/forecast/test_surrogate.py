import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fedtally.common.study.settings import TrainingSettings
from fedtally.server.evidence.prototypes import Prototypes
from fedtally.server.evidence.schema import Probe
from fedtally.server.evidence.whitening import whiten_features
from fedtally.server.valuation.forecast.surrogate import (
    LinearSurrogate,
    SurrogateConstants,
    distance_per_round,
)

pytestmark = pytest.mark.patient


@given(st.integers(1, 200), st.integers(1, 3), st.floats(0, 0.95))
def test_the_distance_of_a_round_is_what_torch_travels(examples, epochs, momentum):
    recipe = TrainingSettings(local_epochs=epochs, momentum=momentum, learning_rate=0.1)
    position = torch.zeros((), dtype=torch.float64, requires_grad=True)
    optimiser = torch.optim.SGD([position], lr=0.1, momentum=momentum)
    for _ in itertools.product(range(epochs), range(0, examples, recipe.batch_size)):
        position.grad = -torch.ones_like(position)
        optimiser.step()
    assert distance_per_round(examples, recipe) == pytest.approx(position.item())


@pytest.mark.parametrize("rounds", [1, 6, 7])
def test_the_surrogate_is_fedavg_of_a_least_squares_head(rounds):
    """Members hold copies of whole validation classes, so their data is known exactly."""
    rng, labels = np.random.default_rng(0), np.arange(60) % 3
    features = rng.normal(size=(3, 5))[labels] + rng.normal(size=(60, 5))
    copies = np.array([[1, 1, 1], [4, 1, 1], [1, 2, 5]])
    named = np.array([[0, 1, 2], [0, 1, 2], [1, 0, 2]])  # the last member swaps two classes
    centres = np.array([features[labels == k].mean(axis=0) for k in range(3)])
    counts = 20 * np.take_along_axis(copies, named, axis=1)
    probe = Probe(Prototypes(("a", "b", "c"), centres[named], counts), features, labels)
    recipe = TrainingSettings(rounds=rounds, learning_rate=0.02)
    constants = SurrogateConstants()
    inputs, _ = whiten_features(probe.features, probe.prototypes, constants.whitening)

    weights, head = np.array([0.2, 0.3, 0.5]), np.zeros((6, 3))
    for _ in range(rounds):
        heads = []
        for times, names in zip(copies, named, strict=True):
            rows = np.repeat(np.arange(60), times[labels])
            x, y = inputs[rows], np.eye(3)[names[labels[rows]]]
            local = head
            step = constants.speedup * distance_per_round(len(rows), recipe) / 500
            for _ in range(500):
                local = local - step * x.T @ (x @ local - y) / len(rows)
            heads.append(local)
        head = np.tensordot(weights, heads, 1)
    surrogate = LinearSurrogate(probe, counts.sum(axis=1), recipe, constants)
    [closed] = surrogate.heads(weights[None])
    assert closed == pytest.approx(head, abs=1e-3)
