from dataclasses import replace

import numpy as np
import pytest

from fedtally.common.study.rules import Change
from fedtally.server.evidence.parts import CoalitionTraining, Part, PartMetadata
from fedtally.server.findings.review import review_members
from fedtally.server.groups.grouping import form_groups
from fedtally.server.groups.questions import groups_in_question
from fedtally.server.valuation.game import all_coalitions
from fedtally.server.valuation.valuations import Valuations
from tests.support.stored import EVIDENCE_DIR, load_evidence

SOUND = ("ash", "beech", "cherry", "narrow")


def evidence_with(settings=None):
    return load_evidence(EVIDENCE_DIR / "narrow-and-wrong", settings)


def grouping_of(evidence):
    reviews = review_members(evidence, evidence.metadata.settings)
    return form_groups(evidence, Valuations.of(evidence), reviews)


def where_more_is_always_better(evidence, changes=()):
    """Add a part that has trained every coalition, and found that each member helps."""
    coalitions = all_coalitions(len(evidence.names))[1:]
    trainings = [
        CoalitionTraining(members=np.array(evidence.names)[c].tolist()) for c in coalitions
    ]
    metadata = PartMetadata(
        fedtally_version="0", source_hash="", changes=changes, trainings=tuple(trainings)
    )
    weightings = len(Valuations.of(evidence).pooled.baseline)
    scores = np.tile(0.94 + 0.01 * coalitions.sum(axis=1, keepdims=True), weightings)
    return replace(evidence, parts=(Part(metadata, scores),))


def test_a_member_left_out_is_told_what_each_side_gains_by_it():
    evidence = evidence_with()
    best, wrong = grouping_of(evidence).groups
    assert (best.members, wrong.members) == (SOUND, ("wrong",))
    [together] = Valuations.of(evidence).paid.scores(np.ones((1, 5), dtype=bool))
    reason = wrong.separation
    assert (reason.other, reason.is_clear) == (best.label, True)
    assert reason.theirs.gain == pytest.approx(best.score - together)
    assert reason.ours.gain == pytest.approx(wrong.score - together)
    assert 0 < reason.theirs.error < reason.theirs.gain
    assert (reason.ours.has_wrong_labels, reason.theirs.has_wrong_labels) == (True, False)
    assert best.separation.ours == reason.theirs


def test_the_groups_that_formed_are_the_first_to_be_retrained():
    evidence = evidence_with()
    wanted = groups_in_question(evidence, Valuations.of(evidence))
    assert wanted[:2].tolist() == [[True] * 4 + [False], [False] * 4 + [True]]
    assert len(np.unique(wanted, axis=0)) == len(wanted) > 2


def test_measured_scores_overrule_the_forecast():
    grouping = grouping_of(where_more_is_always_better(evidence_with({"groups.pair-cost": 0})))
    [group] = grouping.groups
    assert (group.score, group.separation) == (pytest.approx(0.99), None)
    assert not grouping.formation().is_kept


@pytest.mark.parametrize(
    ("settings", "changes"),
    [
        ({"training.groups": "best"}, ()),
        ({}, (Change(key="training.groups", agreed="one", used="each"),)),
    ],
)
def test_groups_that_have_trained_are_kept_and_only_scored_again(settings, changes):
    grouping = grouping_of(where_more_is_always_better(evidence_with(settings), changes))
    assert [group.members for group in grouping.groups] == [SOUND, ("wrong",)]
    assert grouping.groups[0].score == pytest.approx(0.98)
    assert grouping.formation().is_kept
