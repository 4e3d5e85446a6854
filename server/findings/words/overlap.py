"""The words for records that count twice. docs/overlap.md lists the codes."""

from collections.abc import Callable
from typing import Final

from fedtally.common.util.wording import about

_COMPARE: Final = (
    "Find out whether any of the validation set came from this site, and have it leave those "
    "records out."
)


def _trains_on(count: int, total: int, by_chance: int, place: str) -> str:
    chance = f", where chance would give about {by_chance:,}" if by_chance else ""
    return f"It trains on {count:,} of the {total:,} examples {place}{chance}."


def _holds_validation(count: int, total: int, by_chance: int, moves_shares: bool) -> str:
    effect = ", which inflates its share" if moves_shares else ""
    return (
        f"{_trains_on(count, total, by_chance, 'in the validation set')} Its model is judged on "
        f"what it has seen{effect}. Remove them from the site or from the validation set, and run "
        "again."
    )


def _share_without_overlap(share: float, share_without: float | None) -> str:
    if share_without is None:
        return "This run can't say what its share would be without them."
    return (
        f"Its share is {share:.1%}, and would be {share_without:.1%} if judged only on the "
        "validation examples that no member holds."
    )


def _holds_test(count: int, total: int, by_chance: int) -> str:
    return (
        f"{_trains_on(count, total, by_chance, 'in the test set')} That moves no share, but "
        "trained models look better than they are. Remove them from the site or from the test set."
    )


def _holds_holdout(
    count: int, total: int, by_chance: int, other_member: str | None, moves_shares: bool
) -> str:
    place = "in its own holdout" if other_member is None else f"in the holdout of {other_member}"
    effect = "inflates its share" if moves_shares else "distorts the own gain that is judged there"
    return (
        f"{_trains_on(count, total, by_chance, place)} Its model is judged on what it has seen, "
        f"which {effect}. Keep each record in one place, and run again."
    )


def _close_to_validation() -> str:
    return (
        "Its summaries of its classes are far closer to the validation set's than a separate "
        f"sample's would be, so it seems to train on many of the validation examples. {_COMPARE}"
    )


def _unexplained_teacher(saving: float) -> str:
    return (
        f"On the validation set, its own model avoids {about(saving)} of the error of the best of "
        "the others, though they have more examples together. Training on validation examples "
        "does that, and so does being the only member with data like them. A fresh validation set "
        "would tell which."
    )


def _shared_records(count: int, total: int, by_chance: int, other_member: str) -> str:
    return (
        f"{_trains_on(count, total, by_chance, f'of {other_member}')} The two are paid for them "
        "twice. Keep each record at one site, and run again."
    )


def _repeated_records(fraction: float) -> str:
    return (
        f"By its own count, about {fraction:.0%} of its examples repeat another of them. They "
        "give it more weight in training and add nothing new. `fedtally check` names them. Keep "
        "one of each, and run again."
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
