"""The coordinator's side of a study that members hold to: what they would refuse, and did."""

from collections.abc import Iterator
from typing import Final, get_args

from flwr.app import Error
from pydantic import ValidationError

from fedtally.common.limits import MAX_MEMBER_EXAMPLES
from fedtally.common.protocol.agreement import (
    WORK_WORDS,
    Agreement,
    Work,
    first_extractors,
    fixes_recipe,
)
from fedtally.common.protocol.failures import Failure, Fault
from fedtally.common.protocol.requests import Embed, Evaluate, Personalise, Request, Train
from fedtally.common.study.rules import Change
from fedtally.common.study.study import Study

_FIELD_WORDS: Final = {
    **{field: field.replace("_", " ") for field in (*Train.model_fields, "metric", "extractors")},
    "round": "number of rounds",
    "restart_every": "local epochs",
    "cosine_rounds": "schedule",
    "proximal": "proximal term",
}
_FIX: Final = "That takes `fedtally propose`, or --allow-changes in its kit"


def failure_of_departure(error: Error) -> Failure | None:
    """Put a refusal to depart from the study in our own words. Of its text only a name is kept."""
    if error.code == Fault.OTHER_RECIPE:
        what = f"a change to the study's {_FIELD_WORDS.get(error.reason or '', 'recipe')}"
    elif error.code == Fault.TOO_MANY_REQUESTS:
        work = next((words for work, words in WORK_WORDS.items() if work == error.reason), "work")
        what = f"more {work} than the study and its privacy.max-runs cover"
    else:
        return None
    return Failure(status="rejected", reason=f"refused {what}. {_FIX}")


def changes_needing_consent(study: Study, members: int, has_evidence: bool) -> Iterator[Change]:
    """Yield each of a run's changes that a member would refuse, unless its kit allows changes."""
    agreed = Agreement.of(study.agreed)
    if not fixes_recipe(agreed.settings):
        return
    for change in study.changes:
        rules = {key: value for key, value in study.agreed.items() if key != change.key}
        if change.key in study.rules:
            rules[change.key] = change.used
        try:
            changed = Agreement.of(rules, members)
        except ValidationError:  # it can only be made together with another
            changed = Agreement.of(study.rules, members)
        if not _covers(agreed, changed, has_evidence):
            yield change


def _covers(agreed: Agreement, changed: Agreement, has_evidence: bool) -> bool:
    """Tell whether a member that has done nothing yet would answer a run of the changed study."""
    amounts = ((work, round_number) for work in get_args(Work) for round_number in (0, 1))
    return all(changed.in_a_run(*each) <= agreed.most(*each) for each in amounts) and not any(
        agreed.departure_of(request, examples)
        for examples in (1, MAX_MEMBER_EXAMPLES)
        for request in _requests_of(changed, examples, has_evidence)
    )


def _requests_of(changed: Agreement, examples: int, has_evidence: bool) -> Iterator[Request]:
    settings = changed.settings
    yield Train.in_round(settings.training.rounds, settings)
    if changed.in_a_run("teacher") and not has_evidence:
        yield Train.for_teacher(examples, settings)
    if changed.in_a_run("prototypes") and not has_evidence:
        yield Embed(extractors=first_extractors(settings))
    if changed.in_a_run("judging"):
        yield Evaluate(models=1, metric=settings.valuation.metric, foreign=False, receipted=False)
    if changed.in_a_run("personal"):
        yield Personalise.of(settings)
