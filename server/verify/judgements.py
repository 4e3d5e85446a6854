"""Checking that members' judgements agree with the rest of the evidence."""

from collections.abc import Iterator, Mapping

import numpy as np

from fedtally.common.protocol.evaluations import JUDGED, evaluation_layout, hash_of_judged
from fedtally.common.protocol.receipts import hash_of_arrays
from fedtally.common.study.judge import judged_on
from fedtally.common.study.rules import VALIDATION
from fedtally.common.util.arrays import layout_of
from fedtally.server.evidence.ensemble_design import mixes_of
from fedtally.server.evidence.judgements import Answer, Subject
from fedtally.server.evidence.part_store import part_folders
from fedtally.server.evidence.parts import coalitions_of
from fedtally.server.evidence.schema import Evidence
from fedtally.server.evidence.store import JUDGEMENTS_FILE, METADATA_FILE, EvidenceStore


def check_judgements(store: EvidenceStore, evidence: Evidence) -> Iterator[str]:
    """Describe each answer that no member of this run could have given about its subjects."""
    if evidence.judgements is None:
        return
    metadata = evidence.metadata
    has_validation = bool(metadata.rules[VALIDATION])
    true = (judged_on(metadata.settings, has_validation), has_validation)
    if (metadata.judged_on, metadata.has_validation) != true:
        yield f"{METADATA_FILE}: judged_on is not what the rules give."
    hashes = _model_hashes(store, evidence)
    sources = {JUDGEMENTS_FILE: evidence.judgements} | {
        f"evidence/part-{number}": part.judgements
        for number, part in enumerate(evidence.parts, start=1)
        if part.judgements
    }
    for source, judgements in sources.items():
        for name, answers in judgements.answers.items():
            faults = (_fault_in(answer, name, evidence, hashes) for answer in answers)
            if name not in evidence.names:
                yield f"{source}: {name} judges, and is not a scored member."
            elif fault := next(filter(None, faults), None):
                yield f"{source}: an answer of {name} {fault}."


def check_remade_models(evidence: Evidence, hashes: Mapping[Subject, str]) -> Iterator[str]:
    """Check the answers on the models that aren't kept, given their hashes when made again."""
    for kind, model in (("start", "the study's starting model"), ("joint", "everyone's model")):
        for name, answers in evidence.all_judgements.answers.items():
            of_kind = [answer for answer in answers if answer.subjects[0].kind == kind]
            if not all(_is_about_its_subjects(answer, evidence, hashes) for answer in of_kind):
                yield f"{JUDGEMENTS_FILE}: {name} did not judge {model}."


def _model_hashes(store: EvidenceStore, evidence: Evidence) -> dict[Subject, str]:
    """Return the hash of each model that the evidence keeps: teachers and retrained coalitions."""
    hashes = {Subject.teacher(name): sha for name, sha in evidence.metadata.teacher_hashes.items()}
    for folder, part in zip(part_folders(store.path), evidence.parts, strict=True):
        for row, training in enumerate(part.metadata.trainings):
            hashes[training.subject] = hash_of_arrays(folder.model(row))
    return hashes


def _fault_in(
    answer: Answer, name: str, evidence: Evidence, hashes: Mapping[Subject, str]
) -> str | None:
    settings = evidence.metadata.settings
    metric = settings.metric
    names = set(evidence.names)
    kinds = {subject.kind for subject in answer.subjects}
    if layout_of(answer.arrays) != evaluation_layout(metric, len(answer.subjects)):
        return "is not laid out as the study's metric has it"
    if not metric.is_plausible(answer.arrays):
        return "holds impossible statistics"
    if answer.request.get("metric") != settings.valuation.metric:
        return "is by another metric than the study's"
    if any(not names.issuperset(subject.members) for subject in answer.subjects):
        return "is about a member that was not scored"
    if not settings.privacy.models_travel and any(s.is_foreign_to(name) for s in answer.subjects):
        return "is about a model that the rules don't let it see"
    if len(kinds) != 1 and kinds != {"teacher", "ensemble"}:
        return "is about models that are never sent together"
    is_kept = not kinds.isdisjoint(("teacher", "ensemble", "trained"))
    if is_kept and not _is_about_its_subjects(answer, evidence, hashes):
        return "is about other models than it is said to be"
    return None


def _is_about_its_subjects(
    answer: Answer, evidence: Evidence, hashes: Mapping[Subject, str]
) -> bool:
    """Tell whether the hash of what was judged, which the receipt has too, fits the subjects."""
    models = [subject for subject in answer.subjects if subject.kind != "ensemble"]
    if not all(subject in hashes for subject in models):
        return False
    mixes = None
    if len(models) < len(answer.subjects):
        block = [name for subject in models for name in subject.members]
        examples = np.array([evidence.metadata.profiles[name].examples for name in block])
        if not all({*subject.members} <= {*block} for subject in answer.subjects):
            return False
        mixes = mixes_of(coalitions_of(answer.subjects, block), examples)
    judged = hash_of_judged([hashes[subject] for subject in models], mixes)
    return answer.request.get(JUDGED) == judged
