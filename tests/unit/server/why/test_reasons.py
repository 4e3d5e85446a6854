"""The reason for a share that is far from a member's size. Every case is worked by hand."""

from typing import get_args

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedtally.server.findings.observations import observe
from fedtally.server.report.why import REASONS
from fedtally.server.results.schema import Finding, Member
from fedtally.server.results.why import Reason
from fedtally.server.why.additions import Addition, Additions, Change
from fedtally.server.why.reasons import Standing


def found(kind, *observations, classes=()):
    return {
        "findings": [Finding(kind=kind, classes=classes, message="", observations=observations)]
    }


def standing(examples, shares, alone, added=0, without=0.9, classes=(), **fields):
    """Return the first member's standing, where nobody scores 0.5 and everyone 0.9."""
    members = [
        Member(name=f"m{row}", status="scored", statement="", examples=count, share=share)
        for row, (count, share) in enumerate(zip(examples, shares, strict=True))
    ]
    members[0] = Member(**members[0].model_dump() | fields)
    additions = None
    if alone:
        addition = Addition(without, Change(added, 0.01), dict(classes), {})
        scores = {member.name: score for member, score in zip(members, alone, strict=True)}
        additions = Additions(0.5, 0.9, scores, {"m0": addition})
    return Standing(members[0], members, additions)


LARGE, SMALL, EQUAL = (600, 200, 200), (100, 450, 450), (300, 300, 300)
EVEN, POOR, RICH = (0.34, 0.33, 0.33), (0.1, 0.45, 0.45), (0.46, 0.27, 0.27)
SOUND, WEAK = (0.88, 0.87, 0.87), (0.6, 0.87, 0.87)
NOISY = found("label-noise")
COSTLY = observe("shift-cost", cost="likely")
LOW = [
    ("less-is-enough", standing(LARGE, EVEN, SOUND)),
    ("more-adds-less", standing(LARGE, EVEN, (0.8, 0.75, 0.75))),
    ("wrong-labels", standing(LARGE, POOR, WEAK, **NOISY)),
    ("wrong-labels", standing(LARGE, EVEN, SOUND, classes={"fox": -0.2}, **NOISY)),
    # These labels cost it nothing that shows: a sound site of its size would get as much.
    ("less-is-enough", standing(LARGE, EVEN, SOUND, **NOISY)),
    (
        "faulty-model",
        standing(EQUAL, POOR, WEAK, **found("inconsistent", observe("guessing-teacher"))),
    ),
    ("missing-classes", standing(EQUAL, POOR, WEAK, **found("missing-classes", classes=["fox"]))),
    ("differs", standing(EQUAL, POOR, WEAK, **found("shift", COSTLY))),
    (
        "weak-alone",
        standing(EQUAL, POOR, WEAK, **found("shift", observe("shift-cost", cost="unknown"))),
    ),
    ("repeats", standing(LARGE, EVEN, SOUND, **found("repeats"))),
    ("owner", standing(EQUAL, (0.25, 0.25, 0.5), SOUND, owner="m1")),
    ("conflicts", standing(EQUAL, POOR, SOUND, added=-0.03)),
    ("covered", standing(EQUAL, POOR, SOUND, added=-0.02)),
    ("chance", standing(EQUAL, POOR, SOUND, interval=(0, 0.4))),
    ("unknown", standing(EQUAL, POOR, SOUND, added=0.2, without=0.7)),
    ("method", standing(LARGE, EVEN, None)),
    ("wrong-labels", standing(LARGE, POOR, None, **NOISY)),
]
HIGH = [
    ("enough-alone", standing(SMALL, EVEN, SOUND)),
    ("first-examples", standing(SMALL, (0.25, 0.38, 0.37), (0.7, 0.85, 0.85))),
    ("others-earn-little", standing(EQUAL, (0.5, 0.5, 0), (0.87, 0.87, 0.5))),
    ("strong-alone", standing(EQUAL, RICH, (0.9, 0.7, 0.7))),
    ("complements", standing(EQUAL, RICH, (0.7, 0.7, 0.7), added=0.1)),
    ("rare-classes", standing(SMALL, EVEN, WEAK, classes={"fox": 0.8}, rare_classes=["fox"])),
    # A rare class that nothing shows to be learned is no reason.
    ("enough-alone", standing(SMALL, EVEN, SOUND, rare_classes=["fox"])),
    (
        "overlap",
        standing(
            SMALL, EVEN, SOUND, **found("overlap", observe("holds-validation", moves_shares=True))
        ),
    ),
    ("chance", standing(EQUAL, RICH, SOUND, interval=(0.3, 0.6))),
    ("method", standing(SMALL, EVEN, None)),
]


@pytest.mark.parametrize(("reason", "case"), LOW)
def test_a_low_share_gets_the_reason_that_holds(reason, case):
    assert (case.for_size, case.reason) == ("low", reason)


@pytest.mark.parametrize(("reason", "case"), HIGH)
def test_a_high_share_gets_the_reason_that_holds(reason, case):
    assert (case.for_size, case.reason) == ("high", reason)


@pytest.mark.parametrize("shares", [(0.5, 0.25, 0.25), (0.74, 0.13, 0.13), (0, 0, 0)])
def test_a_share_near_its_size_or_among_none_needs_no_reason(shares):
    case = standing(LARGE, shares, WEAK, **NOISY)
    assert (case.for_size, case.reason) == (None, None)


def test_every_reason_has_a_case_and_its_words():
    assert {reason for reason, _ in LOW + HIGH} == set(get_args(Reason)) == set(REASONS)


@given(st.lists(st.tuples(st.integers(1, 999), st.integers(0, 9), st.floats(0, 1)), min_size=2))
def test_with_no_finding_no_reason_accuses_the_data(rows):
    examples, values, alone = zip(*rows, strict=True)
    case = standing(examples, [value / (sum(values) or 1) for value in values], alone)
    assert (case.reason is None) == (case.for_size is None)
    assert case.reason not in ("wrong-labels", "missing-classes", "differs", "overlap", "conflicts")
