"""Says whether data that differs costs its member anything: docs/findings.md, "Notes"."""

from collections.abc import Sequence
from typing import Final, Literal

from fedtally.server.findings.observations import finding_of, observe
from fedtally.server.results.schema import Member

_OWN_GAIN: Final = {1: "gains", 0: "unknown", -1: "loses"}


def with_shift_costs(members: Sequence[Member]) -> list[Member]:
    """End each scored member's `shift` finding, or else its note, with what that costs it."""
    total = sum(member.examples or 0 for member in members)
    return [
        _with_cost(member, (1 / len(members), (member.examples or 0) / total)) for member in members
    ]


def _with_cost(member: Member, splits: tuple[float, float]) -> Member:
    own = {"joining": _OWN_GAIN[member.own.gain_with_everyone.sign]} if member.own else {}
    cost = observe("shift-cost", cost=_cost(member, splits), **own)
    for key, listed in (("findings", member.findings), ("notes", member.notes)):
        for index, shift in enumerate(listed):
            if shift.kind == "shift":
                ended = finding_of(shift.kind, shift.classes, [*shift.observations, cost])
                changed = (*listed[:index], ended, *listed[index + 1 :])
                return member.model_copy(update={key: changed})
    return member


def _cost(member: Member, splits: tuple[float, float]) -> Literal["likely", "none", "unknown"]:
    """Compare a share with an even split and one by size, between which sound members' lie."""
    has_other_cause = any(finding.kind != "shift" for finding in member.findings)
    if member.interval is None or member.share is None:
        return "unknown"
    low, high = member.interval
    if high < min(splits) and not has_other_cause:
        return "likely"
    return "none" if low >= min(splits) and member.share >= sum(splits) / 2 else "unknown"
