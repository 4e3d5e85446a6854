"""Checking that round one's judgements agree with the rest of the evidence."""

from collections.abc import Iterator

from fedtally.common.protocol.evaluations import evaluation_layout
from fedtally.common.study.rules import VALIDATION
from fedtally.common.study.study import judged_on
from fedtally.common.util.arrays import layout_of
from fedtally.server.evidence.judgements import Answer
from fedtally.server.evidence.schema import Evidence
from fedtally.server.evidence.store import JUDGEMENTS_FILE, METADATA_FILE


def check_judgements(evidence: Evidence) -> Iterator[str]:
    """Describe each answer that no member of this run could have given."""
    if evidence.judgements is None:
        return
    metadata = evidence.metadata
    has_validation = bool(metadata.rules[VALIDATION])
    true = (judged_on(metadata.settings, has_validation), has_validation)
    if (metadata.judged_on, metadata.has_validation) != true:
        yield f"{METADATA_FILE}: judged_on is not what the rules give."
    for name, answers in evidence.judgements.answers.items():
        if name not in evidence.names:
            yield f"{JUDGEMENTS_FILE}: {name} judges, and is not a scored member."
        elif fault := next(filter(None, (_fault_in(a, name, evidence) for a in answers)), None):
            yield f"{JUDGEMENTS_FILE}: an answer of {name} {fault}."


def _fault_in(answer: Answer, name: str, evidence: Evidence) -> str | None:
    settings = evidence.metadata.settings
    metric = settings.metric
    is_foreign = any(subject.is_foreign_to(name) for subject in answer.subjects)
    if layout_of(answer.arrays) != evaluation_layout(metric, len(answer.subjects)):
        return "is not laid out as the study's metric has it"
    if not metric.is_plausible(answer.arrays):
        return "holds impossible statistics"
    if answer.request.get("metric") != settings.valuation.metric:
        return "is by another metric than the study's"
    if any(not {*subject.members} <= {*evidence.names} for subject in answer.subjects):
        return "is about a member that was not scored"
    if is_foreign and not settings.privacy.models_travel:
        return "is about a model that the rules don't let it see"
    return None
