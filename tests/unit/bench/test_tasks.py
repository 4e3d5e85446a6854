"""`bench methods` under other tasks, metrics, baselines and recipes."""

import numpy as np
import pytest
from sklearn.metrics import mean_absolute_error, r2_score

from fedtally.bench import retraining
from fedtally.bench.case import cases_of_study
from fedtally.bench.experiment import Experiment
from fedtally.bench.no_member import NoMember, no_member
from fedtally.client import training
from tests.support.consortium import QUICK, fedtally, read_csv
from tests.support.task_studies import DRAWS, SLOPES, quantities, shuffled, task_consortium

pytestmark = pytest.mark.patient

TASK = f"""
import numpy as np
import torch


def minus_error(targets, predictions):
    return -np.abs(targets - predictions[:, 0]).mean()


def trained():
    layer = torch.nn.Linear(6, 1)
    layer.weight.data = 0.3 * torch.tensor([{SLOPES.tolist()}])
    layer.bias.data.zero_()
    return layer
"""


def bench(made, *flags, **settings):
    sets = [f"--set={key}={value}" for key, value in (QUICK | settings).items()]
    where = ("--sites", made.sites, "--out", made.root / "bench", "--workers", 1)
    return fedtally("bench", "methods", made.study, *where, *sets, *flags)


def tables_of(made, *flags, **settings):
    """Return the rows of methods.csv by method, shares.csv by member, and retrained.csv."""
    result = bench(made, *flags, **settings)
    assert result.exit_code == 0, result.output
    methods, shares, retrained = (
        read_csv(made.root / "bench" / f"{name}.csv") for name in ("methods", "shares", "retrained")
    )
    return {row["method"]: row for row in methods}, {row["name"]: row for row in shares}, retrained


def experiment_of(made, **settings):
    return Experiment(cases_of_study(made.study, made.sites, 1, QUICK | settings)[0])


@pytest.fixture(scope="module")
def regression(tmp_path_factory):
    """Two sound members, and cherry, whose targets run the wrong way."""
    made = task_consortium(tmp_path_factory.mktemp("regression"), "regression")
    data = quantities(120, 5)
    made.add("cherry", features=data["features"], labels=100 - data["labels"])
    made.write_task(TASK)
    return made


@pytest.mark.slow
@pytest.mark.parametrize("task", DRAWS)
def test_every_method_that_suits_a_task_pays_a_shuffled_member_least(tmp_path, task):
    made = task_consortium(tmp_path, task)
    made.add("cherry", **shuffled(DRAWS[task](160, 5)))
    settings = {"training.rounds": 6, "training.teacher-epochs": 6, "training.learning-rate": 0.2}
    if task == "classification":
        settings["valuation.metric"] = "auroc"
    methods, shares, retrained = tables_of(made, "--validation-size=200", "--draws=1", **settings)

    assert ("space" in methods) == ("space-avg" in methods) == (task == "classification")
    for method in ("retraining", "gtg", "dig-fl", "alone", "forecast", "forecast, 200 to validate"):
        assert min(shares, key=lambda name: float(shares[name][method])) == "cherry", method
    assert float(methods["forecast"]["misallocated"]) < float(methods["even split"]["misallocated"])
    assert {row["accuracy"] for row in retrained} == {""}


def test_the_truth_counts_from_the_baseline_and_only_no_data_is_a_floor(regression, monkeypatch):
    methods, shares, floored = tables_of(regression, "--method=size")
    monkeypatch.delattr(retraining, "train_each")  # both baselines share the trainings
    _, _, unfloored = tables_of(regression, "--method=size", **{"valuation.baseline": "chance"})

    raw = np.array([float(row["score"]) for row in unfloored])
    assert (raw[0], raw[4] < -0.5, raw[3] > 0.5) == (pytest.approx(0), True, True)
    assert [float(row["score"]) for row in floored] == pytest.approx(raw.clip(min=0))
    true = np.array([float(row["retraining"]) for row in shares.values()])
    assert float(methods["even split"]["misallocated"]) == pytest.approx(
        np.abs(true - 1 / 3).sum() / 2
    )


@pytest.mark.slow
def test_the_users_own_metric_is_the_truth_and_the_forecast(regression):
    own = {"valuation.metric": "task:minus_error"}
    flags = ("--method=forecast", "--method=alone", "--method=measured", "--draws=1")
    methods, shares, retrained = tables_of(regression, *flags, **own)
    targets = np.load(regression.root / "test.npz")["labels"]
    by_the_median = mean_absolute_error(targets, np.full(len(targets), np.median(targets)))
    assert float(retrained[0]["score"]) == pytest.approx(-by_the_median)
    assert float(shares["cherry"]["alone"]) == float(shares["cherry"]["forecast"]) == 0
    for method in ("forecast", "alone"):
        assert float(methods[method]["misallocated"]) < 0.2
    # Three trainings are all that three members lack, so the estimate is the table's own values.
    ours = read_csv(regression.root / "bench/trainings.csv")[0]
    assert (ours["method"], float(ours["misallocated"]) < 0.01) == ("measured", True)


def test_a_trained_start_is_the_baseline_on_each_set(regression, tmp_path):
    experiment = experiment_of(regression, **{"model.name": "task:trained"})
    spec = experiment.settings.data
    for name, examples in (("test", experiment.eval_set), ("validation", experiment.validation)):
        data = np.load(regression.root / f"{name}.npz")
        predictions = spec.target_mean + spec.target_deviation * 0.3 * data["features"] @ SLOPES
        expected = r2_score(data["labels"], predictions)
        assert no_member(experiment, examples, tmp_path).score == pytest.approx(expected, abs=1e-5)


def test_a_random_starts_luck_is_averaged_away(tmp_path):
    experiment = experiment_of(task_consortium(tmp_path, "survival"))
    evaluator = experiment.evaluator(experiment.eval_set)
    starts = (experiment.task.initial_weights(seed, experiment.validation) for seed in range(16))
    assert max(map(evaluator.score, starts)) > 0.6
    assert 0.5 <= no_member(experiment, experiment.eval_set, tmp_path).score < 0.55


def test_a_model_that_diverged_counts_as_none():
    scores = np.array([np.nan, -np.inf, 0.2, 0.7])
    assert NoMember(0.5, is_floor=False).counted(scores).tolist() == [0.5, 0.5, 0.2, 0.7]
    assert NoMember(0.5, is_floor=True).counted(scores).tolist() == [0.5, 0.5, 0.5, 0.7]


def test_the_cache_tells_recipes_and_metrics_apart(regression):
    changes = [
        {},
        {"training.optimizer": "adam"},
        {"training.weight-decay": 0.1},
        {"training.schedule": "cosine"},
        {"training.proximal": 0.1},
        {"training.server-optimizer": "yogi"},
        {"training.server-optimizer": "yogi", "training.server-learning-rate": 0.1},
        {"data.target-mean": 0},
        {"valuation.metric": "task:minus_error"},
    ]
    assert len({experiment_of(regression, **each).recipe_key for each in changes}) == len(changes)


@pytest.mark.slow
def test_space_is_left_out_with_a_note(regression):
    result = bench(regression, "--prune-below", 0.1)
    assert "space and space-avg are left out" in result.output
    assert "the R2 is 0.000 with no member" in result.output
    methods = [row["method"] for row in read_csv(regression.root / "bench/methods.csv")]
    assert methods[-4:] == ["alone", "forecast", "forecast, pruned at 0.1", "even split"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--method", "space"], "--method space is only for classification"),
        (["--method", "space-avg"], "and the task is regression"),
        (["--group-size", 2], "--group-size is only for classification"),
        (["--linear"], "--linear is only for classification"),
        (["--no-labels"], "--no-labels is only for classification"),
        (["--validation-size", 301], "give 1 to 300"),
        (["--validation-size", 1], "that sample has one target throughout"),
        (["--set", "valuation.metric=task:minus_eror"], "Did you mean 'minus_error'"),
    ],
)
def test_what_the_task_cannot_have_is_refused_before_anything_trains(
    regression, monkeypatch, flags, message
):
    monkeypatch.delattr(training, "train")
    refused = bench(regression, *flags)
    assert (refused.exit_code, message in refused.output) == (2, True), refused.output
