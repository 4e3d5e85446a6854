"""What a run says that it used of one member, to hold against that member's receipt."""

from typing import Self

from pydantic import BaseModel

from fedtally.common.protocol.receipts import Sent
from fedtally.common.protocol.requests import Embed, ProfileQuery, Train
from fedtally.common.study.rules import used_values
from fedtally.server.results.schema import Member, Report


class Usage(BaseModel, frozen=True):
    member: str
    used: tuple[Sent, ...]

    @classmethod
    def of(cls, member: Member, report: Report) -> Self:
        requests = {
            "counts": ProfileQuery(),
            "teacher": Train.for_teacher(member.examples or 1, report.settings),
            "prototypes": Embed(extractors=2),
        }
        used = (
            Sent(
                kind=kind,
                sha256=sha256,
                study_hash=report.study_hash,
                changes=used_values(report.changes),
                request=requests[kind].model_dump(),
            )
            for kind, sha256 in (member.sent or {}).items()
        )
        return cls(member=member.name, used=(*used,))
