"""A statement tells its member one consistent story, and nothing of anyone else."""

import html
import re
from decimal import Decimal

import pytest

from fedtally.server.report.grave_warnings import grave_warnings
from fedtally.server.report.page import render_statements
from fedtally.server.results.settlement import settle
from fedtally.server.results.title import UNTITLED
from fedtally.server.run.folder import RunFolder
from fedtally.server.verify.layout_3 import Layout3
from tests.compat.frozen import RELEASE
from tests.support.stored import stored_report

RULES = {"settlement.currency": "EUR", "settlement.base-fee": 10, "settlement.point-price": 50}


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    run = stored_report("narrow-and-wrong", tmp_path_factory.mktemp("run"), RULES)
    return RunFolder(run.path).report()


def statements(report, pool=None, cost=0):
    """Return each member's statement as text, having checked its figures against the layout."""
    settlement = pool and settle(report, Decimal(pool), Decimal(cost), "one")
    pages = render_statements(report, settlement, UNTITLED)
    figures = Layout3(report).figures_by_page(settlement)
    assert [fault for name, page in pages.items() if (fault := figures[name].fault_in(page))] == []
    texts = {
        m.name: re.sub(r"(?s)^.*<body>|<[^>]*>", " ", pages[m.statement]) for m in report.members
    }
    return {name: " ".join(html.unescape(text).split()) for name, text in texts.items()}


def test_the_money_is_one_account_that_adds_up(report):
    for text in statements(report, pool=1050, cost=900).values():
        [(verb, total)] = re.findall(r"You (get|owe) (\S+) EUR", text)
        [payout, cost, net] = (
            Decimal(re.search(rf"{line} .*?\. (\S+) EUR", text)[1])
            for line in ("Payout", "Cost", "Net")
        )
        assert payout - cost == net == Decimal(total) * (1 if verb == "get" else -1)
        share, rest = map(Decimal, re.search(r"Payout (\S+)% of the 1,(\S+) EUR", text).groups())
        assert abs(share / 100 * (1000 + rest) + 10 - payout) <= Decimal("0.01")


def test_a_negative_value_owes_its_cost_and_is_told_nothing_to_the_contrary(report):
    text = statements(report, pool=1050, cost=900)["wrong"]
    assert "Your value is negative, so you have no share." in text
    assert ("You owe" in text, "bring less bear more" in text) == (True, True)
    assert not re.search("debt|You get|You net|[Bb]enefit|units", text)
    assert "Cost" not in statements(report, pool=1050)["wrong"]


def test_it_has_its_topics_in_order_and_the_reason_for_the_share(report):
    text = statements(report)["wrong"]
    topics = ("Your gain", "Your share", "Your money", "Your data", "would raise", "or dispute")
    assert sorted(topics, key=text.index) == list(topics)
    assert "Your share is low for your size. Many of your labels look wrong." in text
    assert "Correct the wrong labels." in text
    assert "Your data clearly helps with \u201cbee\u201d (+" in statements(report)["narrow"]


def test_findings_speak_to_the_member_and_a_duplicate_is_not_named(report, tmp_path):
    twins = RunFolder(stored_report("duplicate-180", tmp_path).path).report()
    texts = statements(twins)
    assert "are the same as those of another member" in texts["alias"]
    assert ("ash" in texts["alias"].split(), "alias" in texts["ash"]) == (False, False)
    assert "You have no examples of 4 of the 6 classes" in statements(report)["narrow"]
    for text in (*texts.values(), *statements(report).values()):
        assert not re.search(r"\b(It|Its)\b", text)


def test_a_warning_comes_first_and_nothing_after_it_praises_or_says_to_settle(report):
    unfit = report.model_copy(update={"validation_labelled": False, "changes": ()})
    [warning] = grave_warnings(unfit)
    for money in ({}, {"pool": 1050, "cost": 900}):
        for name, text in statements(unfit, **money).items():
            assert text.startswith(f"Your contribution statement {name} Warning {warning}")
            assert not re.search(
                r"(?i)settle|You get|You owe|high for your|clearly helps|score, yes", text
            )
            assert ("in spite of the warning" in text) == bool(money)


def test_between_two_members_it_gives_nothing_that_is_the_others_own(report):
    pair = tuple(member for member in report.members if member.name in ("ash", "beech"))
    group = report.groups[0].model_copy(update={"members": ("ash", "beech"), "separation": None})
    two = report.model_copy(update={"members": pair, "groups": (group,)})
    for phrase in ("without you", "% of all"):
        assert (phrase in statements(report)["ash"], phrase in statements(two)["ash"]) == (
            True,
            False,
        )


@pytest.mark.parametrize("run", ["forecast-settled", "space-reported", "space-avg-training"])
def test_a_report_of_the_first_release_still_gives_statements(run):
    old = RunFolder(RELEASE / "runs" / run).report()
    texts = statements(old, pool=100_000, cost=900)
    for member in old.members:
        assert member.why is None
        for finding in member.findings:  # the stored words of a duplicate name the other member
            assert (finding.message in texts[member.name]) == (finding.kind != "duplicate")
