"""FedAdam and FedYogi, against Flower's own strategies."""

import numpy as np
import pytest
from flwr.app import MetricRecord, RecordDict
from flwr.serverapp import strategy

from fedtally.common.model.server_optimizers import ADAPTIVE_OPTIMIZERS
from fedtally.common.protocol.messages import from_record, to_record
from fedtally.server.federation.fedavg import Coalition, average, fedavg_round
from tests.support.consortium import assert_same_weights
from tests.support.plain_torch import local_trainer

TIED_TASK = """\
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.norm = nn.Linear(6, 6), nn.Linear(6, 6), nn.BatchNorm1d(6)
        self.second.weight = self.first.weight
        self.scale = nn.Parameter(torch.tensor(1.0))
        self.head = nn.Linear(6, 3)

    def forward(self, x):
        return self.head(self.norm(self.second(self.first(x).relu())) * self.scale)

def net():
    return Net()
"""


class Reply:
    """As much of a `Message` as Flower's aggregation reads."""

    def __init__(self, model):
        metrics = MetricRecord({"num-examples": 1})
        self.content = RecordDict({"arrays": to_record(model), "metrics": metrics})

    def has_error(self):
        return False


@pytest.mark.parametrize(
    ("name", "flowers"), [("adam", strategy.FedAdam), ("yogi", strategy.FedYogi)]
)
def test_the_steps_are_those_of_flowers_strategy(name, flowers):
    rng = np.random.default_rng(0)
    ours = ADAPTIVE_OPTIMIZERS[name](0.03, ["w"])
    theirs = flowers(eta=0.03)
    model, moments = {"w": rng.normal(size=(4, 5))}, {}
    for round_number in range(1, 21):
        # Updates of many sizes, so that Yogi's second moment both rises and falls.
        mean = {"w": model["w"] + rng.normal(size=(4, 5)) * 10 ** rng.uniform(-4, 0, (4, 5))}
        theirs.current_arrays = model
        expected, _ = theirs.aggregate_train(round_number, [Reply(mean)])
        model, moments = ours.step(model, mean, moments, round_number)
        np.testing.assert_allclose(model["w"], from_record(expected)["w"], rtol=1e-12, strict=True)


def test_buffers_are_averaged_and_every_name_of_a_weight_steps(consortium):
    consortium.write_task(TIED_TASK)
    trainer, initial = local_trainer(consortium, {"training.server-optimizer": "yogi"})
    sizes = {"ash": 60, "beech": 90}
    [result] = fedavg_round(trainer, [Coalition(initial, sizes)], 1)
    mean = average(result.local_models, sizes)
    for key in initial:
        expected = mean[key]
        if not key.startswith(("norm.running", "norm.num")):
            update = mean[key] - initial[key]
            expected = initial[key] + 0.01 * update / (abs(update) + 0.01)  # Yogi's first step
        np.testing.assert_allclose(result.after[key], expected, atol=1e-6, err_msg=key)
        assert result.after[key].dtype == initial[key].dtype
    assert not np.allclose(result.after["norm.running_mean"], initial["norm.running_mean"])


def test_a_round_in_which_nobody_answers_takes_no_step(consortium):
    trainer, initial = local_trainer(consortium, {"training.server-optimizer": "adam"})
    [first] = fedavg_round(trainer, [Coalition(initial, {"ash": 1})], 1)
    [silent] = fedavg_round(trainer, [Coalition(first.after, {}, first.moments)], 2)
    assert_same_weights(silent.after, first.after)
    assert_same_weights(silent.moments, first.moments)
