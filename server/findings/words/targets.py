"""The words for wrong targets, which teachers show, and for targets in another unit."""

from collections.abc import Callable
from typing import Final

from fedtally.common.util.wording import about
from fedtally.server.findings.words.classes import class_listing
from fedtally.server.findings.words.person import Person

_INVERSIONS: Final = {
    "regression": (
        "{who.its} targets seem to run the opposite way to the validation set's. Check their "
        "sign, and which end of their scale is high."
    ),
    "multi-label": (
        "On the validation set, the model that {who.it} trained ranks {} backwards. Check which "
        "of the site's codes means yes."
    ),
    "survival": (
        "{who.its} outcomes seem to run the opposite way to the validation set's. Check which of "
        "the site's codes means an event and which means censored, and how {who.its} times are "
        "counted."
    ),
    "segmentation": (
        "On the validation set, the model that {who.it} trained gets {} the wrong way round. Check "
        "which value in the site's masks is the background."
    ),
}
_OPPOSITIONS: Final = {
    "classification": "Check how the site's own codes or folder names were mapped to the classes.",
    "regression": "Check their sign, and which end of their scale is high.",
    "multi-label": "Check which of the site's codes means yes.",
    "survival": (
        "Check which of the site's codes means an event, and how {who.its} times are counted."
    ),
    "segmentation": "Check which value in the site's masks is the background.",
}
# By an observation's `against`: what a member was compared with, and advice if it truly differs.
_OWNER_OF_THE_USUAL: Final = {"validation": "the validation set's", "members": "a typical member's"}
_IF_REAL: Final = {
    "validation": " If the difference is real, add such examples to the validation set.",
    "members": "",
}


def _weak_teacher(who: Person, classes: list[str], fraction: float) -> str:
    how = f"follows {_targets(classes)} only {about(fraction)} as strongly as those of members"
    if not fraction:
        how = f"doesn't follow {_targets(classes)} at all, unlike those of members"
    return (
        f"On the validation set, the model that {who.it} trained {how} with as much to learn from. "
        f"Check that targets were joined to the right examples, and that {who.its} inputs and "
        "targets mean what the validation set's do."
    )


def _inverted_targets(who: Person, task: str, classes: list[str]) -> str:
    return _INVERSIONS[task].format(_targets(classes), who=who)


def _targets(classes: list[str]) -> str:
    return class_listing(classes) if classes else "the targets"


def _unpredictable_targets(who: Person, classes: list[str], fraction: float) -> str:
    how = f"more than {about(fraction)} as well as" if fraction else "at all, though"
    ending = "at other members" if fraction else "they do at other members"
    return (
        f"On {who.its} holdout, neither {who.its} own model nor the others' predict "
        f"{_targets(classes)} {how} {ending}. Check that targets were joined to the right examples."
    )


def _opposed_targets(who: Person, task: str, classes: list[str]) -> str:
    return (
        f"{who.its} own model predicts {_targets(classes)} on {who.its} holdout, but models that "
        "work at the other members get them the wrong way round there. "
        f"{_OPPOSITIONS[task].format(who=who)}"
    )


def _unlike_targets(who: Person, classes: list[str]) -> str:
    return (
        f"{who.its} own model predicts {_targets(classes)} on {who.its} holdout, but models that "
        f"work at the other members hardly do. Check that {who.its} inputs and targets mean what "
        f"theirs do. If so, {who.its} data simply differs."
    )


def _target_scale(who: Person, factor: float, is_larger: bool, against: str = "validation") -> str:
    return (
        f"{who.its} targets are {_times(factor, is_larger)} than {_OWNER_OF_THE_USUAL[against]}. "
        f"Check their unit.{_IF_REAL[against]}"
    )


def _target_offset(
    who: Person, mean: float, validation_mean: float, against: str = "validation"
) -> str:
    return (
        f"{who.its} targets average about {_rough(mean)}, far from {_OWNER_OF_THE_USUAL[against]} "
        f"{_rough(validation_mean)}. Check their unit, their sign and where their scale starts."
        f"{_IF_REAL[against]}"
    )


def _time_scale(who: Person, factor: float, is_larger: bool, against: str = "validation") -> str:
    check = {
        "validation": f"check that any of {who.its} records in the validation set were converted.",
        "members": "convert them, since the merged holdouts compare times across sites.",
    }
    return (
        f"{who.its} times are {_times(factor, is_larger)} than {_OWNER_OF_THE_USUAL[against]}. "
        "That doesn't harm training, which uses only their order within a site. If they are in "
        f"another unit, {check[against]}"
    )


def _times(factor: float, is_larger: bool) -> str:
    return f"about {_rough(factor)} times {'larger' if is_larger else 'smaller'}"


def _rough(value: float) -> str:
    """Format a number of two significant digits."""
    return f"{value:,.0f}" if abs(value) >= 10 else f"{value:.4g}"


WORDINGS: Final[dict[str, Callable[..., str]]] = {
    "weak-teacher": _weak_teacher,
    "inverted-targets": _inverted_targets,
    "unpredictable-targets": _unpredictable_targets,
    "opposed-targets": _opposed_targets,
    "unlike-targets": _unlike_targets,
    "target-scale": _target_scale,
    "target-offset": _target_offset,
    "time-scale": _time_scale,
}
