"""The product's own estimator, given the trainings that it chose as a run would give them."""

from dataclasses import replace

import numpy as np

from fedtally.bench.budgets.scores import ValidationScores
from fedtally.common.util.arrays import Floats
from fedtally.server.evidence.parts import (
    CoalitionTraining,
    LeftOut,
    Part,
    PartMetadata,
    coalitions_of,
)
from fedtally.server.evidence.schema import Evidence
from fedtally.server.valuation.retraining.validation_set import weightings_of
from fedtally.server.valuation.valuations import Valuations


def train_chosen(
    evidence: Evidence, trainings: list[CoalitionTraining], scores: ValidationScores
) -> dict[CoalitionTraining, Floats]:
    """Return each training's score under each of the evidence's weightings."""
    weightings = weightings_of(evidence)
    results: dict[CoalitionTraining, Floats] = {}
    for repeat in sorted({training.repeat for training in trainings}):
        same_seed = [training for training in trainings if training.repeat == repeat]
        rows = scores.resampled(coalitions_of(same_seed, evidence.names), repeat, weightings)
        results.update(zip(same_seed, rows, strict=True))
    return results


def measured_values(evidence: Evidence, results: dict[CoalitionTraining, Floats]) -> Floats:
    """Return the members' values once these trainings have joined round one's evidence."""
    kept = {training: row for training, row in results.items() if np.isfinite(row).all()}
    metadata = PartMetadata(
        fedtally_version=evidence.metadata.fedtally_version,
        source_hash=evidence.metadata.source_hash or "",
        changes=(),
        trainings=tuple(kept),
        left_out=tuple(
            LeftOut(training=each, reason="it diverged") for each in results if each not in kept
        ),
    )
    part = Part(metadata, np.array(list(kept.values())))
    return Valuations.of(replace(evidence, parts=(part,))).paid.valuation.values
