"""`verify --study`: running the evidence's models on the study's validation set."""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Final

import numpy as np
from safetensors.numpy import load_file

from fedtally.common.data.examples import Examples
from fedtally.common.errors import InputError
from fedtally.common.model.inference import run_inference
from fedtally.common.model.task import Task, load_task
from fedtally.common.protocol.receipts import hash_of_arrays
from fedtally.common.study.rules import TASK, VALIDATION, changes_between
from fedtally.common.study.study import Study
from fedtally.common.util.arrays import Arrays, Floats, layout_of
from fedtally.common.util.progress import track
from fedtally.server.evidence.collecting import average_files, update_norm
from fedtally.server.evidence.judgements import Subject
from fedtally.server.evidence.part_store import part_folders
from fedtally.server.evidence.schema import ClassEvidence, Evidence
from fedtally.server.evidence.starts import start_models, start_predictions
from fedtally.server.evidence.store import ARRAYS_FILE, METADATA_FILE, OWN_SCORES_FILE
from fedtally.server.features import as_members_sum, validation_means
from fedtally.server.run.folder import RunFolder
from fedtally.server.valuation.forecast.scorer import EnsembleScorer
from fedtally.server.valuation.forecast.versions import forecast_constants
from fedtally.server.verify.judgements import check_remade_models
from fedtally.server.verify.parts import check_scores

# A network's float32 outputs differ by this fraction of their size between a CPU and a GPU.
_TOLERANCE: Final = 5e-3
# The study's own metric gets the very same arrays again, and may work in float32.
_OWN_METRIC_TOLERANCE: Final = 1e-5


def verify_models(folder: RunFolder, study: Study) -> Iterator[str]:
    """Describe each stored output that the models don't give. This runs the study's task.py."""
    evidence = folder.evidence.load()
    metadata = evidence.metadata
    if metadata.has_validation and not study.validation_digest:
        raise InputError(f"{study.folder}: --study needs the validation set, which is not there.")
    # --set may have named another validation set, and that is the one to run them on.
    expected = metadata.agreed | {key: metadata.rules[key] for key in (TASK, VALIDATION)}
    if changes := changes_between(expected, study.agreed):
        keys = ", ".join(change.key for change in changes)
        yield f"{METADATA_FILE}: the run was not of {study.folder}. They differ in {keys}."
        return
    data = metadata.settings.data.model_copy(update={"validation": study.settings.data.validation})
    study = study.model_copy(
        update={"settings": metadata.settings.model_copy(update={"data": data})}
    )
    task = load_task(study)
    validation = study.validation_set() if metadata.has_validation else None
    if evidence.judgements is not None:
        yield from check_remade_models(evidence, _remade_hashes(folder, evidence, task, validation))
    if validation is None:
        yield from _check_teachers(folder, evidence, task)
        return

    if not validation.labelled:
        validation = replace(validation, labels=evidence.targets)
    targets = task.task_type.kept_targets(validation.labels)
    if not np.array_equal(targets, evidence.targets, equal_nan=True):
        yield f"{ARRAYS_FILE}: its labels are not the validation set's."
    if isinstance(evidence, ClassEvidence) and not _has_its_features(
        folder, evidence, task, validation
    ):
        yield f"{ARRAYS_FILE}: its features are not those of the validation set."
    predictions = () if evidence.predictions is None else evidence.predictions
    teachers = list(zip(metadata.teacher_hashes, predictions, strict=True))
    for name, stated in track(teachers, "Running the teachers on the validation set"):
        outputs = run_inference(task, load_file(folder.evidence.teacher_path(name)), validation)
        if not (outputs and _is_near(outputs.predictions, stated)):
            yield f"{ARRAYS_FILE}: the predictions for {name} are not its teacher's."
    if evidence.start_predictions is not None:
        seed = study.settings.seed
        starts = start_predictions(task, task.initial_weights(seed, validation), validation, seed)
        if not _is_near(starts, evidence.start_predictions):
            yield f"{ARRAYS_FILE}: its baseline's predictions are not the starting model's."
    if metadata.average_score is not None:
        outputs = run_inference(task, _joint_model(folder, evidence), validation)
        score = study.metric.score(outputs.predictions, evidence.targets) if outputs else math.nan
        if not math.isclose(score, metadata.average_score, rel_tol=_TOLERANCE, abs_tol=_TOLERANCE):
            yield f"{METADATA_FILE}: average_score is not that of the teachers' average."
    if evidence.judged_on == "validation":
        yield from _check_own_scores(replace(evidence, own_metric=study.metric))
        yield from _check_retrained(folder.path, evidence, study, validation)


def _has_its_features(
    folder: RunFolder, evidence: ClassEvidence, task: Task, validation: Examples
) -> bool:
    """Tell whether the stored extractors give the evidence's features and validation means."""
    settings = evidence.metadata.settings
    by_probe = by_first = run_inference(task, folder.evidence.extractor("probe"), validation)
    if settings.valuation.space:
        by_first = run_inference(task, folder.evidence.extractor("student"), validation)
    if by_probe is None or by_first is None:
        return False
    features = as_members_sum(by_probe.features, settings)
    means = validation_means(by_first.features, validation, settings)
    return _is_near(features, evidence.probe.features) and _is_near(
        means, evidence.validation_means
    )


def _remade_hashes(
    folder: RunFolder, evidence: Evidence, task: Task, validation: Examples | None
) -> dict[Subject, str]:
    """Make the starting models, and the one that stood for everyone's, and return their hashes."""
    seed = evidence.metadata.settings.seed
    starts = start_models(task, task.initial_weights(seed, validation), validation, seed)
    models = {Subject(kind="start", repeat=draw): model for draw, model in enumerate(starts)}
    if evidence.all_judgements.of_kind("joint"):
        joint = Subject(kind="joint", members=tuple(evidence.names))
        models[joint] = _joint_model(folder, evidence)
    return {subject: hash_of_arrays(model) for subject, model in models.items()}


def _joint_model(folder: RunFolder, evidence: Evidence) -> Arrays:
    store = folder.evidence
    if not evidence.metadata.teacher_hashes:
        return store.extractor("student")
    profiles = evidence.metadata.profiles
    return average_files({store.teacher_path(name): profiles[name].examples for name in profiles})


def _check_teachers(folder: RunFolder, evidence: Evidence, task: Task) -> Iterator[str]:
    """Check what needs no data: that each teacher is the study's model, and how far it moved."""
    initial = task.initial_weights(evidence.metadata.settings.seed, None)
    for name, stated in evidence.metadata.teacher_travel.items():
        teacher = load_file(folder.evidence.teacher_path(name))
        if layout_of(teacher) != task.layout:
            yield f"{METADATA_FILE}: the teacher of {name} is not the study's model."
        elif not math.isclose(update_norm(teacher, initial), stated, rel_tol=_TOLERANCE):
            yield f"{METADATA_FILE}: the teacher of {name} did not start from the study's model."


def _check_retrained(
    run: Path, evidence: Evidence, study: Study, validation: Examples
) -> Iterator[str]:
    """Run each retrained coalition's model again, and score its predictions."""
    for folder, part in zip(part_folders(run), evidence.parts, strict=True):
        rows = range(len(part.metadata.trainings))
        for row in track(rows, "Running the retrained models on the validation set"):
            outputs = run_inference(load_task(study), folder.model(row), validation)
            if not (outputs and _is_near(outputs.predictions, folder.predictions(row))):
                name = folder.predictions_path(row).relative_to(run).as_posix()
                yield f"{name}: these are not its model's predictions."
        yield from check_scores(run, folder, part, evidence, study.metric, _OWN_METRIC_TOLERANCE)


def _check_own_scores(evidence: Evidence) -> Iterator[str]:
    """Call the study's own metric again, for every score of it that the evidence records."""
    record = evidence.own_scores
    if record is None or evidence.predictions is None:
        return
    by_teacher = [evidence.metric.score(each, evidence.targets) for each in evidence.predictions]
    stated = list(evidence.metadata.teacher_score.values())
    if not np.allclose(stated, by_teacher, _OWN_METRIC_TOLERANCE, 0):
        yield f"{METADATA_FILE}: teacher_score is not what the study's metric gives."
    resamples = forecast_constants(evidence.metadata.settings).ensemble.resamples
    scorer = EnsembleScorer(replace(evidence, own_scores=None), resamples)
    for resample in (False, True):
        weights, scores = record.weights_and_scores(resample)
        if len(weights) and not np.allclose(
            scores, scorer.scores(weights, resample=resample), _OWN_METRIC_TOLERANCE, 1e-12
        ):
            yield f"{OWN_SCORES_FILE}: its scores are not what the study's metric gives."
            return


def _is_near(true: Floats, stated: Floats) -> bool:
    tolerance = _TOLERANCE * np.abs(true).max()
    return true.shape == stated.shape and np.allclose(true, stated, 0, tolerance)
