"""What a run says that it used of one member, to compare with that member's receipt."""

from typing import Self

from fedtally.common.protocol.first_release import first_release_requests
from fedtally.common.protocol.receipts import Sent, kind_of
from fedtally.common.study.rules import used_values
from fedtally.common.util.models import StableModel
from fedtally.server.results.schema import Member, Report


class Usage(StableModel, frozen=True):
    """The answers that a member was scored on. Its statement carries a copy."""

    first_fields = "member used"

    member: str
    used: tuple[Sent, ...]
    """Empty if it was not scored."""
    fingerprint: str | None = None
    """Of the data that all of them are said to be from."""

    @classmethod
    def of(cls, member: Member, report: Report) -> Self:
        """Return what the report says of one of its members."""
        if member.sent is None or member.examples is None:
            return cls(member=member.name, used=())
        requests = member.requests or first_release_requests(report.rules, member.examples)
        used = tuple(
            Sent(
                kind=kind_of(name),
                sha256=sha256,
                study_hash=report.study_hash,
                changes=used_values(report.changes),
                request=requests[name],
            )
            for name, sha256 in member.sent.items()
        )
        return cls(member=member.name, used=used, fingerprint=member.fingerprint)
