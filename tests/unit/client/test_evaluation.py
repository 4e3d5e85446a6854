"""A member's judgement of models, against plain torch and scikit-learn on the same rows."""

import json

import numpy as np
import pytest
import torch
from scipy.special import expit
from sklearn.metrics import accuracy_score, log_loss, roc_auc_score

from fedtally.client import evaluation
from fedtally.client.evaluation import judge
from fedtally.common.model.task import load_task
from fedtally.common.protocol.evaluations import MIXES, evaluation_layout, is_plausible_evaluation
from fedtally.common.protocol.failures import Fault
from fedtally.common.protocol.messages import arrays_of
from fedtally.common.protocol.requests import Embed, Evaluate, ProfileQuery, Train
from fedtally.common.util.arrays import layout_of
from tests.support.consortium import assert_same_weights
from tests.support.messages import ask
from tests.support.task_studies import DRAWS, assays, rare_outcomes

HOLDOUT = rare_outcomes(120, 7)


def models_for(site, count=3):
    return [load_task(site.study).initial_weights(seed, None) for seed in range(count)]


def stacked(models):
    return {name: np.stack([model[name] for model in models]) for name in models[0]}


def log_odds(site, weights):
    with torch.no_grad():
        logits = load_task(site.study).model(weights).cpu()(torch.tensor(HOLDOUT["features"]))
    return np.diff(logits.double().numpy())[:, 0]


def request(**fields):
    return Evaluate(
        **{"models": 3, "metric": "auroc", "foreign": False, "receipted": True} | fields
    )


@pytest.mark.parametrize(
    ("name", "oracle"),
    [("auroc", roc_auc_score), ("accuracy", lambda labels, odds: accuracy_score(labels, odds > 0))],
)
def test_scores_and_losses_are_those_of_the_holdouts_rows(site_with, name, oracle):
    site = site_with(HOLDOUT)
    models = models_for(site)
    mixes = np.array([[1.0, 0, 0], [0, 5, 0], [1, 0, 3]])
    odds = np.array([log_odds(site, model) for model in models])
    for more, expected in [({}, odds), ({MIXES: mixes}, mixes @ odds / mixes.sum(1)[:, None])]:
        reply = ask(site, request(metric=name), arrays=stacked(models) | more)
        answer = arrays_of(reply.content)
        scores = site.study.metric_named(name).merged_scores([answer])[:, 0]
        labels = HOLDOUT["labels"]
        assert scores == pytest.approx([oracle(labels, each) for each in expected], abs=1e-6)
        assert answer["loss"] == pytest.approx([log_loss(labels, expit(e)) for e in expected], 1e-5)
        assert answer["holdout"].tolist() == [120] * 3


@pytest.mark.parametrize("task", DRAWS)
def test_an_answer_is_the_same_however_the_models_come(site_with, task, monkeypatch):
    site = site_with(DRAWS[task](60, 7), task)
    metric, models = site.study.metric, models_for(site, 2)
    together = judge(site, models, metric)
    assert layout_of(together) == evaluation_layout(metric, 2)
    assert is_plausible_evaluation(metric, together)
    assert np.isfinite(metric.merged_scores([together])).all()

    mixed = judge(site, models, metric, np.eye(2))
    np.testing.assert_allclose(*(metric.merged_scores([a]) for a in (mixed, together)), atol=1e-4)

    monkeypatch.setattr(evaluation, "_VALUES_PER_BATCH", 1)
    monkeypatch.setattr(evaluation, "_VALUES_IN_MEMORY", 0)
    backwards = judge(site, models[::-1], metric)
    for name, array in together.items():
        np.testing.assert_allclose(backwards[name][::-1], array, rtol=1e-5, atol=1e-7)


def test_a_model_that_overflows_is_not_judged_and_spoils_no_other(site_with):
    site = site_with(HOLDOUT)
    sound, other = models_for(site, 2)
    models = [{name: array * np.float32(1e30) for name, array in other.items()}, sound]
    metric = site.study.metric
    answer = judge(site, models, metric)
    assert answer["holdout"].tolist() == [0, 120]
    assert all(np.isfinite(array).all() for array in answer.values())
    assert is_plausible_evaluation(metric, answer)
    assert answer["score"][1] == judge(site, [sound], metric)["score"][0]
    assert judge(site, models, metric, np.array([[1.0, 1], [0, 1]]))["holdout"].tolist() == [0, 120]


@pytest.mark.parametrize(
    ("size", "settings", "own_minimum"),
    [
        (4, {}, 1),
        (19, {}, 20),
        (1, {"privacy.min-class-size": 1}, 1),
        (50, {"data.holdout": None}, 1),
    ],
)
def test_a_holdout_that_is_too_small_answers_with_zeros(site_with, size, settings, own_minimum):
    site = site_with(rare_outcomes(size, 7), settings=settings, own_min_class_size=own_minimum)
    answer = judge(site, models_for(site), site.study.metric)
    assert layout_of(answer) == evaluation_layout(site.study.metric, 3)
    assert not any(array.any() for array in answer.values())


def test_rows_without_a_label_do_not_make_a_holdout_large_enough(site_with):
    holdout = assays(30, 7)
    holdout["labels"][1:] = np.nan
    holdout["labels"][0] = [1, np.nan, np.nan]
    site = site_with(holdout, "multi-label")
    answer = judge(site, models_for(site), site.study.metric)
    assert not any(array.any() for array in answer.values())


def test_the_resamples_depend_on_the_holdout_and_not_on_the_studys_seed(site_with):
    site = site_with(HOLDOUT)
    models, metric = models_for(site, 1), site.study.metric_named("accuracy")
    answer = judge(site, models, metric)
    assert_same_weights(answer, judge(site_with(HOLDOUT, settings={"seed": 9}), models, metric))

    nudged = HOLDOUT | {"features": np.nextafter(HOLDOUT["features"], np.float32(9))}
    other = judge(site_with(nudged), models, metric)
    assert other["score"] == answer["score"]
    assert abs(np.corrcoef(other["moves"], answer["moves"])[0, 1]) < 0.4


def test_counts_prototypes_and_models_owe_nothing_to_the_holdout(site_with):
    without = site_with({}, settings={"data.holdout": None})
    site = site_with(HOLDOUT)
    [model] = models_for(site, 1)
    for sent, arrays in [
        (ProfileQuery(), {}),
        (Train.in_round(1, site.study.settings), model),
        (Embed(extractors=1), stacked([model])),
    ]:
        answers = (arrays_of(ask(each, sent, arrays=arrays).content) for each in (site, without))
        assert_same_weights(*answers)


@pytest.mark.parametrize(
    ("travel", "refuses", "judges"),
    [(True, False, True), (True, True, False), (False, False, False)],
)
def test_foreign_models_need_the_study_and_the_member_to_agree(site_with, travel, refuses, judges):
    settings = {"privacy.models-travel": travel}
    site = site_with(HOLDOUT, settings=settings, refuses_foreign_models=refuses)
    arrays = stacked(models_for(site))
    # What the coordinator says that it has changed makes no difference.
    changes = json.dumps({"privacy.models-travel": True})
    reply = ask(site, request(foreign=True), arrays=arrays, changes=changes)
    assert reply.has_content() == (site.records / "receipt.json").exists() == judges
    assert judges or reply.error.code == Fault.FOREIGN_MODELS
    assert ask(site, request(foreign=False), arrays=arrays).has_content()
