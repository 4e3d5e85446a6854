"""Every task from DataFrames, and what a study in memory chooses for its classes."""

import json

import pandas as pd
import pytest

import fedtally
from fedtally.api.in_memory import in_memory_study
from fedtally.common.data.examples import Hints
from tests.support.consortium import QUICK
from tests.support.task_studies import DRAWS, rare_outcomes


def frame(task, names, count, seed):
    features, labels = DRAWS[task](count, seed).values()
    return pd.DataFrame(features).join(pd.DataFrame(labels, columns=names))


def stored_settings(run):
    return json.loads((run / "run.json").read_text())["settings"]


@pytest.mark.parametrize(
    ("task", "names", "options", "metric"),
    [
        ("regression", ["cost"], {"label_column": "cost"}, "r2"),
        ("multi-label", [*"abc"], {"label_column": [*"abc"]}, "auroc"),
        ("survival", ["t", "e"], {"label_column": "e", "time_column": "t"}, "c-index"),
    ],
)
def test_a_member_with_shuffled_targets_gets_less(tmp_path, task, names, options, metric):
    wrong = frame(task, names, 200, 2)
    wrong[names] = wrong[names].to_numpy()[::-1]
    report = fedtally.simulate(
        {"sound": frame(task, names, 200, 1), "wrong": wrong},
        validation=frame(task, names, 200, 0),
        task=task,
        model="linear",
        settings=QUICK,
        out=tmp_path,
        report_only=True,
        **options,
    )
    assert report.metric == metric
    assert report.members[0].share > 2 * report.members[1].share


@pytest.mark.parametrize(
    ("first", "metric", "positive"),
    [
        ({}, "auroc", "1"),
        ({"valuation.metric": "accuracy", "data.positive": None}, "accuracy", None),
    ],
)
def test_resuming_keeps_the_metric_and_the_positive_class(tmp_path, first, metric, positive):
    pairs = [tuple(rare_outcomes(150, seed).values()) for seed in range(3)]
    sites = {"ash": pairs[1], "beech": pairs[2]}
    options = {"validation": pairs[0], "model": "linear", "out": tmp_path, "report_only": True}
    fedtally.simulate(sites, settings=QUICK | first, **options)
    assert fedtally.simulate(sites, settings=QUICK, resume=True, **options).metric == metric
    assert stored_settings(tmp_path)["data"].get("positive") == positive


def test_the_study_of_a_flower_app_has_nothing_that_the_first_release_cannot_read():
    study = in_memory_study(tuple(rare_outcomes(150, 0).values()), None, None, {}, Hints())
    assert (study.settings.valuation.metric, study.settings.data.positive) == ("accuracy", None)
