"""What a run says that it used of one member, to hold against that member's receipt."""

import html
import re
from collections.abc import Iterator
from typing import Self

from pydantic import BaseModel

from fedtally.common.errors import RunError
from fedtally.common.receipts import Receipt, Sent
from fedtally.common.requests import Embed, Hello, Train
from fedtally.common.rules import as_used
from fedtally.server.report.model import Member, Report

_IN_A_STATEMENT = re.compile(r'<p [^>]*data-usage="([^"]*)"')


class Usage(BaseModel, frozen=True):
    member: str
    used: tuple[Sent, ...]

    @classmethod
    def of(cls, member: Member, report: Report) -> Self:
        requests = {
            "counts": Hello(),
            "teacher": Train.for_teacher(member.examples or 1, report.settings),
            "prototypes": Embed(extractors=2),
        }
        used = (
            Sent(
                kind=kind,
                sha256=sha256,
                study_hash=report.study_hash,
                changes=as_used(report.changes),
                request=requests[kind].model_dump(),
            )
            for kind, sha256 in (member.sent or {}).items()
        )
        return cls(member=member.name, used=(*used,))

    @classmethod
    def in_statement(cls, page: str) -> Self:
        """Raises ValueError if the page is no statement, and RunError if it was changed."""
        before, held, _ = _IN_A_STATEMENT.split(page)
        usage = cls.model_validate_json(html.unescape(held))
        if not all(sent.sha256 in before and sent.study_hash in before for sent in usage.used):
            raise RunError("it prints other hashes than it holds")
        return usage

    def departures_from(self, receipt: Receipt) -> Iterator[str]:
        # Prototypes come last, so a member that never sent them was rightly left unscored.
        if not self.used and any(entry.sent.kind == "prototypes" for entry in receipt.entries):
            yield f"{self.member} was not scored, though it finished this round one or an earlier"
        for used in self.used:
            same = [
                entry.sent
                for entry in receipt.entries
                if (entry.sent.kind, entry.sent.sha256) == (used.kind, used.sha256)
            ]
            if not same:
                yield f"{self.member} never sent the {used.kind} that the run used"
            elif not any(_on_the_same_terms(sent, used) for sent in same):
                yield f"{self.member} sent its {used.kind} under other rules than the run states"


def _on_the_same_terms(sent: Sent, used: Sent) -> bool:
    # A resumed run may keep a teacher from before it changed its plan for later rounds.
    return sent.request == used.request if used.kind == "teacher" else sent == used
