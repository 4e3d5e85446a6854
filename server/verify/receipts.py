"""Checking what a run or a statement says that it used against a member's receipt."""

import html
import re
from collections.abc import Iterator
from typing import Final

from fedtally.common.errors import RunError
from fedtally.common.protocol.receipts import Receipt, Sent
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


def receipt_mismatches(usage: Usage, receipt: Receipt) -> Iterator[str]:
    """Describe each way in which the member's receipt contradicts the usage."""
    # Prototypes come last, so a member that never sent them was rightly left unscored.
    if not usage.used and any(entry.sent.kind == "prototypes" for entry in receipt.entries):
        yield f"{usage.member} was not scored, though it finished this round one or an earlier"
    for used in usage.used:
        matching = [
            entry.sent
            for entry in receipt.entries
            if (entry.sent.kind, entry.sent.sha256) == (used.kind, used.sha256)
        ]
        if not matching:
            yield f"{usage.member} never sent the {used.kind} that the run used"
        elif not any(_on_the_same_terms(sent, used) for sent in matching):
            yield f"{usage.member} sent its {used.kind} under other rules than the run states"


def _on_the_same_terms(sent: Sent, used: Sent) -> bool:
    # A resumed run may keep a teacher from before it changed its plan for later rounds.
    return sent.request == used.request if used.kind == "teacher" else sent == used
