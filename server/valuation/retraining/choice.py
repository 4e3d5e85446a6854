"""Choosing which coalitions to train: docs/retraining.md, "Which coalitions are trained"."""

import math
from collections.abc import Mapping
from itertools import compress
from typing import Protocol

import numpy as np

from fedtally.common.seeds import generator
from fedtally.common.util.arrays import Booleans
from fedtally.server.evidence.parts import CoalitionTraining
from fedtally.server.evidence.schema import Evidence
from fedtally.server.valuation.game import all_coalitions
from fedtally.server.valuation.retraining.estimator import Estimator
from fedtally.server.valuation.retraining.judge import real_trainings


class HasEstimator(Protocol):
    """What the choice needs of `Valuations`."""

    @property
    def pooled(self) -> Estimator | None:
        """The estimator by the study's pooled judge."""


def trainings_for_all(evidence: Evidence) -> int:
    """Return the budget that trains every coalition that is allowed and still untrained."""
    members = len(evidence.names)
    sizes = range(evidence.metadata.settings.valuation.smallest_coalition, members)
    done = {each.members for each in real_trainings(evidence) if each.repeat == 0}
    return sum(math.comb(members, size) for size in sizes) - sum(len(c) in sizes for c in done)


def choose_trainings(
    evidence: Evidence,
    valuations: HasEstimator,
    budget: int,
    *,
    wanted: Booleans,
    limits: Mapping[str, int],
) -> list[CoalitionTraining]:
    """Return everyone's training if no part has it, and then at most `budget` new ones.

    `wanted` is coalitions x members, the most important first. `limits` are the most trainings
    that a member may be in, not counting everyone's.
    """
    names = evidence.names
    settings = evidence.metadata.settings
    members = len(names)
    done = set(real_trainings(evidence))
    everyone = CoalitionTraining(members=names)
    in_parts = any(everyone in part.metadata.trainings for part in evidence.parts)
    done.add(everyone)
    rng = generator(settings.seed, "retraining choice", len(evidence.parts))
    if budget >= trainings_for_all(evidence):
        drawn = all_coalitions(members)
    else:
        sizes = rng.integers(1, members, (20 * budget + 20, 1))
        drawn = rng.permuted(np.arange(members) < sizes, axis=1)
    rows = np.vstack([wanted[: budget // 4], np.eye(members, dtype=bool), drawn])
    room = {name: limits.get(name, budget) for name in names}
    chosen: list[CoalitionTraining] = []
    for repeat in (0, 1):
        for row in rows:
            training = CoalitionTraining(members=tuple(compress(names, row)), repeat=repeat)
            is_allowed = row.sum() >= settings.valuation.smallest_coalition
            has_room = len(chosen) < budget and all(room[name] > 0 for name in training.members)
            if is_allowed and has_room and training not in done:
                chosen.append(training)
                done.add(training)
                for name in training.members:
                    room[name] -= 1
    return chosen if in_parts else [everyone, *chosen]
