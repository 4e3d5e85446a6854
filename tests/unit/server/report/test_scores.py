"""The words for each metric, task and recipe."""

from typing import get_args

import pytest

from fedtally.common.study.settings import Settings, TrainingSettings
from fedtally.common.tasks.metrics.registry import METRICS
from fedtally.common.tasks.registry import TASK_TYPES
from fedtally.server.report.recipe import recipe_in_words
from fedtally.server.report.scores import DEFINITIONS, ScoreWords
from fedtally.server.report.task_words import WORDS, TaskWords
from fedtally.server.results.schema import Finding


def study(metric="accuracy", **data):
    data = {"classes": ["died", "lived"], "input": "features", "shape": [1]} | data
    return Settings.model_validate({"data": data, "valuation": {"metric": metric}})


def test_every_metric_and_task_has_its_words():
    assert set(METRICS) <= set(DEFINITIONS)
    assert set(TASK_TYPES) == set(WORDS)
    kinds = get_args(Finding.model_fields["kind"].annotation)
    assert set(kinds) <= set(TaskWords.of(study()).findings)


@pytest.mark.parametrize(
    ("metric", "score", "shown"),
    [
        ("balanced-accuracy", 0.8342, "83.4%"),
        ("auroc", 0.8342, "AUROC 0.834"),
        ("log-loss", -0.3101, "log loss 0.310"),
        ("log-loss", 0.0, "log loss 0.000"),
        ("task:profit", 12345.6, "profit 12,346"),
        ("task:profit", -0.00012346, "profit -0.0001235"),
        ("task:profit", 0.0, "profit 0.000"),
    ],
)
def test_a_score_is_shown_as_people_know_its_metric(metric, score, shown):
    assert ScoreWords.of(study(metric)).named(score) == shown


def test_a_negative_value_raises_a_loss():
    assert ScoreWords.of(study("log-loss")).effect(-0.02) == "raises the log loss by 2.00 points"
    assert ScoreWords.of(study("auroc")).effect(-0.02) == "takes away 2.00 points of AUROC"


def test_only_two_classes_have_a_positive_one():
    assert TaskWords.of(study()).positive == "lived"
    assert TaskWords.of(study(positive="died")).positive == "died"
    assert TaskWords.of(study(classes=list("abc"))).positive is None
    assert TaskWords.of(study("auroc", task="multi-label")).positive is None


def test_a_recipe_names_only_what_is_in_force():
    recipe = TrainingSettings(
        optimizer="adamw",
        learning_rate=0.001,
        weight_decay=0.02,
        schedule="cosine",
        class_weights="balanced",
        proximal=0.1,
        server_optimizer="yogi",
    )
    assert recipe_in_words(recipe) == (
        "1 epoch a round by AdamW, with batches of 32, a learning rate of 0.001 that falls along a "
        "cosine, weight decay of 0.02, balanced class weights and FedProx at a mu of 0.1. "
        "Members' models are combined by FedYogi, at a rate of 0.01."
    )
    assert recipe_in_words(TrainingSettings()) == (
        "1 epoch a round by SGD, with batches of 32, a learning rate of 0.05 and momentum of 0.5. "
        "Members' models are averaged (FedAvg)."
    )
