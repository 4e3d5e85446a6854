"""Checking that the evidence agrees with itself."""

from collections.abc import Iterator

import numpy as np

from fedtally.common.protocol.receipts import hash_of_arrays
from fedtally.common.tasks.metrics.registry import accuracy_beside
from fedtally.common.tasks.metrics.user_function import UserFunction
from fedtally.server.evidence.guessed_labels import guess_labels
from fedtally.server.evidence.panel import merged_teacher_scores
from fedtally.server.evidence.schema import Evidence, with_classes
from fedtally.server.evidence.store import ARRAYS_FILE, METADATA_FILE, EvidenceStore
from fedtally.server.valuation.registry import method_of
from fedtally.server.verify.judgements import check_judgements


def check_evidence(store: EvidenceStore, evidence: Evidence) -> Iterator[str]:
    """Describe each way in which one part of the evidence contradicts another."""
    metadata = evidence.metadata
    targets = evidence.targets
    predictions = evidence.predictions
    settings = metadata.settings
    # Receipts and --study vouch for the predictions only through this list, row for row.
    teachers = list(metadata.profiles) if method_of(settings).has_teachers else []
    if list(metadata.teacher_hashes) != teachers or list(metadata.teacher_score) != teachers:
        yield f"{METADATA_FILE}: its teachers are not those of the scored members."
        return
    for name, sha256 in metadata.teacher_hashes.items():
        kept = store.kept_teacher(name)
        profile = metadata.profiles[name]
        if kept is None or (kept.notes.profile, hash_of_arrays(kept.weights)) != (profile, sha256):
            yield f"{METADATA_FILE}: {name} is not scored on the teacher that is kept for it."
        elif kept.notes.sha256 and kept.notes.fingerprint != metadata.fingerprints.get(name):
            yield f"{METADATA_FILE}: the teacher of {name} is from other data than its profile."

    if faults := list(check_judgements(store, evidence)):
        yield from faults
        return

    for key, stated_scores, metric in (
        ("teacher_accuracy", metadata.teacher_accuracy, accuracy_beside(settings.metric)),
        ("teacher_score", metadata.teacher_score, settings.metric),
    ):
        true_scores = {}
        if evidence.judged_on == "holdouts" and evidence.judgements:
            if metric == settings.metric:  # members send statistics of no other
                true_scores = merged_teacher_scores(evidence.judgements, teachers, settings.metric)
        elif isinstance(metric, UserFunction):  # `verify --study` checks these
            continue
        elif metric and predictions is not None:
            by_teacher = zip(teachers, predictions, strict=True)
            true_scores = {name: metric.score(each, targets) for name, each in by_teacher}
        is_same = list(stated_scores) == list(true_scores) and np.allclose(
            list(stated_scores.values()), list(true_scores.values()), 1e-9, 1e-9
        )
        if not is_same:
            yield f"{METADATA_FILE}: {key} is not what the rest of the evidence gives."
    has_starts = metadata.has_validation and settings.valuation.baseline == "no-data"
    counts = settings.data.task_type.class_counts(targets) if metadata.has_validation else targets
    for key, stated, true in (
        ("validation_counts", list(metadata.validation_counts), counts.tolist()),
        ("labelled", metadata.labelled, settings.data.validation_labels),
        ("the baseline", evidence.start_predictions is not None, has_starts),
        ("versions", metadata.versions, settings.versions.in_force()),
    ):
        if stated != true:
            yield f"{METADATA_FILE}: {key} is not what the rest of the evidence gives."
    if not metadata.labelled:
        probe = with_classes(evidence).probe
        guesses = guess_labels(probe.features, probe.prototypes, evidence.examples, predictions)
        if not np.array_equal(guesses, probe.labels):
            yield f"{ARRAYS_FILE}: its labels are not what the members' models guess."
