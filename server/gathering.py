"""Turning the models and answers of round one into evidence, on the validation set."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from safetensors.numpy import load_file

from fedtally.common.arrays import Arrays, Floats
from fedtally.common.compute import name_of
from fedtally.common.errors import RunError
from fedtally.common.features import class_means, reading_of
from fedtally.common.metric import score_of
from fedtally.common.progress import track
from fedtally.common.prototypes import Prototypes
from fedtally.common.receipts import hash_of_arrays
from fedtally.server.amalgamation.lessons import Teacher
from fedtally.server.coordinator import Coordinator
from fedtally.server.evidence import Evidence, Minutes, Probe
from fedtally.server.forecast.guessing import guess_labels
from fedtally.server.stages import Stage


@dataclass(frozen=True)
class Examined(Teacher):
    travel: float
    sha256: str


def examine(coordinator: Coordinator, name: str, weights: Arrays) -> Examined | None:
    """None if its outputs overflow."""
    if not (reading := reading_of(coordinator.task, weights, coordinator.validation)):
        return None
    moves = (
        weights[key].astype(np.float64) - start
        for key, start in coordinator.initial.items()
        if start.dtype.kind == "f"
    )
    travel = math.sqrt(sum(np.square(move).sum() for move in moves))
    path = coordinator.folder.teacher_path(name)
    return Examined(path, reading.probabilities, travel, hash_of_arrays(weights))


def average_teachers(teachers: Sequence[Examined]) -> Arrays:
    """The probe. No teacher pulls it further than the median one, so none can bend it its way."""
    usual = statistics.median_low(teacher.travel for teacher in teachers)
    pulls = {t.path: usual / t.travel if t.travel > usual else 1 for t in teachers}
    sums: Arrays = {}
    for path, pull in track(pulls.items(), Stage.PROBE):  # one teacher in memory at a time
        weights = load_file(path)
        sums = {key: sums.get(key, 0) + pull * a.astype(np.float64) for key, a in weights.items()}
    total = sum(pulls.values())
    return {
        key: np.asarray(sums[key] / total, array.dtype) if array.dtype.kind == "f" else array
        for key, array in weights.items()
    }


def gather_evidence(
    coordinator: Coordinator,
    teachers: Mapping[str, Examined],
    student: Arrays,
    probe: Arrays,
    answers: dict[str, Arrays],
) -> Evidence:
    """`answers` hold each member's prototypes under the student, and then under the probe."""
    task, validation, roster = (
        coordinator.task,
        coordinator.validation,
        coordinator.federation.roster,
    )
    by_student, by_probe = (reading_of(task, weights, validation) for weights in (student, probe))
    if not (by_student and by_probe):
        raise RunError("The feature extractor diverged. Lower the learning rate.")
    prototypes, probed = Prototypes.collect(answers), Prototypes.collect(answers, extractor=1)
    scored = {name: teachers[name] for name in prototypes.names if teachers}
    predictions = np.stack([teacher.predictions for teacher in scored.values()]) if scored else None
    labels = validation.labels
    if not validation.labelled:
        examples = np.array([roster.profiles[name].examples for name in prototypes.names])
        labels = guess_labels(by_probe.features, probed, examples, predictions)
        validation = replace(validation, labels=labels)

    def accuracy(probabilities: Floats) -> float:
        hits = probabilities.argmax(1) == labels
        return score_of(hits, labels, coordinator.settings.valuation.metric)

    minutes = Minutes(
        profiles={name: roster.profiles[name] for name in prototypes.names},
        failures=dict(sorted(roster.failures.items())),
        agreed=coordinator.study.agreed,
        rules=coordinator.study.rules,
        teacher_hashes={name: teacher.sha256 for name, teacher in scored.items()},
        teacher_accuracy={name: accuracy(teacher.predictions) for name, teacher in scored.items()},
        teacher_travel={name: teacher.travel for name, teacher in scored.items()},
        extractor_accuracy=accuracy(by_student.probabilities),
        validation_counts=tuple(validation.class_counts().tolist()),
        labelled=coordinator.validation.labelled,
        device=name_of(task.device),
    )
    return Evidence(
        minutes,
        prototypes,
        class_means(task, student, validation),
        Probe(probed, by_probe.features, labels),
        predictions,
    )
