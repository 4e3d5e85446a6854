"""Comparing members with each other, by judgements that linear teachers get on drawn data."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from fedtally.common.data.spec import DataSettings
from fedtally.common.protocol.requests import Profile
from fedtally.common.study.settings import Settings, ValuationSettings
from fedtally.common.tasks.metrics.bootstrap import bootstrap_weightings
from fedtally.server.evidence.judgements import Answer, Judgements, Subject
from fedtally.server.findings.cross_site import cross_site_findings
from fedtally.server.findings.skills import Skills

SLOPES = np.array([1.5, -1.0, 1.0, 0.5])
FAULTS = {
    "sound": lambda y, rng: y,
    "shuffled": lambda y, rng: rng.permutation(y),
    "inverted": lambda y, rng: 1 - y,
}


def site(metric, seed, fault="sound", rows=400, offset=0.0, slopes=SLOPES):
    """Draw inputs and targets, of which the first half is the holdout."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, len(slopes)))
    y = x @ slopes + offset + rng.logistic(size=rows)
    y = y if metric == "r2" else (y > 0).astype(np.int64)
    return np.column_stack([x, np.ones(rows)]), FAULTS[fault](y, rng)


def predictions_of(metric, teachers, x):
    outputs = teachers @ x.T
    if metric == "r2":
        return outputs[:, :, None]
    positive = expit(5 * (outputs - 0.5))
    return np.stack([1 - positive, positive], axis=2)


def evidence_of(name, sites):
    """Return as much of the evidence as the checks read, and the teachers' weights."""
    kind = {"task": "regression", "classes": ()} if name == "r2" else {"classes": ("no", "yes")}
    data = DataSettings(input="features", shape=(len(SLOPES),), **kind)
    settings = Settings(data=data, valuation=ValuationSettings(metric=name))
    metric = settings.metric
    names = tuple(f"site-{index}" for index in range(len(sites)))
    subjects = (Subject(kind="start"), *map(Subject.teacher, names))
    teachers = [np.linalg.lstsq(x[len(y) // 2 :], y[len(y) // 2 :])[0] for x, y in sites]
    models = np.array([0 * teachers[0], *teachers])
    answers, profiles = {}, {}
    for member, (x, y) in zip(names, sites, strict=True):
        held, trained = np.array_split(y, 2)
        weightings = bootstrap_weightings(held, metric, 50, 0)
        arrays = metric.disclosed(predictions_of(name, models, x[: len(held)]), held, weightings, 5)
        arrays["holdout"] = np.full(len(models), len(held))
        answers[member] = (Answer(subjects, {}, arrays),)
        counts = () if name == "r2" else tuple(np.bincount(trained).tolist())
        summary = (float(trained.mean()), float(trained.std())) if name == "r2" else ()
        profiles[member] = Profile(examples=len(trained), counts=counts, summary=summary)
    return SimpleNamespace(
        names=names,
        examples=np.array([profile.examples for profile in profiles.values()]),
        judgements=Judgements(answers),
        metadata=SimpleNamespace(settings=settings, profiles=profiles),
        teachers=models[1:],
    )


def review(metric, *odd_sites, sound=4):
    """Return the kinds of findings, and what went unchecked, with the odd sites first."""
    sites = [*odd_sites, *(site(metric, 100 + seed) for seed in range(sound))]
    results = cross_site_findings(evidence_of(metric, sites))
    return [[each.kind for each in findings] for findings, _ in results], [u for _, u in results]


every_metric = pytest.mark.parametrize(
    "metric", ["auroc", "average-precision", "accuracy", "balanced-accuracy", "log-loss", "r2"]
)


def test_a_ranking_skill_is_twice_the_auroc_less_one():
    sites = [site("auroc", seed, fault) for seed, fault in enumerate(FAULTS)]
    evidence = evidence_of("average-precision", sites)
    true = [
        [2 * roc_auc_score(y[:200], x[:200] @ teacher) - 1 for x, y in sites]
        for teacher in evidence.teachers
    ]
    np.testing.assert_allclose(Skills.of(evidence).at_most[:, :, 0], true, atol=0.02)


@every_metric
def test_shuffled_targets_are_found_and_nobody_else_is_accused(metric):
    found, _ = review(metric, site(metric, 0, "shuffled"))
    assert found == [["label-noise"], [], [], [], []]


@every_metric
def test_inverted_targets_are_found_if_the_metric_can_tell_them_from_overconfidence(metric):
    found, unchecked = review(metric, site(metric, 0, "inverted"))
    assert found == [["shift" if metric == "log-loss" else "swapped-classes"], [], [], [], []]
    assert set(unchecked) == {("inverted",) if metric == "log-loss" else ()}


@every_metric
def test_sites_that_merely_differ_are_not_accused(metric):
    others_ways = site(metric, 2, slopes=SLOPES * [-1, 2, 1, 1])
    found, _ = review(metric, site(metric, 0, offset=4), site(metric, 1, offset=-4), others_ways)
    assert found[:2] + found[3:] == [[]] * 6
    assert found[2] in ([], ["shift"])


def test_two_equal_sides_that_disagree_are_not_accused():
    found, unchecked = review("auroc", *(site("auroc", seed, "inverted") for seed in range(4)))
    assert found == [[]] * 8
    assert all("inverted" in each for each in unchecked)


@pytest.mark.parametrize("rows", [6, 24])
def test_a_holdout_that_is_too_small_to_tell_is_reported_as_unchecked(rows):
    found, unchecked = review("auroc", site("auroc", 0, rows=rows))
    assert not any(found)
    assert "shuffled" in unchecked[0]


def test_where_nobody_learns_nobody_is_accused_and_nothing_counts_as_checked():
    found, unchecked = review("auroc", *(site("auroc", s, "shuffled") for s in range(5)), sound=0)
    assert not any(found)
    assert set(unchecked) == {("shuffled", "inverted")}


def test_a_lone_member_is_unchecked():
    assert review("r2", sound=1) == ([[]], [("shuffled", "inverted")])
