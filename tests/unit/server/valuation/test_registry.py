from typing import get_args

import pytest

from fedtally.common.errors import InputError
from fedtally.common.study.rules import settings_of
from fedtally.common.study.settings import MethodName
from fedtally.server.valuation.method import MethodResult, ValuationMethod
from fedtally.server.valuation.registry import METHODS, check_method, method_of
from tests.support.stored import EVIDENCE_DIR, load_evidence, stored_report

SCENARIO = "too-few-to-check-labels"


class BySize(ValuationMethod):
    """A toy method, in which a coalition scores its fraction of all the examples."""

    name = "space"  # a study can only name a method that `MethodName` has
    evidence = "teachers"
    scores_accuracy = False
    default_utility = "linear"
    default_exact_up_to = 10

    def value(self, evidence, backend=None):
        fractions = evidence.examples / evidence.examples.sum()

        def scores(coalitions):
            return coalitions @ fractions

        settings = evidence.metadata.settings
        return MethodResult(scores, self.shapley_values(scores, len(fractions), settings))


def settings_with(changes):
    return settings_of(load_evidence(EVIDENCE_DIR / SCENARIO, changes).metadata.rules)


def test_each_name_that_a_study_may_give_has_its_method():
    assert set(METHODS) == set(get_args(MethodName))
    for name in METHODS:
        assert method_of(settings_with({"valuation.method": name})).name == name


def test_a_registered_method_gives_the_reports_shares(monkeypatch, tmp_path):
    settings = {"valuation.method": BySize.name}
    before = stored_report(SCENARIO, tmp_path / "before", settings).members
    monkeypatch.setitem(METHODS, BySize.name, BySize())
    run = stored_report(SCENARIO, tmp_path / "after", settings)

    total = sum(member["examples"] for member in run.members.values())
    assert run.report["scoring"]["utility"] == "linear"
    for name, member in run.members.items():
        assert member["share"] == pytest.approx(member["examples"] / total)
        assert member["share"] != pytest.approx(before[name]["share"])
        assert member["interval"][0] <= member["share"] <= member["interval"][1]
        assert member["space_share"] == before[name]["space_share"]
        assert member["forecast_share"] == before[name]["forecast_share"]


@pytest.mark.parametrize(
    ("key", "value"), [("training.weights", "fitted"), ("groups.benefit", "forecast")]
)
def test_a_setting_that_needs_the_forecast_needs_a_method_with_teachers(key, value):
    check_method(settings_with({key: value, "valuation.method": "space"}))
    with pytest.raises(InputError, match=f"{key} = {value} needs the forecast.*space-avg makes"):
        check_method(settings_with({key: value, "valuation.method": "space-avg"}))
