"""Turning the models and answers of round one into evidence."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from fedtally.common.errors import RunError
from fedtally.common.model.device import device_name
from fedtally.common.model.inference import run_inference
from fedtally.common.protocol.receipts import RequestsSent, hash_of_arrays
from fedtally.common.protocol.requests import ProfileQuery, Request
from fedtally.common.tasks.metrics.metric import Metric
from fedtally.common.tasks.metrics.registry import accuracy_beside
from fedtally.common.tasks.targets import Targets
from fedtally.common.util.arrays import Arrays, Floats
from fedtally.common.util.build import this_build
from fedtally.common.util.progress import track
from fedtally.server.context import Coordinator
from fedtally.server.evidence.amalgamation.batches import Teacher
from fedtally.server.evidence.column_signals import column_signals
from fedtally.server.evidence.earlier_run import EarlierRun
from fedtally.server.evidence.guessed_labels import guess_labels
from fedtally.server.evidence.judgements import Judgements, Subject
from fedtally.server.evidence.model_size import size_of_model
from fedtally.server.evidence.panel import merged_teacher_scores
from fedtally.server.evidence.prototypes import Prototypes
from fedtally.server.evidence.schema import ClassEvidence, Evidence, EvidenceMetadata, Probe
from fedtally.server.evidence.stages import Stage
from fedtally.server.evidence.starts import start_predictions
from fedtally.server.evidence.store import EvidenceStore
from fedtally.server.features import as_members_sum, extractor_outputs, validation_means


@dataclass(frozen=True)
class EvaluatedTeacher(Teacher):
    """A teacher with its predictions, its distance from the initial model, and its hash."""

    update_norm: float
    sha256: str


def evaluate_teacher(
    coordinator: Coordinator, name: str, weights: Arrays
) -> EvaluatedTeacher | None:
    """Run a member's teacher on any validation set. Return None if its outputs overflow."""
    predictions: Floats = np.empty(0)
    if coordinator.validation is not None:
        outputs = run_inference(coordinator.task, weights, coordinator.validation)
        if outputs is None:
            return None
        predictions = outputs.predictions
    path = EvidenceStore(coordinator.out).teacher_path(name)
    norm = update_norm(weights, coordinator.initial)
    return EvaluatedTeacher(path, predictions, norm, hash_of_arrays(weights))


def update_norm(weights: Arrays, initial: Arrays) -> float:
    """Return the distance of a model's weights from the initial model's."""
    updates = (
        weights[key].astype(np.float64) - start
        for key, start in initial.items()
        if start.dtype.kind == "f"
    )
    return math.sqrt(sum(np.square(update).sum() for update in updates))


def average_teachers(teachers: Sequence[EvaluatedTeacher]) -> Arrays:
    """Average the teachers' weights into the probe.

    One that moved further than the median counts for less, so that none can bend the probe its way.
    """
    median = statistics.median_low(teacher.update_norm for teacher in teachers)
    scales = {t.path: median / t.update_norm if t.update_norm > median else 1 for t in teachers}
    return average_files(scales)


def average_files(scales: Mapping[Path, float]) -> Arrays:
    """Return the weighted average of the models in these files."""
    sums: Arrays = {}
    for path, scale in track(scales.items(), Stage.PROBE):  # one teacher in memory at a time
        weights = load_file(path)
        sums = {key: sums.get(key, 0) + scale * a.astype(np.float64) for key, a in weights.items()}
    total = sum(scales.values())
    last = weights  # which gives the types, and the integer buffers
    return {
        key: np.asarray(sums[key] / total, array.dtype) if array.dtype.kind == "f" else array
        for key, array in last.items()
    }


def build_evidence(
    coordinator: Coordinator, teachers: Mapping[str, EvaluatedTeacher], names: Sequence[str]
) -> Evidence:
    """Gather these members' profiles, and their teachers' predictions, into evidence."""
    targets = coordinator.task.task_type.kept_targets(coordinator.validation_set.labels)
    return _evidence_on(targets, coordinator, teachers, sorted(names))


def build_bare_evidence(
    coordinator: Coordinator, teachers: Mapping[str, EvaluatedTeacher], names: Sequence[str]
) -> Evidence:
    """Gather what needs no validation set: profiles, requests and the teachers' hashes."""
    roster = coordinator.federation.roster
    names = sorted(names)
    scored = {name: teachers[name] for name in names} if teachers else {}

    def requests_to(name: str) -> RequestsSent:
        requests: RequestsSent = {"counts": ProfileQuery().model_dump()}
        if name in scored:  # made again, since its teacher may be from before a resume
            teacher_request = coordinator.federation.teacher_request(name, coordinator.initial)
            requests["teacher"] = teacher_request.request.model_dump()
        return requests

    earlier = EarlierRun.of(coordinator)
    metadata = EvidenceMetadata(
        fedtally_version=this_build().fedtally_version,
        source_hash=this_build().source_hash,
        versions=coordinator.settings.versions.in_force(),
        profiles={name: roster.profiles[name] for name in names},
        fingerprints={n: roster.fingerprints[n] for n in names if n in roster.fingerprints},
        limits={name: roster.limits[name] for name in names if name in roster.limits},
        failures=dict(sorted(roster.failures.items())),
        agreed=coordinator.study.agreed,
        rules=coordinator.study.rules,
        requests={name: requests_to(name) for name in names},
        start_hash=hash_of_arrays(coordinator.initial),
        teacher_hashes={name: teacher.sha256 for name, teacher in scored.items()},
        teacher_accuracy={},
        teacher_score={},
        teacher_travel={name: teacher.update_norm for name, teacher in scored.items()},
        extractor_accuracy=None,
        validation_counts=(),
        labelled=True,
        judged_on=coordinator.judged_on,
        is_noise_seeded=coordinator.federation.is_simulated
        and coordinator.settings.privacy.epsilon is not None,
        device=device_name(coordinator.task.device),
        model_size=size_of_model(coordinator.task),
        overlaps=tuple(
            overlap
            for overlap in coordinator.overlaps
            if overlap.member in names and overlap.other_member in (None, *names)
        ),
        reuse=earlier.record(scored) if earlier else None,
    )
    return Evidence(metadata=metadata, targets=np.empty(0), predictions=None)


def with_average_score(evidence: Evidence, coordinator: Coordinator, average: Arrays) -> Evidence:
    """Add the validation score of the teachers' average, unless its outputs overflow."""
    outputs = run_inference(coordinator.task, average, coordinator.validation_set)
    if outputs is None:
        return evidence
    score = coordinator.study.metric.score(outputs.predictions, evidence.targets)
    return replace(evidence, metadata=evidence.metadata.model_copy(update={"average_score": score}))


def with_judgements(evidence: Evidence, judgements: Judgements) -> Evidence:
    """Add members' judgements. Where holdouts judge the study, they score the teachers too."""
    evidence = replace(evidence, judgements=judgements)
    if evidence.judged_on == "validation":
        return evidence
    metric = evidence.metadata.settings.metric
    scores = merged_teacher_scores(judgements, evidence.names, metric)
    # The margins come from the resamples of holdouts that can judge by themselves.
    start = [Subject(kind="start")]
    own = [judgements.own_scores(metric, name, start)[0, 0] for name in evidence.names]
    if not np.isfinite(list(scores.values())).all() or np.isnan(own).all():
        reasons = "".join(f"\n  {name} {why}." for name, why in sorted(judgements.missed.items()))
        raise RunError(
            "The members' holdouts can't judge the teachers. Too few members judged them all, or "
            "their holdouts have too few examples to disclose, or one class each. Raise "
            f"data.holdout, lower privacy.min-class-size, or give a validation set.{reasons}"
        )
    by_holdouts = {
        "teacher_score": scores,
        "teacher_accuracy": scores if metric.is_accuracy else {},
    }
    return replace(evidence, metadata=evidence.metadata.model_copy(update=by_holdouts))


def build_class_evidence(
    coordinator: Coordinator,
    teachers: Mapping[str, EvaluatedTeacher],
    extractors: Mapping[str, Arrays],
    embed: Request,
    answers: dict[str, Arrays],
) -> ClassEvidence:
    """Gather round one's answers, and the models' outputs on the validation set, into evidence.

    `answers` are to the request `embed`: each member's prototypes under the `extractors`, which
    are any student and then the probe.
    """
    task = coordinator.task
    validation = coordinator.validation_set
    outputs = {name: extractor_outputs(task, each, validation) for name, each in extractors.items()}
    features = as_members_sum(outputs["probe"].features, coordinator.settings)
    prototypes = Prototypes.collect(answers)
    probe_prototypes = Prototypes.collect(answers, extractor=-1)
    names = prototypes.names
    if not validation.labelled:
        profiles = coordinator.federation.roster.profiles
        examples = np.array([profiles[name].examples for name in names])
        predictions = _predictions_of(teachers, names)
        guesses = guess_labels(features, probe_prototypes, examples, predictions)
        validation = replace(validation, labels=guesses)
    labels = validation.labels

    evidence = _evidence_on(labels, coordinator, teachers, names)
    accuracy = accuracy_beside(coordinator.settings.metric)
    student_accuracy = None
    if accuracy and "student" in outputs:
        student_accuracy = accuracy.score(outputs["student"].predictions, labels)
    with_prototypes = {
        "extractor_accuracy": student_accuracy,
        "requests": {
            name: requests | {"prototypes": embed.model_dump(mode="json")}
            for name, requests in evidence.metadata.requests.items()
        },
    }
    evidence = replace(evidence, metadata=evidence.metadata.model_copy(update=with_prototypes))
    first = outputs.get("student", outputs["probe"])
    return ClassEvidence(
        **vars(evidence),
        prototypes=prototypes,
        validation_means=validation_means(first.features, validation, coordinator.settings),
        probe=Probe(probe_prototypes, features, labels, evidence.metadata.prototype_noise),
    )


def _evidence_on(
    targets: Targets,
    coordinator: Coordinator,
    teachers: Mapping[str, EvaluatedTeacher],
    names: Sequence[str],
) -> Evidence:
    """Return what the evidence of every task has, with the validation set's `targets`."""
    validation = coordinator.validation_set
    scored = {name: teachers[name] for name in names} if teachers else {}

    def scores_by(metric: Metric | None) -> dict[str, float]:
        if metric is None:
            return {}
        return {name: metric.score(each.predictions, targets) for name, each in scored.items()}

    on_validation = {
        "teacher_accuracy": scores_by(accuracy_beside(coordinator.study.metric)),
        "teacher_score": scores_by(coordinator.study.metric),
        "validation_counts": tuple(coordinator.task.task_type.class_counts(targets).tolist()),
        "labelled": validation.labelled,
        "column_signals": column_signals(validation, targets),
    }
    bare = build_bare_evidence(coordinator, teachers, names)
    starts = None
    if coordinator.settings.valuation.baseline == "no-data":
        starts = start_predictions(
            coordinator.task, coordinator.initial, validation, coordinator.settings.seed
        )
    return Evidence(
        metadata=bare.metadata.model_copy(update=on_validation),
        targets=targets,
        predictions=_predictions_of(teachers, names),
        start_predictions=starts,
    )


def _predictions_of(
    teachers: Mapping[str, EvaluatedTeacher], names: Sequence[str]
) -> Floats | None:
    return np.stack([teachers[name].predictions for name in names]) if teachers else None
