"""Owners' results in the report, under each method, and how they share a cost."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from fedtally.server.run.build_report import build_report
from fedtally.server.valuation.valuations import Valuations
from tests.support.stored import TRUTH_DIR, load_evidence

FOLDER = TRUTH_DIR / "synthetic-mixed"
NAMES = list(load_evidence(FOLDER).names)


def report_with(settings):
    evidence = load_evidence(FOLDER, settings)
    return build_report(evidence, Valuations.of(evidence), {})


@pytest.mark.parametrize("method", ["forecast", "space"])
def test_members_shares_add_up_to_their_owners(method):
    report = report_with({"owners": {"x": NAMES[::2]}, "valuation.method": method})
    assert sum(owner.share for owner in report.owners) == pytest.approx(1)
    for owner in report.owners:
        shares = [member.share for member in report.members if member.owner == owner.name]
        assert sum(shares) == pytest.approx(owner.share)
        assert owner.interval[0] <= owner.share <= owner.interval[1]


def test_an_owner_for_each_member_changes_no_result():
    plain = report_with({})
    owned = report_with({"owners": {name: [name] for name in NAMES}})
    assert plain.owners == ()
    for before, after, owner in zip(plain.members, owned.members, owned.owners, strict=True):
        assert before.owner is None
        for result in (after, owner):
            np.testing.assert_allclose(
                [result.value, result.share, *result.interval],
                [before.value, before.share, *before.interval],
                atol=1e-12,
            )
        parts = before.prospects.in_group.cost_parts
        assert after.prospects.in_group.cost_parts == pytest.approx(parts)


def test_the_only_owner_is_sure_of_the_whole_pool():
    [owner] = report_with({"owners": {"all": NAMES}}).owners
    assert (owner.share, owner.interval) == (1, (1, 1))


def test_an_uncertainty_that_knows_no_owners_gives_the_sum_of_the_members_intervals():
    evidence = load_evidence(FOLDER, {"owners": {"a": NAMES[:2]}})
    valuations = Valuations.of(evidence)
    shares = valuations.paid.valuation.shares
    plain = SimpleNamespace(intervals=lambda: np.outer(shares, [0.9, 1.2]), narrowing=lambda _: 0)
    paid = replace(valuations.paid, uncertainty=plain)
    valuations = replace(valuations, paid=paid, round_one=paid)
    owner = build_report(evidence, valuations, {}).owners[0]
    assert owner.interval == pytest.approx((0.9 * owner.share, 1.2 * owner.share))


def test_owners_share_a_cost_as_members_would_with_all_their_examples():
    report = report_with({"owners": {"x": NAMES[:3], "y": NAMES[3:5]}})
    examples = np.array([member.examples for member in report.members])
    parts = [member.prospects.with_everyone.cost_parts["size"] for member in report.members]
    of_owners = np.add.reduceat(examples, [0, 3, 5]) / examples.sum()
    np.testing.assert_allclose(np.add.reduceat(parts, [0, 3, 5]), (1 - of_owners) / 2)
    assert parts[3] / parts[4] == pytest.approx(examples[4] / examples[3])
