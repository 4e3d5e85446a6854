"""The groups of a stored round one, held against its own table of coalitions."""

import numpy as np
import pytest

from tests.support.consortium import fedtally, read_csv
from tests.support.games import BruteForce, table_game
from tests.support.stored import stored_report
from tests.support.task_studies import quantities, task_consortium

POINT_VALUE = 2
PAIR_COST = 0.1
MEMBER_COST = 0.3


@pytest.fixture(scope="module", params=[1, 2], ids="version-{}".format)
def run(tmp_path_factory, request):
    prices = {
        "versions.groups": request.param,
        "groups.point-value": POINT_VALUE,
        "groups.pair-cost": PAIR_COST,
        "groups.member-cost": MEMBER_COST,
    }
    return stored_report("narrow-and-wrong", tmp_path_factory.mktemp("groups"), prices)


@pytest.fixture(scope="module")
def accuracies(run):
    rows = read_csv(run.path / "coalitions.csv")
    return {frozenset(n for n in run.members if row[n] == "1"): float(row["score"]) for row in rows}


def test_the_harmful_member_is_left_out_and_the_best_model_comes_first(run, accuracies):
    groups = [group["members"] for group in run.report["groups"]]
    assert groups[-1] == ["wrong"]
    together, error = accuracies[frozenset(run.members)], run.report["formation"]["accuracy_error"]
    # Version 2 takes in a member that costs the others less than can be chance.
    tolerance = error if run.report["formation"]["caution"] else 0.01
    assert accuracies[frozenset(groups[0])] >= max(accuracies.values()) - tolerance
    assert error == pytest.approx((together * (1 - together) / 900) ** 0.5, rel=0.02)


def test_each_prospect_is_the_forecast_less_its_fraction_of_the_cost(run, accuracies):
    groups = {group["label"]: group["members"] for group in run.report["groups"]}
    for name, member in run.members.items():
        coalitions = {
            "alone": [name],
            "in_group": groups[member["group"]],
            "with_everyone": run.members,
        }
        for key, coalition in coalitions.items():
            prospect = member["prospects"][key]
            accuracy = accuracies[frozenset(coalition)]
            assert prospect["accuracy"] == pytest.approx(accuracy)
            cost = PAIR_COST * len(coalition) ** 2 + MEMBER_COST * len(coalition)
            own_cost = cost * prospect["cost_parts"]["shapley"]
            assert prospect["net"] == pytest.approx(100 * POINT_VALUE * accuracy - own_cost)


@pytest.mark.parametrize(
    ("rule", "key"), [("size", "examples"), ("accuracy", "score_alone"), ("shapley", "share")]
)
def test_under_each_cost_rule_who_contributes_more_pays_less(run, rule, key):
    given = np.array([member[key] for member in run.members.values()])
    paid = [m["prospects"]["with_everyone"]["cost_parts"][rule] for m in run.members.values()]
    assert paid == pytest.approx((1 - given / given.sum()) / 4)


def test_the_partition_is_stable_and_the_optimum_is_brute_forces(run, accuracies):
    names, table = list(run.members), np.zeros(32)
    for coalition, accuracy in accuracies.items():
        size = len(coalition)
        worth = size * (100 * POINT_VALUE * accuracy - PAIR_COST * size - MEMBER_COST)
        table[sum(1 << names.index(name) for name in coalition)] = worth
    truth, formation = BruteForce(table_game(table), 5), run.report["formation"]
    groups = np.array([np.isin(names, group["members"]) for group in run.report["groups"]])
    if formation["caution"]:  # other groups count for less than their forecasts
        assert formation["total"] <= formation["optimum"]["total"] <= truth.optimum() + 1e-9
    else:
        truth.assert_stable(groups, "pareto")
        assert formation["optimum"]["total"] == pytest.approx(truth.optimum())
    assert formation["total"] == pytest.approx(table_game(table)(groups).sum())
    assert formation["total_together"] == pytest.approx(table[-1])


@pytest.mark.slow
@pytest.mark.parametrize("retrain", [0, "all"])
def test_holdouts_tell_two_populations_apart(tmp_path, retrain):
    made = task_consortium(tmp_path, "regression", given="--sample")
    for seed, name in enumerate(["mirror-1", "mirror-2"], start=8):
        data = quantities(200, seed)
        made.add(name, features=-data["features"], labels=data["labels"])
    report = made.run(settings={"valuation.retrain": retrain}).report
    found = sorted(group["members"] for group in report["groups"])
    assert found == [["ash", "beech", "cherry"], ["mirror-1", "mirror-2"]]
    for group in report["groups"]:
        ours = group["separation"]["ours"]
        assert (ours["judged_by"], ours["members"]) == ("own", group["members"])
        assert ours["gain"] > 2 * ours["error"]


def test_the_bench_keeps_the_papers_order(tmp_path):
    flags = ("--members=10", "--members=20", "--seeds=1")
    result = fedtally("bench", "coalitions", "--out", tmp_path, *flags)
    assert result.exit_code == 0, result.output
    rows = read_csv(tmp_path / "partitions.csv")
    assert {row["members"] for row in rows} == {"10", "20"}
    for row in rows:
        members, cost = int(row["members"]), float(row["pair_cost"])
        grand = members * (10 * np.log(1 + 8e-6 * 60_000) - cost * members - 0.2)
        totals = [float(row[key]) for key in ("grand", "merge_and_split", "optimal", "bound")]
        assert totals[0] == pytest.approx(grand)
        assert (np.diff(totals) >= -1e-6).all()
    assert (tmp_path / "partitions.png").read_bytes().startswith(b"\x89PNG")
