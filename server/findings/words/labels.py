"""The words for wrong labels, which prototypes show."""

from collections.abc import Callable
from typing import Final

from fedtally.common.util.wording import about, listing
from fedtally.server.findings.words.classes import class_listing
from fedtally.server.findings.words.person import Person


def _label_looks_like(_: Person, label: str, looks_like: str, fraction: float) -> str:
    amount = about(fraction).capitalize()
    return f"{amount} of the examples labelled {label} look like {looks_like}."


def _swapped_labels(_: Person, classes: list[str]) -> str:
    names = class_listing(classes)
    return f"Check how the site's own codes or folder names were mapped to {names}."


def _overall_noise(who: Person, fraction: float, excludes_swapped: bool) -> str:
    labels = f"{who.its} other labels" if excludes_swapped else f"{who.its} labels"
    return f"Across {labels}, {about(fraction)} look wrong."


def _noisy_labels(_: Person, classes: list[str]) -> str:
    return (
        f"Have a second person label a sample of {class_listing(classes)}, "
        "and check that labels were joined to the right rows."
    )


def _labels_not_apart(who: Person, classes: list[str], fraction: float) -> str:
    amount = f"only {about(fraction)}" if fraction else "none"
    return (
        f"{who.its} examples of {class_listing(classes)} show {amount} of the "
        "difference that those classes have in the validation set."
    )


def _labels_reversed(who: Person, classes: list[str]) -> str:
    return (
        f"{who.its} examples of {listing(classes)} differ from each other the opposite way to "
        "those of the validation set."
    )


def _may_be_swapped(who: Person, classes: list[str]) -> str:
    return f"Most of {who.its} labels look wrong, so {listing(classes)} may be swapped."


WORDINGS: Final[dict[str, Callable[..., str]]] = {
    "label-looks-like": _label_looks_like,
    "swapped-labels": _swapped_labels,
    "overall-noise": _overall_noise,
    "noisy-labels": _noisy_labels,
    "labels-not-apart": _labels_not_apart,
    "labels-reversed": _labels_reversed,
    "may-be-swapped": _may_be_swapped,
}
