"""The one FedAvg, through each of its trainers, against plain torch."""

import runpy

import numpy as np
import pytest
import torch
from torch.nn import functional

from fedtally.bench.local_trainer import LocalTrainer
from fedtally.client.site import Site
from fedtally.common.data.listing import list_sites
from fedtally.common.model.server_optimizers import ServerOptimizer
from fedtally.server.federation.fedavg import Coalition, fedavg_round, train_coalition
from tests.support.consortium import assert_same_weights


def plain_round(consortium, start, weights):
    mean = dict.fromkeys(start, 0)
    for name, weight in weights.items():
        data = np.load(consortium.sites / f"{name}.npz")
        model = runpy.run_path(consortium.study / "task.py")["net"]()
        model.load_state_dict({key: torch.tensor(array) for key, array in start.items()})
        optimiser = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.5)
        for _ in range(2):
            optimiser.zero_grad()
            logits = model(torch.tensor(data["features"]))
            functional.cross_entropy(logits, torch.tensor(data["labels"])).backward()
            optimiser.step()
        for key, tensor in model.state_dict().items():
            mean[key] += tensor.numpy() * weight / sum(weights.values())
    return mean


@pytest.fixture
def local_trainer(consortium, coordinator):
    paths = list_sites(consortium.sites)
    sites = {name: Site(name, coordinator.study, "", path) for name, path in paths.items()}
    return LocalTrainer(sites, coordinator.settings)


@pytest.fixture(params=["federation", "local sites"])
def trainer(request, coordinator, local_trainer):
    return coordinator.federation if request.param == "federation" else local_trainer


class Answering:
    """A trainer whose members answer with fixed one-number models."""

    server_optimizer = ServerOptimizer()

    def __init__(self, *answers):
        self.answers = answers

    def train(self, coalitions, round_number):
        return [{name: one_number(x) for name, x in each.items()} for each in self.answers]


def one_number(value):
    return {"w": np.float32([value])}


def test_a_coalition_trains_as_plain_torch_does(consortium, coordinator, trainer):
    weights = {"ash": 5, "cherry": 2}
    expected = coordinator.initial
    results = list(train_coalition(trainer, Coalition(coordinator.initial, weights), rounds=3))
    assert len(results) == 3
    for result in results:
        torch.testing.assert_close(result.before, expected)
        expected = plain_round(consortium, expected, weights)
        torch.testing.assert_close(result.after, expected)


def test_coalitions_that_share_a_member_each_train_their_own_model(
    consortium, coordinator, trainer
):
    other = coordinator.task.initial_weights(1, coordinator.validation)
    coalitions = [
        Coalition(coordinator.initial, {"ash": 1, "beech": 3}),
        Coalition(other, {"beech": 2, "cherry": 1}),
    ]
    for coalition, result in zip(coalitions, fedavg_round(trainer, coalitions, 1), strict=True):
        assert list(result.local_models) == list(coalition.weights)
        expected = plain_round(consortium, coalition.model, coalition.weights)
        torch.testing.assert_close(result.after, expected)


def test_local_sites_and_the_federation_agree_to_the_last_bit(coordinator, local_trainer):
    coalition = Coalition(coordinator.initial, {"ash": 60, "beech": 90, "cherry": 45})
    *_, live = train_coalition(coordinator.federation, coalition, rounds=2)
    *_, local = train_coalition(local_trainer, coalition, rounds=2)
    assert_same_weights(live.after, local.after)


def test_the_average_is_of_those_who_answer_in_the_order_of_the_coalition():
    coalition = Coalition(one_number(9), {"a": 30, "absent": 60, "b": 10})
    [result] = fedavg_round(Answering({"b": 4, "a": 0}), [coalition], 1)
    assert list(result.weights.items()) == [("a", 0.75), ("b", 0.25)]
    assert_same_weights(result.after, one_number(1))


def test_a_coalition_in_which_nobody_answers_keeps_its_model():
    coalitions = [Coalition(one_number(9), {"a": 1}), Coalition(one_number(9), {"b": 1})]
    silent, answered = fedavg_round(Answering({}, {"b": 4}), coalitions, 1)
    assert silent.weights == silent.local_models == {}
    assert_same_weights(silent.after, one_number(9))
    assert_same_weights(answered.after, one_number(4))
