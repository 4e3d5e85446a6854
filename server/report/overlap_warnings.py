"""Words the warnings that a member was judged on what it trained on."""

from collections.abc import Callable, Iterator
from typing import Final

from fedtally.common.util.wording import listing
from fedtally.server.report.basis import Basis
from fedtally.server.results.schema import Member, Observation, Report

_SIGNS: Final = ("close-to-validation", "unexplained-teacher")


def overlap_warnings(report: Report, reader: Member | None) -> Iterator[str]:
    """Yield a warning for the shares that are inflated, and one for those that may be."""
    data = Basis.of(report).data
    if names := _members_with(report, lambda seen: bool(seen.parameters.get("moves_shares"))):
        who, shares = _in_words(names, reader)
        yield (
            f"Don't rely on these shares: {who} trained on records that are also in {data}. That "
            f"inflates {shares}, at the others' cost. Remove those records, and run again."
        )
    if names := _members_with(report, lambda seen: seen.code in _SIGNS):
        who, shares = _in_words(names, reader)
        yield (
            f"Don't rely on these shares yet: {who} may have trained on records that are also in "
            f"{data}. That would inflate {shares}, at the others' cost. Rule it out first."
        )


def _members_with(report: Report, is_sign: Callable[[Observation], bool]) -> list[str]:
    return [
        member.name
        for member in report.ranked
        if any(is_sign(seen) for finding in member.findings for seen in finding.observations)
    ]


def _in_words(names: list[str], reader: Member | None) -> tuple[str, str]:
    """Return the words for these members and for their shares. A reader gets no name."""
    if reader is None:
        return listing(names), "its share" if len(names) == 1 else "their shares"
    if reader.name in names:
        return "you", "your share"
    if len(names) == 1:
        return "another member", "its share"
    return "other members", "their shares"
