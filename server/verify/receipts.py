"""Checking what a run or a statement says that it used against a member's receipt."""

import html
import re
from collections.abc import Iterable, Iterator
from typing import Final

from fedtally.common.errors import RunError
from fedtally.common.protocol.evaluations import JUDGED
from fedtally.common.protocol.receipts import Entry, Receipt, Sent
from fedtally.server.results.usage import Usage

_USAGE_IN_A_STATEMENT: Final = re.compile(r'<p [^>]*data-usage="([^"]*)"')


def usage_in_statement(page: str) -> Usage:
    """Return the usage that a statement carries.

    Raises ValueError if the page is no statement, and RunError if it prints other hashes.
    """
    printed, attribute, _ = _USAGE_IN_A_STATEMENT.split(page)
    usage = Usage.model_validate_json(html.unescape(attribute))
    if not all(sent.sha256 in printed and sent.study_hash in printed for sent in usage.used):
        raise RunError("it prints other hashes than it holds")
    return usage


def receipt_mismatches(
    usage: Usage, receipt: Receipt, everyones: Iterable[Usage] = ()
) -> Iterator[str]:
    """Describe each way in which the member's receipt contradicts its usage, or `everyones`."""
    kinds = {entry.sent.kind for entry in receipt.entries}
    # These come last, so a member that sent neither was rightly left unscored.
    if not usage.used and kinds & {"prototypes", "evaluation"}:
        yield f"{usage.member} was not scored, though it finished this round one or an earlier"
    # The run rightly leaves out what a member judged by other data than it is scored on.
    judged = _judged(entry.sent for entry in receipt.entries if _is_of_its_data(entry, usage))
    asked = _judged(sent for other in everyones for sent in other.used)
    if usage.used and judged & asked - _judged(usage.used):
        yield (
            f"the run counts others' judgements of models that {usage.member} also judged, in this "
            "run or an earlier, and leaves out its own"
        )
    for used in usage.used:
        matching = [
            entry
            for entry in receipt.entries
            if (entry.sent.kind, entry.sent.sha256) == (used.kind, used.sha256)
        ]
        if not matching:
            yield f"{usage.member} never sent the {used.kind} that the run used"
        elif not any(_on_the_same_terms(entry.sent, used) for entry in matching):
            yield f"{usage.member} sent its {used.kind} under other rules than the run states"
        elif not any(_is_of_its_data(entry, usage) for entry in matching):
            yield f"{usage.member} sent its {used.kind} from other data than the run states"


def _is_of_its_data(entry: Entry, usage: Usage) -> bool:
    """Tell whether an answer may be from the data that the run states. 0.1.0 noted none."""
    return None in (entry.fingerprint, usage.fingerprint) or entry.fingerprint == usage.fingerprint


def _judged(answers: Iterable[Sent]) -> set[str]:
    """Return the hash of the models that each evaluation among these answers was about."""
    return {str(sent.request.get(JUDGED)) for sent in answers if sent.kind == "evaluation"}


def _on_the_same_terms(sent: Sent, used: Sent) -> bool:
    # A resumed run may keep a teacher from before it changed its plan for later rounds.
    # So it may change that plan before it has the retrained coalitions judged.
    return sent.request == used.request if used.kind in ("teacher", "evaluation") else sent == used
