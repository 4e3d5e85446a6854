import numpy as np
import pytest

from fedtally.common.study.versions import LATEST_VERSIONS
from fedtally.server.findings.review import review_members
from fedtally.server.groups.grouping import GROUPS_VERSIONS, Grouping, form_groups
from fedtally.server.valuation.valuations import Valuations
from tests.support.stored import EVIDENCE_DIR, TRUTH_DIR, load_evidence


def grouping_of(version):
    evidence = load_evidence(EVIDENCE_DIR / "too-few-to-check-labels", {"versions.groups": version})
    reviews = review_members(evidence, evidence.metadata.settings)
    return form_groups(evidence, Valuations.of(evidence), reviews)


def test_every_version_up_to_the_latest_has_its_formula():
    assert list(GROUPS_VERSIONS) == list(range(1, LATEST_VERSIONS["groups"] + 1))


def test_groups_form_by_the_version_that_the_study_agreed_to(monkeypatch):
    class Later(Grouping):
        pass

    new = LATEST_VERSIONS["groups"] + 1
    monkeypatch.setitem(GROUPS_VERSIONS, new, Later)
    monkeypatch.setitem(LATEST_VERSIONS, "groups", new)
    assert type(grouping_of(new)) is Later
    assert type(grouping_of(1)) is Grouping


def grouping_by(folder, settings):
    evidence = load_evidence(TRUTH_DIR / folder, settings | {"groups.benefit": "forecast"})
    valuations = Valuations.of(evidence)
    reviews = review_members(evidence, evidence.metadata.settings)
    return form_groups(evidence, valuations, reviews), valuations.paid.scores


@pytest.mark.parametrize("metric", ["auroc", "log-loss"])
def test_a_models_benefit_counts_from_the_baseline_and_the_best_comes_first(metric):
    grouping, scores = grouping_by("rare-outcome-auroc", {"valuation.metric": metric})
    [baseline] = scores(np.zeros((1, 5), dtype=bool))
    for group in grouping.groups:
        assert group.benefit == pytest.approx(100 * (group.forecast_score - baseline))
    assert "d" in grouping.groups[0].members
    assert grouping.groups[-1].members == ("shuffled",)


@pytest.mark.parametrize("metric", ["auroc", "log-loss"])
def test_the_bound_holds_for_scores_of_either_sign(metric):
    settings = {"valuation.metric": metric}
    exact = grouping_by("rare-outcome-auroc", settings)[0].formation().optimum
    searched = grouping_by("rare-outcome-auroc", settings | {"groups.exact-up-to": 0})[0]
    assert exact.proved
    assert searched.formation().optimum.bound >= exact.total
