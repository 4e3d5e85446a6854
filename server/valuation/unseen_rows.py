"""The shares without the validation examples that members hold: docs/overlap.md."""

from dataclasses import replace
from typing import Final

import numpy as np

from fedtally.common.util.arrays import Floats, Integers
from fedtally.server.evidence.parts import Part
from fedtally.server.evidence.schema import ClassEvidence, Evidence
from fedtally.server.valuation.retraining.part_scores import validation_scores
from fedtally.server.valuation.valuations import Valuations

_FEWEST_LEFT: Final = 30
_MAX_UNNAMED: Final = 0.1  # of the examples that are left


def shares_on_unseen_rows(evidence: Evidence, valuations: Valuations) -> Floats | None:
    """Value the members again, judged only on validation examples that none of them trained on.

    Return None if they hold none, or if the rest can't judge. Nor can SPACE's score or the study's
    own metric, since the evidence has those only for the whole set.
    """
    held = [overlap for overlap in evidence.metadata.overlaps if overlap.validation_rows]
    seen = [row for overlap in held for row in overlap.validation_rows]
    if not seen or evidence.judged_on != "validation":
        return None
    if evidence.own_scores is not None or not valuations.method.scores_accuracy:
        return None
    rows = np.setdiff1d(np.arange(len(evidence.targets)), seen)
    if len(rows) < _FEWEST_LEFT or evidence.metric.task.lack_in_validation(evidence.targets[rows]):
        return None
    if sum(overlap.unnamed for overlap in held) > _MAX_UNNAMED * len(rows):
        return None
    return Valuations.of(_on_rows(evidence, rows)).paid.valuation.shares


def _on_rows(evidence: Evidence, rows: Integers) -> Evidence:
    """Return the evidence for some of the validation examples, in all but SPACE's class means."""
    targets = evidence.targets[rows]
    teachers = evidence.predictions
    starts = evidence.start_predictions
    counts = tuple(evidence.metric.task.class_counts(targets).tolist())
    rest = replace(
        evidence,
        metadata=evidence.metadata.model_copy(update={"validation_counts": counts}),
        targets=targets,
        predictions=None if teachers is None else teachers[:, rows],
        start_predictions=None if starts is None else starts[:, rows],
    )
    if isinstance(rest, ClassEvidence):
        probe = replace(rest.probe, features=rest.probe.features[rows], labels=targets)
        rest = replace(rest, probe=probe)

    def rescored(part: Part) -> Part:
        stored = part.predictions
        assert stored  # the part was read from a run's folder
        trainings = len(part.metadata.trainings)
        scores = validation_scores(lambda row: stored(row)[rows], trainings, rest, rest.metric)
        return replace(part, scores=scores)

    return replace(rest, parts=tuple(map(rescored, evidence.parts)))
