"""Dividing a pool and a cost, and what the statements say of it."""

import re
import shutil
from decimal import Decimal
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedtally.common.errors import InputError
from fedtally.common.study.study import Study
from fedtally.server.results.amounts import parse_amount
from fedtally.server.results.settlement import apportion, settle
from fedtally.server.run.folder import RunFolder
from tests.support.consortium import Run, fedtally, read_csv
from tests.support.stored import stored_run
from tests.support.stored.scenarios import WHOLE_RUNS

RULES = WHOLE_RUNS["settlement"].settings
FRACTIONS = st.just(0.0) | st.floats(0, 1)
UNITS = st.integers(0, 1000) | st.integers(0, 10**18 - 1)


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    return stored_run("settlement", tmp_path_factory.mktemp("settlement"))


@pytest.fixture(scope="module")
def report(made):
    return RunFolder(made.root / "run").report()


@pytest.fixture
def run(made, tmp_path):
    return Run(shutil.copytree(made.root / "run", tmp_path / "run"))


def with_values(report, values, unscored=0, **rules):
    """Return a report whose members have these values, and would bear a cost equally."""
    scored, positive = report.ranked[0], sum(max(value, 0) for value in values)
    shares = [max(value, 0) / (positive or 1) for value in values]
    members = [
        scored.model_copy(update={"name": f"m{n}", "value": value, "share": share})
        for n, (value, share) in enumerate(zip(values, shares, strict=True))
    ]
    for n in range(unscored):
        status = ("absent", "rejected")[n % 2]
        members.append(report.unscored[0].model_copy(update={"name": f"a{n}", "status": status}))
    rules = {f"settlement.{k.replace('_', '-')}": v for k, v in ({"base_fee": 0} | rules).items()}
    return report.model_copy(update={"members": members, "rules": report.rules | rules})


def column(report, name, pool, cost=0, plan="one"):
    accounts = settle(report, Decimal(pool), Decimal(cost), plan).accounts
    return [f"{getattr(account, name):f}" for account in accounts]


def text_of(page):
    return re.sub(r"(?s)<style>.*?</style>|<[^>]*>|\b[0-9a-f]{64}\b", " ", page.read_text("utf-8"))


@given(UNITS, st.lists(FRACTIONS, min_size=1, max_size=30))
def test_everyone_gets_its_quota_to_within_a_unit(units, weights):
    given_out = apportion(units, dict(enumerate(weights)))
    total = sum(map(Fraction, weights))
    assert sum(given_out.values()) == units
    for index, weight in enumerate(weights):
        quota = units * (Fraction(weight) / total if total else Fraction(1, len(weights)))
        assert abs(given_out[index] - quota) < 1 + quota / 10**11


@given(
    st.lists(FRACTIONS | st.floats(-1, 0), min_size=1, max_size=8),
    st.tuples(UNITS, UNITS),
    st.integers(0, 8),
    st.sampled_from(["nothing", "even-split"]),
)
def test_money_sums_exactly_and_equals_fare_alike(report, values, units, decimals, absent):
    pool, cost = (Decimal(f"{count}e-{decimals}") for count in units)
    twinned = with_values(report, [values[0], *values], 1, decimals=decimals, absent=absent)
    settled = settle(twinned, pool, cost, "one")
    accounts = settled.accounts
    assert (sum(a.payout for a in accounts), sum(a.cost for a in accounts)) == (pool, cost)
    for account in accounts:
        assert min(account.payout, account.cost) >= 0
        assert account.net == account.payout - account.cost
        assert account.payout.as_tuple().exponent == -decimals
    first, twin = accounts[:2]
    assert not re.search(r"\dE", settled.model_dump_json())
    assert max(abs(first.payout - twin.payout), abs(first.cost - twin.cost)) * 10**decimals <= 1


@pytest.mark.parametrize(
    ("values", "rules", "pool", "payouts"),
    [
        ([4, 2, 1], {}, "100", ["57.14", "28.57", "14.29"]),
        ([4, 2, 1], {"decimals": 0}, "100", ["57", "29", "14"]),
        ([3, 1, -50], {}, "100", ["75.00", "25.00", "0.00"]),
        ([3, 1, -50], {"base_fee": 1.1}, "103.30", ["76.10", "26.10", "1.10"]),
        ([3, 1], {"base_fee": 0.29}, "0.58", ["0.29", "0.29"]),
        ([0, -1, -2], {}, "100", ["33.34", "33.33", "33.33"]),
        ([0.1 + 0.2, 0.3], {}, "2e17", ["100000000000000000.00"] * 2),
    ],
)
def test_payouts_worked_by_hand(report, values, rules, pool, payouts):
    assert column(with_values(report, values, **rules), "payout", pool) == payouts


@pytest.mark.parametrize(
    ("rule", "payouts"),
    [
        ("nothing", ["70", "30", "0", "0"]),
        ("base-fee", ["55", "25", "10", "10"]),
        ("even-split", ["33", "17", "25", "25"]),
    ],
)
def test_absent_and_rejected_members_get_what_the_rule_says_and_pay_nothing(report, rule, payouts):
    four = with_values(report, [3, 1], 2, base_fee=10, decimals=0, absent=rule)
    assert column(four, "payout", 100) == payouts
    assert column(four, "cost", 100, 8) == ["4", "4", "0", "0"]


@pytest.mark.parametrize(
    ("plan", "costs"),
    [
        # Of 248 examples, a member with n pays (1 - n / 248) / 3.
        ("one", {"=Zürich": 195, "ash": 188, "beech": 158, "cherry": 203}),
        # Of 195, it pays (1 - n / 195) / 2. The game prices the groups at 1.05 and 0.25.
        ("best", {"ash": 135 * 7, "beech": 105 * 7, "cherry": 150 * 7}),
        ("each", {"=Zürich": 650, "ash": 135 * 7, "beech": 105 * 7, "cherry": 150 * 7}),
    ],
)
def test_the_cost_is_borne_by_those_who_train(report, plan, costs):
    assert [group.members for group in report.groups] == [("ash", "beech", "cherry"), ("=Zürich",)]
    by_size = report.model_copy(update={"rules": report.rules | {"settlement.cost-rule": "size"}})
    settled = settle(by_size, Decimal(100), Decimal(sum(costs.values())), plan)
    assert {account.name: account.cost for account in settled.accounts if account.cost} == costs


def test_amounts_are_read_as_people_type_them():
    typed = {" 7 ": "7", "25,000.50": "25000.5", "1,000,000": "1e6", "0.500": ".5", "0": "0"}
    for written, meant in typed.items():
        assert parse_amount(written, 2, "--pool") == Decimal(meant)
    assert parse_amount("1.500", 3, "--pool") == Decimal("1.5")
    refused = {
        "thousands or decimals": ["1,500", "1.500"],
        "in digits": ["", "-5", "1e3", "nan", "12,50", "1.000,50", "€5", "1_000", "1,00,000"],
        "has 2 decimals": ["0.005", "5." + "0" * 40 + "1"],
        "must be below": ["1" + "0" * 18, "9" * 60],
    }
    for cause, spellings in refused.items():
        for written in spellings:
            with pytest.raises(InputError, match=f"^--pool .*{cause}"):
                parse_amount(written, 2, "--pool")


def test_nothing_is_settled_from_a_small_pool_or_a_changed_report(run):
    small = fedtally("settle", run.path, "--pool", "39.99")
    assert (small.exit_code, "doesn't cover the 40.00" in small.stderr) == (2, True)
    assert fedtally("settle", run.path / "nowhere", "--pool", 100).exit_code == 2
    with (run.path / "report.json").open("a") as file:
        file.write(" ")
    changed = fedtally("settle", run.path, "--pool", 100)
    assert (changed.exit_code, "report.json: it was changed" in changed.stderr) == (1, True)
    assert not list(run.path.glob("settlement.*"))


def test_settling_again_replaces_settlement_csv(run):
    assert "replaces" not in fedtally("settle", run.path, "--pool", 77).stderr
    assert "replaces" in fedtally("settle", run.path, "--pool", 1040, "--cost", "2,000.50").stderr
    rows = read_csv(run.path / "settlement.csv")
    assert list(rows[0])[:4] == ["name", "payout", "cost", "net"]
    assert [row["name"] for row in rows] == ["'=Zürich", "ash", "beech", "cherry", "offline"]
    totals = [sum(Decimal(row[key]) for row in rows) for key in ("payout", "cost", "net")]
    assert totals == [1040, Decimal("2000.50"), Decimal("-960.50")]
    for row, share in zip(rows[:4], run.shares.values(), strict=False):
        assert float(row["payout"]) == pytest.approx(10 + 1000 * share, abs=0.01)


def test_a_settlement_outlasts_training_and_says_when_others_trained(made, run):
    fedtally("settle", run.path, "--pool", 1000, "--cost", 90)
    before, page = read_csv(run.path / "settlement.csv"), run.path / "statements/ash.html"
    made.run("--resume", out=run.path, settings=RULES | {"training.groups": "best"})
    assert read_csv(run.path / "settlement.csv") == before
    assert re.search(rf"{before[1]['payout']} EUR\s+Cost", text_of(page))
    assert f"You get {before[1]['net']} EUR" in text_of(page)
    assert "divided for other groups" in text_of(page)
    checked = fedtally("verify", run.path)
    assert (checked.exit_code, "Settle again" in checked.stderr) == (0, True)

    fedtally("settle", run.path, "--pool", 1000, "--cost", 90)
    assert read_csv(run.path / "settlement.csv")[0]["cost"] == "0.00" != before[0]["cost"]
    assert "By a change after the report, the cost is borne by the best group" in text_of(page)
    checked = fedtally("verify", run.path)
    assert (checked.exit_code, checked.stderr) == (0, "")


def test_a_statement_has_its_own_figures_and_nothing_of_another_member(run):
    fedtally("settle", run.path, "--pool", "987654.32", "--cost", "123456.78")
    rows = dict(zip(run.members, read_csv(run.path / "settlement.csv"), strict=True))
    figures = {
        name: {f"{Decimal(row[key]):,} EUR" for key in ("payout", "cost", "net")}
        | {f"{run.members[name]['examples']} examples", f"{run.shares[name]:.4%}"}
        for name, row in rows.items()
        if row["status"] == "scored"
    }
    for name, row in rows.items():
        page = run.path / row["statement"]
        shown = {f for f in set().union(*figures.values()) if f" {f}" in text_of(page)}
        assert shown - {"10.00 EUR"} == figures.get(name, set()) - {"10.00 EUR"}  # everyone's fee
        named = {other for other in rows if re.search(rf"\W{other}\W", page.read_text("utf-8"))}
        assert named == {name}


def test_a_rule_given_with_set_is_shown_and_leaves_the_studys_hash_alone(made, run):
    assert {"key": "settlement.base-fee", "agreed": 0, "used": 10} in run.report["changes"]
    pages = [run.path / "report.html", *run.path.glob("statements/*")]
    assert len(pages) == 6
    for page in pages:
        assert "settlement.base-fee = 10.0 (agreed: 0.0)" in text_of(page)
        assert Study.load(made.study).digest in page.read_text("utf-8")


def owned_by(report, owners):
    """Return the report with each member's owner named by a letter."""
    pairs = zip(report.members, owners, strict=True)
    members = [member.model_copy(update={"owner": owner}) for member, owner in pairs]
    return report.model_copy(update={"members": members})


def test_an_owner_gets_one_fee_however_many_members_it_has(report):
    owned = owned_by(with_values(report, [1, 1, 2], base_fee=10), "xxy")
    assert column(owned, "fee", 100) == ["5.00", "5.00", "10.00"]
    assert column(owned, "payout", 100) == ["25.00", "25.00", "50.00"]


@pytest.mark.parametrize(("absent", "each"), [("base-fee", "5.00"), ("even-split", "15.00")])
def test_absent_members_are_paid_only_if_their_whole_owner_is_absent(report, absent, each):
    owned = owned_by(with_values(report, [1, 1], 3, base_fee=10, absent=absent), "xyxzz")
    assert column(owned, "fee", 90) == ["10.00", "10.00", "0.00", each, each]


def test_if_nobody_adds_anything_the_owners_split_the_pool_evenly(report):
    owned = owned_by(with_values(report, [0, 0, 0]), "xxy")
    assert column(owned, "payout", 100) == ["25.00", "25.00", "50.00"]


def test_more_members_win_an_owner_no_odd_units(report):
    owned = owned_by(with_values(report, [7, 7, 7, 19], decimals=0), "xxxy")
    assert column(owned, "payout", 4) == ["1", "1", "0", "2"]  # quotas of 2.1 and 1.9
    owned = owned_by(with_values(report, [6, 6, 6, 6, 6, 25, 45], decimals=0), "xxxxxyz")
    assert sum(map(int, column(owned, "payout", 10)[:5])) == 3
