"""Whole runs under a recipe that `--set` gives, and that has state to resume."""

import re

import pytest
import torch

from fedtally.common.model.frozen import FINGERPRINT
from fedtally.common.model.task import load_task
from fedtally.common.study.study import Study
from fedtally.server.run.folder import RunFolder
from tests.support.consortium import TASK, assert_same_weights, fedtally
from tests.support.plain_torch import SMOOTHED_LOSS, PlainRecipe

RECIPE = PlainRecipe(
    optimizer="adamw",
    learning_rate=0.01,
    weight_decay=0.1,
    schedule="cosine",
    proximal=0.5,
    server_optimizer="yogi",
    server_learning_rate=0.05,
    loss="task:smoothed",
)


@pytest.fixture
def made(consortium):
    consortium.write_task(TASK + SMOOTHED_LOSS)
    return consortium


def plain_model(made):
    study = Study.load(made.study)
    initial = load_task(study).initial_weights(0, study.validation_set())
    return RECIPE.train(made, ["ash", "beech", "cherry"], initial)


def test_an_interrupted_run_resumes_to_the_model_of_plain_torch(made, monkeypatch):
    save = RunFolder.save_checkpoint

    def save_and_stop(folder, state):
        save(folder, state)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(RunFolder, "save_checkpoint", save_and_stop)
        assert made.attempt(settings=RECIPE.settings).exit_code != 0
    assert RunFolder(made.root / "run").checkpoint().state.round == 1

    resumed = made.run("--resume", settings=RECIPE.settings)
    assert_same_weights(resumed.model(), made.run(out="whole", settings=RECIPE.settings).model())
    torch.testing.assert_close(resumed.model(), plain_model(made), atol=1e-5, rtol=0)
    verified = fedtally("verify", resumed.path, "--study", made.study)
    assert verified.exit_code == 0, verified.output


def test_frozen_weights_stay_out_of_the_server_optimiser(made):
    made.write_task(TASK.replace("nn.Linear(6, 16)", "nn.Linear(6, 16).requires_grad_(False)"))
    study = made.study / "study.toml"
    study.write_text(re.sub(r"(?m)^(# )?send = .*$", 'send = "trainable"', study.read_text()))
    run = made.run(settings={"training.server-optimizer": "adam"})
    state = RunFolder(run.path).checkpoint().state
    assert set(state.models["all"]) == {FINGERPRINT, "2.weight", "2.bias"}
    assert {name.split("/")[1] for name in state.moments["all"]} == {"2.weight", "2.bias"}


def test_space_avg_embeds_with_the_model_of_the_recipe(made):
    run = made.run("--report-only", settings=RECIPE.settings | {"valuation.method": "space-avg"})
    student = RunFolder(run.path).evidence.extractor("student")
    torch.testing.assert_close(student, plain_model(made), atol=1e-5, rtol=0)


def test_a_cosine_run_takes_another_number_of_rounds_only_before_training(made):
    cosine = {"training.schedule": "cosine"}
    made.run("--report-only", settings=cosine)
    assert len(made.run("--resume", settings=cosine | {"training.rounds": 2}).history) == 2
    result = made.attempt("--resume", settings=cosine | {"training.rounds": 4})
    assert result.exit_code == 2
    assert "training.rounds was 2 and is now 4" in " ".join(result.output.split())


def test_a_loss_that_fails_stops_a_run_before_it_starts(made):
    result = made.attempt(settings={"model.loss": "task:net"})
    assert result.exit_code == 2
    assert "the loss task:net fails" in " ".join(result.output.split())
    assert not (made.root / "run").exists()
