"""The later rounds, held against FedAvg written in plain torch."""

import runpy

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file as load_arrays
from safetensors.torch import load_file
from torch.nn import functional

from fedtally.common.model.task import load_task
from fedtally.common.study.study import Study
from fedtally.server.federation.fedavg import average
from tests.support.consortium import assert_same_weights, blobs, read_csv

DRAWN = ["multinomial", "clustered-size", "clustered-update", "clustered-prototype"]
SELECTIONS = ["all", *(pytest.param(selection, marks=pytest.mark.slow) for selection in DRAWN)]
# With one batch an epoch, the order of examples can't matter, so plain torch can follow along.
WHOLE_BATCHES = {"training.batch-size": 1000, "training.local-epochs": 2}


def study_model(consortium):
    return runpy.run_path(consortium.study / "task.py")["net"]()


def plain_fedavg(consortium, weights_by_round, start=None):
    study = Study.load(consortium.study)
    start = start or load_task(study).initial_weights(0, study.validation_set())
    state = {key: torch.tensor(array) for key, array in start.items()}
    for weights in weights_by_round:
        mean = {key: torch.zeros_like(tensor) for key, tensor in state.items()}
        for name, weight in weights.items():
            data, model = np.load(consortium.sites / f"{name}.npz"), study_model(consortium)
            model.load_state_dict(state)
            optimiser = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.5)
            for _ in range(2):
                optimiser.zero_grad()
                logits = model(torch.tensor(data["features"]))
                functional.cross_entropy(logits, torch.tensor(data["labels"])).backward()
                optimiser.step()
            for key, tensor in model.state_dict().items():
                mean[key] += tensor * weight / sum(weights.values())
        state = mean
    return state


def assert_model(run, expected, label="all"):
    torch.testing.assert_close(load_file(run.path / f"models/{label}.safetensors"), expected)


def test_size_weights_give_plain_fedavg(consortium):
    run = consortium.run(settings=WHOLE_BATCHES)
    assert_model(run, plain_fedavg(consortium, [{"ash": 60, "beech": 90, "cherry": 45}] * 3))


def test_static_weights_are_the_reports_shares(consortium):
    consortium.add("wrong", **blobs(60, 6, wrong=0.9))
    run = consortium.run(settings=WHOLE_BATCHES | {"training.weights": "static"})
    assert run.shares["wrong"] == 0
    assert_model(run, plain_fedavg(consortium, [run.shares] * 3))


def test_dynamic_weights_begin_as_the_shares_and_are_scored_anew(consortium):
    consortium.add("wrong", **blobs(60, 6, wrong=0.9))
    run = consortium.run(settings={"training.weights": "dynamic"})
    first, second, third = (result["weights"] for result in run.history)
    assert first == pytest.approx({name: share for name, share in run.shares.items() if share})
    assert first != pytest.approx(second)
    assert second != pytest.approx(third)
    assert "wrong" not in third


def test_training_can_start_from_the_student(consortium):
    run = consortium.run(settings=WHOLE_BATCHES | {"training.start": "student"})
    student = load_arrays(run.path / "evidence/student.safetensors")
    assert_model(
        run, plain_fedavg(consortium, [{"ash": 60, "beech": 90, "cherry": 45}] * 3, student)
    )


@pytest.mark.slow
@pytest.mark.parametrize("groups", ["one", "each", "best"])
@pytest.mark.parametrize("selection", SELECTIONS)
@pytest.mark.parametrize("weights", ["size", "static", "dynamic"])
def test_every_plan_trains_the_model_that_its_history_describes(
    consortium, weights, selection, groups
):
    consortium.add("wrong", **blobs(60, 6, wrong=0.9))
    plan = {"training.weights": weights, "training.selection": selection, "training.groups": groups}
    run = consortium.run(settings=WHOLE_BATCHES | plan | {"training.teacher-epochs": 10})
    sound = {"ash", "beech", "cherry"}
    expected_groups = {
        "one": {"all": sound | {"wrong"}},
        "each": {"group-1": sound, "group-2": {"wrong"}},
        "best": {"group-1": sound},
    }[groups]
    rows = read_csv(run.path / "history.csv")
    assert [(row["round"], row["group"]) for row in rows] == [
        (n, g) for n in "123" for g in expected_groups
    ]
    for label, members in expected_groups.items():
        used = [result["weights"] for result in run.history if result["group"] == label]
        assert set().union(*used) <= members
        assert_model(run, plain_fedavg(consortium, used), label)
        if selection != "all":
            assert {weight for weights in used for weight in weights.values()} <= {0.5, 1}


def test_the_model_loads_with_plain_torch_and_scores_as_the_history_says(consortium, plain_run):
    test = blobs(150, 2)
    model = study_model(consortium)
    model.load_state_dict(load_file(plain_run.path / "models/all.safetensors"))
    accuracy = (model(torch.tensor(test["features"])).argmax(1).numpy() == test["labels"]).mean()
    last_round = read_csv(plain_run.path / "history.csv")[-1]
    assert float(last_round["accuracy"]) == pytest.approx(accuracy)
    assert accuracy > 0.8


def test_space_avg_takes_its_features_from_fedavgs_final_model(consortium):
    consortium.add("wrong", **blobs(30, 6, wrong=0.9))
    run = consortium.run(settings={"valuation.method": "space-avg"})
    assert_same_weights(load_arrays(run.path / "evidence/student.safetensors"), run.model())
    assert run.report["method"] == "space-avg"
    assert min(run.shares, key=run.shares.get) == "wrong"


def test_the_average_keeps_counters_whole_and_ignores_the_order_of_arrival():
    def model(weight, steps):
        return {"w": np.float32([weight]), "steps": np.array(steps)}

    models, weights = {"b": model(4, 7), "a": model(0, 2)}, {"a": 30, "b": 10, "absent": 60}
    assert_same_weights(average(models, weights), model(1, 7))
    cancelling = {"a": model(1e30, 0), "b": model(1, 0), "c": model(-1e30, 0)}
    equal, shuffled = dict.fromkeys("abc", 1), {name: cancelling[name] for name in "acb"}
    assert_same_weights(average(cancelling, equal), average(shuffled, equal))
