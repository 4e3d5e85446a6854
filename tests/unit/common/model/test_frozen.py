"""`model.send = "trainable"`: frozen weights stay where they are built."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file
from safetensors.torch import save_file
from torch import nn

from fedtally import load_model
from fedtally.client import app as client
from fedtally.common.errors import InputError
from fedtally.common.model.frozen import FINGERPRINT, Frozen
from fedtally.common.model.task import check_model_on, load_task
from fedtally.common.study.study import Study
from tests.support.consortium import Consortium, assert_same_weights, blobs, fedtally
from tests.support.interception import run_with

pytestmark = pytest.mark.patient

TRAINABLE = {"model.send": "trainable"}
ALL = {"model.send": "all"}
TASK = """\
import numpy as np
import torch
from torch import nn

def net():
    body = nn.Linear(6, 32).requires_grad_(False)
    {}
    return nn.Sequential(body, nn.BatchNorm1d(32), nn.ReLU(), nn.Linear(32, 3))
"""
RANDOM_BODY = TASK.format("")
FIXED_BODY = TASK.format("body.weight[:] = torch.arange(192).sin().view(32, 6); body.bias[:] = 0")
FROZEN = {"0.weight", "0.bias"}


@given(st.lists(st.integers(1, 40), max_size=4), st.integers(-6, 3), st.integers(0, 99))
def test_a_fingerprint_allows_for_last_bits_and_for_nothing_more(shape, exponent, seed):
    rng = np.random.default_rng(seed)
    weight = np.asarray(rng.normal(size=shape) * 10.0**exponent, np.float32)
    frozen = Frozen.of({"w": weight})

    def differs(other):
        return bool(frozen.differing(Frozen.of({"w": np.asarray(other, np.float32)}).fingerprint))

    assert not differs(weight * (1 + rng.integers(-2, 3, shape) * 2.0**-23))
    assert differs(weight * 1.001)
    assert differs(-weight)
    assert weight.size < 2 or differs(np.roll(weight, 1))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    made = Consortium.create(tmp_path_factory.mktemp("frozen"), FIXED_BODY)
    return made, made.run(settings=TRAINABLE)


def test_no_frozen_weight_is_stored_and_the_results_are_those_of_sending_all(trained):
    made, run = trained
    stored = list(run.path.rglob("*.safetensors"))
    assert {"teachers", "checkpoints", "models", "ash"} <= {path.parent.name for path in stored}
    for path in stored:
        assert not any(name.endswith(tuple(FROZEN)) for name in load_file(path)), path
    whole = made.run(out="whole", settings=ALL)
    assert_same_weights(run.model(), {k: v for k, v in whole.model().items() if k not in FROZEN})
    assert (run.shares, run.history) == (whole.shares, whole.history)
    assert fedtally("verify", run.path, "--study", made.study).exit_code == 0


def test_the_model_loads_with_its_frozen_weights_and_with_no_others(trained):
    made, run = trained
    path, data = run.path / "models/all.safetensors", blobs(150, 2)
    predicted = load_model(path, study=made.study).predict(made.root / "test.npz")
    assert np.mean(np.array(predicted, int) == data["labels"]) == run.history[-1]["accuracy"]
    other = nn.Sequential(nn.Linear(6, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Linear(32, 3))
    with pytest.raises(InputError, match=r"They differ at 0\.weight and 0\.bias"):
        load_model(path, other)


def test_a_file_without_frozen_weights_starts_a_study_that_builds_the_same(trained, consortium):
    _, run = trained
    (consortium.study / "start").write_bytes((run.path / "models/all.safetensors").read_bytes())
    consortium.write_task(FIXED_BODY)
    study = Study.load(consortium.study, ALL | {"model.start": "start"})
    initial = load_task(study).initial_weights(0, study.validation_set())
    assert_same_weights({k: v for k, v in initial.items() if k not in FROZEN}, run.model())
    consortium.write_task(RANDOM_BODY)
    with pytest.raises(InputError, match="its frozen weights are not those"):
        load_task(Study.load(consortium.study, {"model.start": "start"}))


def test_frozen_weights_come_from_the_start_file_or_else_from_no_seed_of_the_study(consortium):
    consortium.write_task(RANDOM_BODY)
    study = Study.load(consortium.study, TRAINABLE)
    task = load_task(study)
    first, second = (task.initial_weights(seed, study.validation_set()) for seed in (1, 2))
    assert not np.array_equal(first["3.weight"], second["3.weight"])
    assert torch.equal(task.model(first)[0].weight, task.model(second)[0].weight)

    state = {name: tensor + 1 for name, tensor in task.model(first).cpu().state_dict().items()}
    save_file(state, consortium.study / "start")
    task = load_task(Study.load(consortium.study, TRAINABLE | {"model.start": "start"}))
    initial = task.initial_weights(0, study.validation_set())
    assert FROZEN.isdisjoint(initial)
    torch.testing.assert_close(task.model(initial).cpu().state_dict(), state, rtol=0, atol=0)


def test_a_member_that_builds_other_frozen_weights_refuses(consortium, monkeypatch, caplog):
    """Its task.py is the study's, and reads a cache whose content has changed."""
    consortium.write_task(FIXED_BODY)
    site_of = client.simulated_site

    def with_another_cache(job, context):
        site = site_of(job, context)
        other = site.study.model_copy(update={"task_source": RANDOM_BODY.encode()})
        return replace(site, study=other) if site.name == "beech" else site

    monkeypatch.setattr(client, "simulated_site", with_another_cache)
    run = run_with(consortium, lambda _name, message, answer: answer(message), **TRAINABLE)
    statuses = {name: member["status"] for name, member in run.members.items()}
    assert statuses == {"ash": "scored", "beech": "rejected", "cherry": "scored"}
    assert "They differ at 0.weight and 0.bias" in caplog.text


def test_frozen_weights_that_no_seed_fixes_are_refused(consortium):
    consortium.write_task(TASK.format("body.bias[:] = np.random.default_rng().normal()"))
    study = Study.load(consortium.study, TRAINABLE)
    with pytest.raises(InputError, match=r"differ from one build to the next, at 0\.bias"):
        check_model_on(study, study.validation_set())


def test_a_weight_that_moves_without_a_gradient_is_sent(consortium):
    hook = "body.register_forward_hook(lambda m, *_: (m.bias.data.add_(m.training), None)[1])"
    consortium.write_task(TASK.format(hook))
    assert load_task(Study.load(consortium.study, TRAINABLE)).frozen.names == ("0.weight",)


def test_a_model_with_nothing_frozen_sends_what_it_did(consortium):
    layouts = [load_task(Study.load(consortium.study, way)).layout for way in (TRAINABLE, ALL)]
    assert layouts[0] == layouts[1]
    assert FINGERPRINT not in layouts[0]
