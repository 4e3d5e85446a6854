"""The words for what may mean that a share was not earned."""

from collections.abc import Callable
from typing import Final

from fedtally.common.util.wording import listing


def _overdispersion(classes: list[str], times_fewer: int, may_be_shift: bool) -> str:
    words = (
        f"Its summaries of {listing(classes)} scatter as if it had {times_fewer} times fewer "
        "examples than it declared. Check for repeated records, or many from one subject, and "
        "run again with an unchanged kit."
    )
    if may_be_shift:
        words += " With so few classes, its data may also just differ from the others'."
    return words


def _untrained_teacher() -> str:
    return "The model that it sent is the initial one, untrained."


def _guessing_teacher() -> str:
    return (
        "The model that it sent does no better than guessing, though its labels look sound "
        "and a member with no more examples trained a good one."
    )


def _same_records(classes: list[str], other_member: str, identical: bool) -> str:
    how = "the same as" if identical else "far closer than separate samples would be to"
    return (
        f"Its summaries of {listing(classes)} are {how} those of {other_member}, so the two hold "
        "the same records and are paid for them twice. Keep each record at one site, and run again."
    )


def _same_teacher(other_member: str) -> str:
    return (
        f"The model that it trained is the same as that of {other_member}, so the two hold the "
        "same records and are paid for them twice. Keep each record at one site, and run again."
    )


def _same_holdout(other_member: str) -> str:
    return (
        f"Every model has the same loss on its holdout as on that of {other_member}, so the two "
        "hold the same records, which count twice. Keep each record at one site, and run again."
    )


def _share_gap(share: float, recused_share: float, is_shared: bool) -> str:
    whose = "Its owner's" if is_shared else "Its"
    meaning = "They count against it, so its data probably just differs from the others'."
    if share > recused_share:
        meaning = (
            "A site whose data differs from the others' does this honestly, and so would a judge "
            "that favours itself. If that is in doubt, have its answers audited on its holdout."
        )
    return (
        f"{whose} share is {share:.1%} with its own evaluations and {recused_share:.1%} without, "
        f"which is further apart than chance would put them. {meaning}"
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
