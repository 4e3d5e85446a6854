"""What a member adds to the others, against answers that are computed another way."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from fedtally.server.evidence.parts import CoalitionTraining, Part, PartMetadata
from fedtally.server.run.build_report import build_report
from fedtally.server.valuation.game import score_all_coalitions
from fedtally.server.valuation.retraining.part_scores import validation_scores
from fedtally.server.valuation.valuations import Valuations
from fedtally.server.why.additions import Change
from tests.support.stored import EVIDENCE_DIR, TRUTH_DIR, load_evidence


def members_of(evidence):
    return build_report(evidence, Valuations.of(evidence), {}).members


def test_it_is_everyones_score_less_that_of_the_coalition_without_it():
    evidence = load_evidence(TRUTH_DIR / "diabetes-r2")
    table = score_all_coalitions(Valuations.of(evidence).paid.scores, 4)
    for bit, member in enumerate(members_of(evidence)):
        without = table[0b1111 ^ 1 << bit]
        assert member.why.score_without == pytest.approx(without)
        assert member.why.added == pytest.approx(table[0b1111] - without)
        assert (member.why.classes, member.why.sites) == ({}, {})


@pytest.mark.parametrize(
    ("size", "among", "is_clear"),
    [(2.3, 1, False), (2.4, 1, True), (-2.4, 1, True), (3.0, 10, False), (3.1, 10, True)],
)
def test_the_more_places_are_looked_at_the_larger_a_clear_change(size, among, is_clear):
    assert Change(size, 1).is_clear(among) == is_clear


def test_a_rounding_error_is_never_clear():
    assert not Change(1e-15, 0).is_clear()


def test_a_member_helps_with_the_classes_that_it_alone_has_and_with_none_that_it_lacks():
    evidence = load_evidence(TRUTH_DIR / "digits-missing-classes")
    classes = np.array(evidence.metadata.settings.data.classes)
    members = members_of(evidence)
    has = np.array([member.class_counts for member in members]) > 0
    for member, row in zip(members, has, strict=True):
        helped = {name for name, change in member.why.classes.items() if change > 0}
        assert set(classes[row & (has.sum(axis=0) == 1)]) <= helped <= set(classes[row])
        assert helped


def test_a_large_site_is_told_the_cause_that_was_planted():
    uneven = members_of(load_evidence(TRUTH_DIR / "synthetic-uneven"))
    assert max(uneven, key=lambda member: member.examples).why.reason == "less-is-enough"
    faulty = {m.name: m.why for m in members_of(load_evidence(EVIDENCE_DIR / "narrow-and-wrong"))}
    assert (faulty["wrong"].reason, faulty["narrow"].reason) == ("wrong-labels", "missing-classes")


def test_a_forecast_change_in_a_class_is_that_of_the_teachers_ensemble():
    evidence = load_evidence(EVIDENCE_DIR / "rare-class", {"valuation.metric": "auroc"})
    fox, row = evidence.metadata.settings.data.classes.index("fox"), evidence.names.index("holder")
    weights = evidence.examples**2.0
    scores = [
        roc_auc_score(evidence.targets == fox, each @ evidence.predictions[:, :, fox])
        for each in (weights, np.where(np.arange(4) == row, 0, weights))
    ]
    changes = members_of(evidence)[row].why.classes
    assert changes == {"fox": pytest.approx(scores[0] - scores[1], abs=1e-3)}


def test_real_models_overrule_the_forecast_for_a_class():
    evidence = load_evidence(EVIDENCE_DIR / "rare-class")
    classes, names = evidence.metadata.settings.data.classes, evidence.names
    # Everyone's model is always right. Without the first member, it is never right on class 1.
    answers = [evidence.targets, np.where(evidence.targets == 1, 0, evidence.targets)]
    predictions = np.eye(len(classes))[answers].__getitem__
    trainings = (CoalitionTraining(members=names), CoalitionTraining(members=names[1:]))
    metadata = PartMetadata(fedtally_version="", source_hash="", changes=(), trainings=trainings)
    scores = validation_scores(predictions, 2, evidence, evidence.metric)
    measured = replace(evidence, parts=(Part(metadata, scores, predictions=predictions),))
    assert members_of(measured)[0].why.classes == {classes[1]: 1}
    assert members_of(evidence)[0].why.classes == {}
