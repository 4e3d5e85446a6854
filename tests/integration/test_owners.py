"""Studies with owners, from the command to the money."""

from decimal import Decimal

import numpy as np
import pytest

import fedtally as api
from tests.support.consortium import FAULTY_TASK, QUICK, Consortium, blobs, fedtally, read_csv

CHAIN = '=St. Mary\'s "Zürich"'
PARTS = ["beech 0", "beech 1", "beech 2", "beech 3"]


def quarters(data):
    return [{key: array[start::4] for key, array in data.items()} for start in range(4)]


@pytest.fixture(scope="module")
def chain(tmp_path_factory):
    """A finished round one, in which a chain has two scored members and an absent one."""
    consortium = Consortium.create(tmp_path_factory.mktemp("owners"), FAULTY_TASK)
    consortium.add_marked("closed", 1001)
    consortium.add_marked("gone", 1001)
    with (consortium.study / "study.toml").open("a", encoding="utf-8") as file:
        file.write('[owners]\n"=St. Mary\'s \\"Zürich\\"" = ["ash", "beech", "closed"]\n')
    return consortium.run("--report-only", settings={"settlement.base-fee": 10})


def test_the_report_gives_each_owner_the_sum_of_its_members(chain):
    members = chain.members
    owners = {owner["name"]: owner for owner in chain.report["owners"]}
    assert [member["owner"] for member in members.values()] == [
        CHAIN,
        CHAIN,
        "cherry",
        CHAIN,
        "gone",
    ]
    assert owners[CHAIN]["members"] == ["ash", "beech", "closed"]
    for key in ("value", "share"):
        assert owners[CHAIN][key] == pytest.approx(members["ash"][key] + members["beech"][key])
        assert owners["cherry"][key] == pytest.approx(members["cherry"][key])
        assert owners["gone"][key] is None
    low, high = owners[CHAIN]["interval"]
    assert low < owners[CHAIN]["share"] < high


def test_an_owners_value_is_its_shapley_value_in_the_table_of_coalitions(chain):
    rows = read_csv(chain.path / "coalitions.csv")
    score = {row["ash"] + row["beech"] + row["cherry"]: float(row["score"]) for row in rows}
    true = (score["110"] - score["000"] + score["111"] - score["001"]) / 2
    assert chain.report["owners"][0]["value"] == pytest.approx(true)


def test_it_settles_by_owner_and_verifies(chain):
    assert fedtally("settle", chain.path, "--pool", "1020", "--cost", "100").exit_code == 0
    rows = read_csv(chain.path / "settlement.csv")
    assert [row["fee"] for row in rows] == ["5.00", "5.00", "10.00", "0.00", "0.00"]
    # Of two owners, each pays the other's fraction of the value.
    share = chain.report["owners"][0]["share"]
    assert float(rows[2]["cost"]) == pytest.approx(100 * share, abs=0.01)
    assert float(Decimal(rows[2]["payout"]) - 10) == pytest.approx(1000 * (1 - share), abs=0.01)
    for table in (rows, read_csv(chain.path / "contributions.csv")):
        assert list(table[0].items())[-1] == ("owner", f"'{CHAIN}")
    result = fedtally("verify", chain.path)
    assert result.exit_code == 0, result.output


@pytest.mark.parametrize("exact_up_to", [15, pytest.param(1, marks=pytest.mark.slow)])
def test_measured_shares_go_by_owner_whether_exact_or_sampled(tmp_path, exact_up_to):
    made = Consortium.create(tmp_path, FAULTY_TASK)
    made.add("damson", **blobs(60, 6))
    made.add_marked("closed", 1001)
    settings = {"valuation.retrain": "all", "valuation.exact-up-to": exact_up_to}
    run = made.run(settings=settings | {"owners.chain": '["ash", "beech", "closed", "damson"]'})
    assert run.report["retraining"]["complete"]
    rows = read_csv(run.path / "coalitions.csv")
    score = {"".join(list(row.values())[:4]): float(row["score"]) for row in rows}
    true = (score["1101"] - score["0000"] + score["1111"] - score["0010"]) / 2
    chain, cherry = run.report["owners"]
    assert chain["value"] == pytest.approx(true)
    assert chain["value"] == pytest.approx(
        sum(run.members[name]["value"] for name in ("ash", "beech", "damson"))
    )
    assert chain["interval"][0] == pytest.approx(1 - cherry["interval"][1])
    assert (run.report["scoring"]["sampled"] is None) == (exact_up_to == 15)
    assert fedtally("verify", run.path).exit_code == 0


def test_a_misspelt_member_is_refused_before_anyone_trains(consortium):
    result = consortium.attempt(settings={"owners.chain": '["ash", "beach"]'})
    assert result.exit_code == 2
    assert "Did you mean 'beech'?" in " ".join(result.output.split())
    assert not (consortium.root / "run").exists()


def test_init_writes_the_owners_that_it_is_given(consortium):
    study = consortium.root / "other"
    data = ("--validation", consortium.root / "validation.npz")
    assert fedtally("init", study, *data, "--set", 'owners.a.b=["y", "x"]').exit_code == 0
    assert (study / "study.toml").read_text().endswith('[owners]\n"a.b" = ["x", "y"]\n')


def test_splitting_ones_data_gains_under_a_fifth_of_what_it_gains_without_owners(tmp_path):
    def pair(data):
        return data["features"], data["labels"]

    def share_of(own, out, **settings):
        sites = {"ash": blobs(240, 3), "cherry": blobs(240, 5)} | own
        report = api.simulate(
            {name: pair(data) for name, data in sites.items()},
            validation=pair(blobs(300, 1)),
            model="linear",
            settings=QUICK | {"training.teacher-epochs": 10} | settings,
            out=tmp_path / out,
            report_only=True,
        )
        return np.sum([member.share for member in report.members if member.name in own])

    data = blobs(240, 4)
    split = dict(zip(PARTS, quarters(data), strict=True))
    whole = share_of({"beech": data}, "whole")
    gain_without = share_of(split, "split") - whole
    gain_with = share_of(split, "owned", owners={"beech": PARTS}) - whole
    assert gain_without > 0.2
    assert abs(gain_with) < gain_without / 5
