"""Turning the models and answers of round one into evidence, on the validation set."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from safetensors.numpy import load_file

from fedtally.common.errors import RunError
from fedtally.common.model.compute import device_name
from fedtally.common.model.inference import class_means, run_inference
from fedtally.common.protocol.receipts import RequestsSent, hash_of_arrays
from fedtally.common.protocol.requests import ProfileQuery, Request
from fedtally.common.tasks.metrics import score_of
from fedtally.common.util.arrays import Arrays, Floats
from fedtally.common.util.build import this_build
from fedtally.common.util.progress import track
from fedtally.server.context import Coordinator
from fedtally.server.evidence.amalgamation.batches import Teacher
from fedtally.server.evidence.guessed_labels import guess_labels
from fedtally.server.evidence.prototypes import Prototypes
from fedtally.server.evidence.schema import Evidence, EvidenceMetadata, Probe
from fedtally.server.evidence.stages import Stage
from fedtally.server.evidence.store import EvidenceStore


@dataclass(frozen=True)
class EvaluatedTeacher(Teacher):
    """A teacher with its predictions, its distance from the initial model, and its hash."""

    update_norm: float
    sha256: str


def evaluate_teacher(
    coordinator: Coordinator, name: str, weights: Arrays
) -> EvaluatedTeacher | None:
    """Run a member's teacher on the validation set. Return None if its outputs overflow."""
    outputs = run_inference(coordinator.task, weights, coordinator.validation)
    if outputs is None:
        return None
    updates = (
        weights[key].astype(np.float64) - start
        for key, start in coordinator.initial.items()
        if start.dtype.kind == "f"
    )
    update_norm = math.sqrt(sum(np.square(update).sum() for update in updates))
    path = EvidenceStore(coordinator.out).teacher_path(name)
    return EvaluatedTeacher(path, outputs.probabilities, update_norm, hash_of_arrays(weights))


def average_teachers(teachers: Sequence[EvaluatedTeacher]) -> Arrays:
    """Average the teachers' weights into the probe.

    One that moved further than the median counts for less, so that none can bend the probe its way.
    """
    median = statistics.median_low(teacher.update_norm for teacher in teachers)
    scales = {t.path: median / t.update_norm if t.update_norm > median else 1 for t in teachers}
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
    coordinator: Coordinator,
    teachers: Mapping[str, EvaluatedTeacher],
    student: Arrays,
    probe: Arrays,
    embed: Request,
    answers: dict[str, Arrays],
) -> Evidence:
    """Gather round one's answers, and the models' outputs on the validation set, into evidence.

    `answers` are to the request `embed`: each member's prototypes under the student and the probe.
    """
    task = coordinator.task
    validation = coordinator.validation
    roster = coordinator.federation.roster
    by_student = run_inference(task, student, validation)
    by_probe = run_inference(task, probe, validation)
    if not (by_student and by_probe):
        raise RunError("The feature extractor diverged. Lower the learning rate.")
    prototypes = Prototypes.collect(answers)
    probe_prototypes = Prototypes.collect(answers, extractor=1)
    scored = {name: teachers[name] for name in prototypes.names} if teachers else {}
    predictions = np.stack([teacher.predictions for teacher in scored.values()]) if scored else None
    labels = validation.labels
    if not validation.labelled:
        examples = np.array([roster.profiles[name].examples for name in prototypes.names])
        labels = guess_labels(by_probe.features, probe_prototypes, examples, predictions)
        validation = replace(validation, labels=labels)

    def accuracy(probabilities: Floats) -> float:
        hits = probabilities.argmax(1) == labels
        return score_of(hits, labels, coordinator.settings.valuation.metric)

    def requests_to(name: str) -> RequestsSent:
        requests: RequestsSent = {"counts": ProfileQuery().model_dump()}
        if name in scored:  # made again, since its teacher may be from before a resume
            teacher_request = coordinator.federation.teacher_request(name, coordinator.initial)
            requests["teacher"] = teacher_request.request.model_dump()
        return requests | {"prototypes": embed.model_dump()}

    metadata = EvidenceMetadata(
        fedtally_version=this_build().fedtally_version,
        source_hash=this_build().source_hash,
        versions=coordinator.settings.versions.in_force(),
        profiles={name: roster.profiles[name] for name in prototypes.names},
        failures=dict(sorted(roster.failures.items())),
        agreed=coordinator.study.agreed,
        rules=coordinator.study.rules,
        requests={name: requests_to(name) for name in prototypes.names},
        teacher_hashes={name: teacher.sha256 for name, teacher in scored.items()},
        teacher_accuracy={name: accuracy(teacher.predictions) for name, teacher in scored.items()},
        teacher_travel={name: teacher.update_norm for name, teacher in scored.items()},
        extractor_accuracy=accuracy(by_student.probabilities),
        validation_counts=tuple(validation.class_counts().tolist()),
        labelled=coordinator.validation.labelled,
        device=device_name(task.device),
    )
    return Evidence(
        metadata,
        prototypes,
        class_means(task, student, validation),
        Probe(probe_prototypes, by_probe.features, labels),
        predictions,
    )
