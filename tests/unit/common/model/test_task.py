"""Loading a study's model: finding its layers, and refusing one that can't be used."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from fedtally.common.errors import InputError, RunError
from fedtally.common.model.inference import class_means
from fedtally.common.model.task import load_task
from fedtally.common.model.weights import weights_of
from fedtally.common.study.study import Study
from tests.support.consortium import assert_same_weights, blobs

pytestmark = pytest.mark.patient


def task_of(consortium, body, **overrides):
    consortium.write_task(f"import torch\nfrom torch import nn\n\ndef net():\n    return {body}\n")
    return load_task(Study.load(consortium.study, overrides))


def test_the_head_and_tap_are_found_by_the_order_in_which_layers_run(consortium):
    consortium.write_task(
        "from torch import nn\n"
        "class Net(nn.Module):\n"
        "    def __init__(self):\n"
        "        super().__init__()\n"
        "        self.out, self.norm = nn.Linear(8, 3), nn.LayerNorm(8)\n"
        "        self.first, self.unused = nn.Linear(6, 8), nn.Linear(2, 2)\n"
        "    def forward(self, x):\n"
        "        return self.out(self.norm(self.first(x)).relu())\n"
        "net = Net\n"
    )
    layers = load_task(Study.load(consortium.study)).layers
    assert (layers.head, layers.taps, layers.feature_width) == ("out", ("norm",), 8)


def test_prototypes_are_class_means_of_the_heads_input(consortium):
    study = Study.load(consortium.study)
    task, validation = load_task(study), study.validation_set()
    weights, data = task.initial_weights(0, validation), blobs(90, 1)
    hidden = np.maximum(0, data["features"] @ weights["0.weight"].T + weights["0.bias"])
    expected = np.array([hidden[data["labels"] == label].mean(axis=0) for label in range(3)])
    assert set(task.without_head(weights)) == {"0.weight", "0.bias"}
    means = class_means(task, task.without_head(weights), validation)
    assert means == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("nn.Linear(6, 4)", r"returns \[2, 4\]. It must return a tensor of shape \[2, 3\]"),
        ("nn.Linear(5, 3)", "can't be built and run on float32 inputs of shape"),
        ("nn.AdaptiveAvgPool1d(3)", "must end in an nn.Linear"),
        ("nn.Sequential(nn.Linear(6, 9), nn.AdaptiveAvgPool1d(3))", "must end in an nn.Linear"),
        ("nn.Sequential(nn.Linear(6, 3), nn.Softmax(1))", "returns probabilities"),
        (
            "(m := nn.Linear(6, 3), m.register_buffer('mask', torch.zeros(1).log()))[0]",
            "persistent",
        ),
        (
            "(m := nn.Linear(6, 3), "
            "m.register_forward_hook(lambda m, x, y: (y,) if m.training else y))[0]",
            "in training mode",
        ),
        ("nn.Linear(6, 3).requires_grad_(False)", "frozen"),
        ("nn.Linear", "not a torch nn.Module"),
        ("nn.Linear(6, 3).half()", "'weight' is torch.float16. Return model.float()"),
        ("1 / 0", "line 5: .*ZeroDivisionError"),
        ("nn.Linear(6, 3", "SyntaxError.*line 5"),
    ],
)
def test_a_model_that_cannot_be_used_says_why(consortium, body, message):
    with pytest.raises(InputError, match=f"task.py.*{message}"):
        task_of(consortium, body)


def test_the_head_is_kept_back_under_every_name(consortium):
    consortium.write_task(
        "from torch import nn\n"
        "class Net(nn.Module):\n"
        "    def __init__(self):\n"
        "        super().__init__()\n"
        "        self.body = nn.Linear(6, 8)\n"
        "        self.head = self.fc = nn.utils.parametrizations.weight_norm(nn.Linear(8, 3))\n"
        "    def forward(self, x):\n"
        "        return self.fc(self.body(x))\n"
        "net = Net\n"
    )
    task = load_task(study := Study.load(consortium.study))
    extractor = task.without_head(task.initial_weights(0, study.validation_set()))
    assert set(extractor) == {"body.weight", "body.bias"}


def test_unknown_functions_and_taps_are_named(consortium):
    with pytest.raises(InputError, match=r"no function 'nett'. Did you mean 'net'"):
        task_of(consortium, "None", **{"model.name": "task:nett"})
    with pytest.raises(InputError, match=r"model\.taps names 'hidden'"):
        task_of(consortium, "nn.Linear(6, 3)", **{"model.taps": ["hidden"]})


def test_a_tap_that_is_dropped_in_training_is_named(consortium):
    task = task_of(consortium, "nn.Sequential(nn.Linear(6, 6), nn.Linear(6, 3))")
    model = task.model({})
    model.forward = lambda inputs: model[1](inputs)
    with pytest.raises(RunError, match=r"skipped its layer '0'.* Set model\.taps"):
        task.layers.run(model, torch.ones(2, 6, device=task.device))


@pytest.mark.parametrize(
    "body",
    [
        "nn.Linear(6, 3)",
        "nn.Sequential(nn.LazyLinear(16), nn.Dropout(0.2), nn.ReLU(), nn.LazyLinear(3))",
        "nn.Sequential(nn.Linear(6, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Linear(16, 3))",
        "nn.Sequential(nn.Linear(6, 16).requires_grad_(False), nn.Tanh(), nn.Linear(16, 3))",
    ],
)
@pytest.mark.slow
def test_plain_models_learn_and_repeat_with_members_of_awkward_sizes(consortium, body):
    task_of(consortium, body)
    consortium.add("one past a batch", **blobs(33, 6))
    consortium.add("single", **blobs(1, 7))
    first = consortium.run(settings={"training.rounds": 8})
    torch.manual_seed(99)
    assert_same_weights(
        first.model(), consortium.run(out="2", settings={"training.rounds": 8}).model()
    )
    assert all(member["status"] == "scored" for member in first.members.values())
    assert first.history[-1]["accuracy"] > 0.75


def test_a_presets_models_are_as_newly_built_and_share_nothing(consortium):
    task = load_task(Study.load(consortium.study, {"model.name": "mlp"}))
    built = weights_of(replace(task, is_preset=False).model({}))
    changed = task.model(task.initial_weights(1, None)).train()
    again = task.model({})
    assert task.is_preset
    assert not again.training
    assert_same_weights(weights_of(again), built)
    assert not np.array_equal(weights_of(changed)["2.weight"], built["2.weight"])
