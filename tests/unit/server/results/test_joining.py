"""A gain in points, priced against a bill. The answers are worked by hand."""

from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedtally.server.report.joining import joining_in_words
from fedtally.server.results.joining import Joining
from fedtally.server.results.settlement import settle
from fedtally.server.run.folder import RunFolder
from tests.compat.frozen import RELEASE


def case(points="2.5", interval=("-1", "6"), cost="8000.00", price=None):
    ends = interval and tuple(map(Decimal, interval))
    return Joining(Decimal(points), ends, cost and Decimal(cost), price and Decimal(price), 2)


def test_a_gain_is_priced_against_the_bill():
    priced = case(price="4000")
    assert priced.worth(priced.points) == 10_000
    assert [priced.surplus(p) for p in (priced.points, *priced.interval)] == [2000, -12_000, 16_000]


def test_only_a_positive_gain_breaks_even():
    prices = [case().break_even(Decimal(points)) for points in ("2.5", "6", "0", "-1")]
    assert prices == [3200, Decimal("1333.34"), None, None]


@given(st.integers(1, 10**6), st.integers(1, 10**14))
def test_the_break_even_price_is_the_lowest_that_repays_the_bill(hundredths, cents):
    points, cost = Decimal(hundredths) / 100, Decimal(cents) / 100
    price = case(cost=cost).break_even(points)
    assert (price - Decimal("0.01")) * points < cost <= price * points


@pytest.mark.parametrize(
    ("joining", "said"),
    [
        (case(price="4000"), "It seems so, but that can be chance. At 4,000 EUR a point"),
        (case(price="4000"), "worth 10,000.00 EUR (range -4,000.00 to 24,000.00)"),
        (case(price="4000"), "That is 2,000.00 EUR more than your cost of 8,000.00 EUR."),
        (case(price="2000"), "That is 3,000.00 EUR less than your cost of 8,000.00 EUR."),
        (case(price="2000"), "It seems not, but"),
        (case(price="1000"), "No. At"),
        (case(interval=("2.1", "2.9"), price="4000"), "Yes. At"),
        (case(interval=None, price="4000"), "By the pooled score, yes."),
        (case(), "If a point is worth 3,200.00 EUR or more to you, your own gain of +2.5 points"),
        (case(), "breaks even at 1,333.34 EUR, and at the bottom at no price."),
        (case("-2", ("-3", "-1")), "At no price of a point does your own gain of -2 points repay"),
        (case(cost="0.00"), "You pay nothing for"),
    ],
)
def test_a_statement_says_it_in_money(joining, said):
    text = " ".join(joining_in_words(joining, "EUR"))
    assert said in text
    assert ("own gain" in text) == joining.is_own


def test_under_a_warning_the_figures_give_no_yes_or_no():
    said = list(joining_in_words(case(interval=("2.1", "2.9"), price="4000"), "EUR", is_unfit=True))
    assert (said[0], "Yes." in said) == ("Under the warning, these figures can't tell.", False)


def test_with_neither_a_price_nor_a_bill_there_is_nothing_to_say():
    assert list(joining_in_words(case(cost=None), "EUR")) == []


def test_the_gain_is_of_the_training_that_the_bill_is_for():
    report = RunFolder(RELEASE / "runs/forecast-settled").report()
    sizes = {group.label: len(group.members) for group in report.groups}
    assert min(sizes.values()) == 1 < max(sizes.values())
    for plan, option in (("one", "with_everyone"), ("each", "in_group"), ("best", "in_group")):
        settlement = settle(report, Decimal(100_000), Decimal(900), plan)
        for member in report.members:
            joining = Joining.of(member, report, settlement)
            bill = settlement.of(member.name).cost
            if not bill or (plan != "one" and sizes[member.group] == 1):
                assert joining is None
                continue
            gain = getattr(member.prospects, option).score - member.prospects.alone.score
            assert float(joining.points) == pytest.approx(100 * gain, abs=0.005)
            assert (joining.cost, joining.is_own) == (bill, False)
