import itertools

import numpy as np
import pytest

from fedtally.server.report import caveats
from fedtally.server.run.folder import RunFolder
from fedtally.server.valuation.forecast.estimates import Estimates
from fedtally.server.valuation.forecast.game import Forecast
from fedtally.server.valuation.game import all_coalitions
from tests.support.stored import load_evidence
from tests.support.town import records, report_of, town

pytestmark = pytest.mark.patient


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    shuffled = records(240, 10)
    np.random.default_rng(0).shuffle(shuffled["labels"])
    return town(tmp_path_factory.mktemp("forecast"), copy=records(180, 3), shuffled=shuffled)


@pytest.fixture(scope="module")
def run(made):
    return report_of(made)


def test_the_ensemble_is_the_teachers_vote_by_size_and_no_less_than_the_baseline(run):
    evidence = RunFolder(run.path).evidence.load()
    inside = all_coalitions(5)[1:]
    votes = [np.average(evidence.predictions, 0, row * evidence.examples) for row in inside]
    expected = [np.mean(vote.argmax(axis=1) == evidence.probe.labels) for vote in votes]
    estimates = Estimates.from_stacked(Forecast(evidence, 0)(inside))
    assert estimates.ensemble == pytest.approx(np.maximum(expected, 1 / 6), abs=0.002)


def test_values_are_points_of_accuracy_above_chance(run):
    total = sum(member["value"] for member in run.members.values())
    assert total == pytest.approx(run.report["scoring"]["score_together"] - 1 / 6)
    for member in run.members.values():
        floored = max(member["teacher_accuracy"], 1 / 6)
        assert member["score_alone"] == pytest.approx(floored, abs=0.02)
        assert member["interval"][0] <= member["share"] <= member["interval"][1]
    assert run.members["shuffled"]["score_alone"] == pytest.approx(1 / 6)


def test_counted_from_chance_a_coalition_may_score_below_it(run):
    evidence = load_evidence(run.path, {"valuation.baseline": "chance"})
    scores = Forecast(evidence, 0).accuracies(np.eye(5, dtype=bool))
    unlike_all = scores[evidence.names.index("shuffled")]
    assert unlike_all == pytest.approx(run.members["shuffled"]["teacher_accuracy"])
    assert unlike_all < 1 / 6


def test_copies_of_a_member_get_equal_shares(run):
    assert run.shares["copy"] == pytest.approx(run.shares["ash"], abs=1e-9)


def test_shuffled_labels_earn_about_nothing(run):
    assert run.shares["shuffled"] < 0.01


@pytest.mark.slow
def test_sampled_values_are_near_the_exact_ones(made, run):
    sampled = report_of(made, out="sampled", settings={"valuation.exact-up-to": 4})
    assert sampled.report["scoring"]["sampled"] >= 30
    for name, member in sampled.members.items():
        assert (
            abs(member["value"] - run.members[name]["value"]) <= 4 * member["value_error"] + 1e-12
        )
        assert member["interval"] == pytest.approx(run.members[name]["interval"], abs=0.01)


def test_space_and_the_forecast_each_show_the_other(made, run):
    space = report_of(made, out="space", settings={"valuation.method": "space"})
    for name, member in space.members.items():
        assert member["share"] == run.members[name]["space_share"]
        assert member["forecast_share"] == run.shares[name]
        assert member["interval"][0] <= member["share"] <= member["interval"][1]


@pytest.mark.slow
def test_more_wrong_labels_never_raise_a_share_beyond_its_interval(tmp_path):
    made, steps = town(tmp_path), []
    for wrong in (0, 0.2, 0.4, 0.6, 0.8):
        made.add("slipping", **records(240, 10, wrong=wrong))
        steps.append(report_of(made, out=f"run-{wrong}").members["slipping"])
    for cleaner, noisier in itertools.combinations(steps, 2):
        assert noisier["share"] <= cleaner["interval"][1]
    assert steps[-1]["interval"][1] < steps[0]["interval"][0]


def test_the_names_and_order_of_members_do_not_matter(tmp_path):
    made = town(tmp_path, noisy=records(240, 10, wrong=0.5))
    before, names = report_of(made), {"ash": "z", "beech": "y", "cherry": "x", "noisy": "w"}
    for old, new in names.items():
        (made.sites / f"{old}.npz").rename(made.sites / f"{new}.npz")
    after = report_of(made, out="renamed")
    for old, new in names.items():
        assert after.shares[new] == pytest.approx(before.shares[old], abs=1e-9)
        assert after.members[new]["interval"] == pytest.approx(before.members[old]["interval"])


@pytest.mark.parametrize("method", ["forecast", "space"])
def test_stopping_early_is_a_warning_only_where_the_ranges_leave_it_out(run, method):
    report = RunFolder(run.path).report()
    scoring = report.scoring.model_copy(update={"converged": False})
    report = report.model_copy(update={"scoring": scoring, "method": method})
    assert " ".join(caveats.caveats(report)).count("Sampling stopped") == 1
    assert ("Sampling stopped" in " ".join(caveats.warnings(report))) == (method == "space")
