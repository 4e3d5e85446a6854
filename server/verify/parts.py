"""Checking that the later parts of the evidence agree with themselves, and with round one."""

from collections.abc import Iterator
from pathlib import Path
from typing import Final

import numpy as np

from fedtally.common.study.rules import changes_between, used_values
from fedtally.common.tasks.metrics.metric import Metric
from fedtally.common.tasks.metrics.user_function import UserFunction
from fedtally.server.evidence.part_store import PartFolder, part_folders
from fedtally.server.evidence.parts import CoalitionTraining, Part
from fedtally.server.evidence.schema import Evidence
from fedtally.server.run.manifest import may_change_later
from fedtally.server.valuation.retraining.part_scores import validation_scores

_TOLERANCE: Final = 1e-9


def check_parts(run: Path, evidence: Evidence) -> Iterator[str]:
    """Describe each way in which a part contradicts its own files, or the evidence before it."""
    seen: set[CoalitionTraining] = set()
    fingerprints = dict(evidence.metadata.fingerprints)
    for folder, part in zip(part_folders(run), evidence.parts, strict=True):
        name = folder.metadata_path.relative_to(run).as_posix()
        if not _changes_are_allowed(part, evidence):
            yield f"{name}: its changes are not ones that can follow round one's rules."
        for member in evidence.names:
            if fingerprints.get(member) not in (None, part.metadata.fingerprints.get(member)):
                yield f"{name}: the answers of {member} are from other data than its earlier ones."
        fingerprints |= part.metadata.fingerprints
        for row, training in enumerate(part.metadata.trainings):
            members = tuple(member for member in evidence.names if member in training.members)
            if not members or members != training.members:
                yield f"{name}: training {row + 1} is not of a coalition of the scored members."
            elif training in seen:
                yield f"{name}: training {row + 1} is in the evidence twice."
            elif not folder.model_path(row).is_file():
                yield f"{name}: training {row + 1} has no model."
            seen.add(training)
        # A training that is taken out of the list must not go unnoticed.
        listed = set(map(folder.model_path, range(len(part.metadata.trainings))))
        for path in sorted(set(folder.model_path(0).parent.glob("*.safetensors")) - listed):
            yield f"{path.relative_to(run).as_posix()}: it belongs to none of the part's trainings."
        if not isinstance(evidence.metric, UserFunction):  # `verify --study` checks those
            yield from check_scores(run, folder, part, evidence, evidence.metric, _TOLERANCE)


def check_scores(
    run: Path, folder: PartFolder, part: Part, evidence: Evidence, metric: Metric, tolerance: float
) -> Iterator[str]:
    """Say so if a part's scores are not what the metric makes of its predictions."""
    true = validation_scores(folder.predictions, len(part.metadata.trainings), evidence, metric)
    if true.shape != part.scores.shape or not np.allclose(part.scores, true, tolerance, _TOLERANCE):
        name = folder.scores_path.relative_to(run).as_posix()
        yield f"{name}: its scores are not what the models' predictions give."


def _changes_are_allowed(part: Part, evidence: Evidence) -> bool:
    changes = part.metadata.changes
    first = evidence.metadata.rules
    true = changes_between(first, first | used_values(changes))
    return all(change in true and may_change_later(change.key) for change in changes)
