"""The words for records that count twice. docs/overlap.md lists the codes."""

from collections.abc import Callable
from typing import Final

from fedtally.common.data.overlap.schema import unnamed_in_words
from fedtally.common.util.wording import about
from fedtally.server.findings.words.person import Person

_COMPARE: Final = (
    "Find out whether any of the validation set came from this site, and leave those records out."
)


def _trains_on(
    who: Person,
    place: str,
    is_anothers: bool,
    count: int,
    total: int,
    by_chance: int,
    unnamed: int = 0,
) -> str:
    shown_total = f" {total:,}" if who.names_others or not is_anothers else ""
    chance = f", where chance would give about {by_chance:,}" if by_chance else ""
    return (
        f"{who.it} train{who.s} on {count:,} of the{shown_total} examples {place}{chance}."
        f"{unnamed_in_words(unnamed)}"
    )


def _holds_validation(who: Person, moves_shares: bool, **counts: int) -> str:
    effect = f", which inflates {who.its} share" if moves_shares else ""
    return (
        f"{_trains_on(who, 'in the validation set', False, **counts)} "
        f"{who.its.capitalize()} model is judged on what it has seen{effect}. Remove them from the "
        "site or from the validation set, and run again."
    )


def _share_without_overlap(who: Person, share: float, share_without: float | None) -> str:
    if share_without is None:
        return f"This run can't say what {who.its} share would be without them."
    return (
        f"{who.its} share is {share:.1%}, and would be {share_without:.1%} if judged only on the "
        "validation examples that no member holds."
    )


def _holds_test(who: Person, **counts: int) -> str:
    return (
        f"{_trains_on(who, 'in the test set', False, **counts)} That moves no share, but "
        "trained models look better than they are. Remove them from the site or from the test set."
    )


def _holds_holdout(who: Person, other_member: str | None, moves_shares: bool, **counts: int) -> str:
    place = (
        f"in the holdout of {who.other(other_member)}"
        if other_member
        else f"in {who.its} own holdout"
    )
    held = _trains_on(who, place, other_member is not None, **counts)
    effect = (
        f"inflates {who.its} share"
        if moves_shares
        else "distorts the own gain that is judged there"
    )
    return (
        f"{held} {who.its.capitalize()} model is judged on what it has seen, "
        f"which {effect}. Keep each record in one place, and run again."
    )


def _close_to_validation(who: Person) -> str:
    return (
        f"{who.its} summaries of {who.its} classes are far closer to the validation set's than a "
        f"separate sample's would be, so {who.it} seem{who.s} to train on many of the validation "
        f"examples. {_COMPARE}"
    )


def _unexplained_teacher(who: Person, saving: float) -> str:
    return (
        f"On the validation set, {who.its} own model avoids {about(saving)} of the error of the "
        "best of the others, though they have more examples together. Training on validation "
        "examples does that, and so does being the only member with data like them. A fresh "
        "validation set would tell which."
    )


def _shared_records(who: Person, other_member: str, **counts: int) -> str:
    place = f"of {who.other(other_member)}"
    return (
        f"{_trains_on(who, place, True, **counts)} The two are paid for "
        "them twice. Keep each record at one site, and run again."
    )


def _repeated_records(who: Person, fraction: float) -> str:
    return (
        f"By {who.its} own count, about {fraction:.0%} of {who.its} examples repeat another of "
        f"them. They give {who.it} more weight in training and add nothing new. `fedtally check` "
        "names them. Keep one of each, and run again."
    )


WORDINGS: Final[dict[str, Callable[..., str]]] = {
    "holds-validation": _holds_validation,
    "share-without-overlap": _share_without_overlap,
    "holds-test": _holds_test,
    "holds-holdout": _holds_holdout,
    "close-to-validation": _close_to_validation,
    "unexplained-teacher": _unexplained_teacher,
    "shared-records": _shared_records,
    "repeated-records": _repeated_records,
}
