"""The words for what may mean that a share was not earned."""

from collections.abc import Callable
from typing import Final

from fedtally.common.util.wording import listing
from fedtally.server.findings.words.person import Person


def _overdispersion(who: Person, classes: list[str], times_fewer: int, may_be_shift: bool) -> str:
    words = (
        f"{who.its} summaries of {listing(classes)} scatter as if {who.it} had {times_fewer} times "
        f"fewer examples than {who.it} declared. Check for repeated records, or many from one "
        "subject, and run again with an unchanged kit."
    )
    if may_be_shift:
        words += f" With so few classes, {who.its} data may also just differ from the others'."
    return words


def _untrained_teacher(who: Person) -> str:
    return f"The model that {who.it} sent is the initial one, untrained."


def _guessing_teacher(who: Person) -> str:
    return (
        f"The model that {who.it} sent does no better than guessing, though {who.its} labels look "
        "sound and a member with no more examples trained a good one."
    )


def _same_records(who: Person, classes: list[str], other_member: str, identical: bool) -> str:
    how = "the same as" if identical else "far closer than separate samples would be to"
    return (
        f"{who.its} summaries of {listing(classes)} are {how} those of {who.other(other_member)}, "
        "so the two hold the same records and are paid for them twice. Keep each record at one "
        "site, and run again."
    )


def _same_teacher(who: Person, other_member: str) -> str:
    return (
        f"The model that {who.it} trained is the same as that of {who.other(other_member)}, so the "
        "two hold the same records and are paid for them twice. Keep each record at one site, and "
        "run again."
    )


def _same_holdout(who: Person, other_member: str) -> str:
    return (
        f"Every model has the same loss on {who.its} holdout as on that of "
        f"{who.other(other_member)}, so the two hold the same records, which count twice. Keep "
        "each record at one site, and run again."
    )


def _share_gap(who: Person, share: float, recused_share: float, is_shared: bool) -> str:
    whose = f"{who.its} owner's" if is_shared else who.its
    meaning = (
        f"They count against {who.it}, so {who.its} data probably just differs from the others'."
    )
    if share > recused_share:
        meaning = (
            "A site whose data differs from the others' does this honestly, and so would a judge "
            f"that favours itself. If that is in doubt, have {who.its} answers audited on "
            f"{who.its} holdout."
        )
    return (
        f"{whose} share is {share:.1%} with {who.its} own evaluations and {recused_share:.1%} "
        f"without, which is further apart than chance would put them. {meaning}"
    )


WORDINGS: Final[dict[str, Callable[..., str]]] = {
    "overdispersion": _overdispersion,
    "untrained-teacher": _untrained_teacher,
    "guessing-teacher": _guessing_teacher,
    "same-records": _same_records,
    "same-teacher": _same_teacher,
    "same-holdout": _same_holdout,
    "share-gap": _share_gap,
}
