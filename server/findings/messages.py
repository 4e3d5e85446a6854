"""The words for each observation's code. docs/findings.md lists the codes and their parameters.

Any release may change these words. A message must show no number but a parameter, the length of
a list, or a count of the classes or columns that it leaves out, since `verify` checks those.
"""

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Final

from fedtally.common.data.examples import ColumnAnomaly
from fedtally.common.data.spec import Column
from fedtally.common.util.wording import about, counted, listing
from fedtally.server.results.schema import Observation

_MAX_CLASSES_NAMED: Final = 10
_CHECK_THE_EXPORT: Final = "If the site has more, check that its export included them."
_SMALL_IS_NO_FAULT: Final = (
    "Being small is no fault, and more examples would make its figures surer."
)
_TRAIN_AGAIN: Final = (
    "Run again with an unchanged kit, or with a lower learning rate if its training diverged."
)
_INVERSIONS: Final = {
    "regression": (
        "Its targets seem to run the opposite way to the validation set's. Check their sign, and "
        "which end of their scale is high."
    ),
    "multi-label": (
        "On the validation set, the model that it trained ranks {} backwards. Check which of the "
        "site's codes means yes."
    ),
    "survival": (
        "Its outcomes seem to run the opposite way to the validation set's. Check which of the "
        "site's codes means an event and which means censored, and how its times are counted."
    ),
    "segmentation": (
        "On the validation set, the model that it trained gets {} the wrong way round. Check "
        "which value in the site's masks is the background."
    ),
}
_OPPOSITIONS: Final = {
    "classification": "Check how the site's own codes or folder names were mapped to the classes.",
    "regression": "Check their sign, and which end of their scale is high.",
    "multi-label": "Check which of the site's codes means yes.",
    "survival": "Check which of the site's codes means an event, and how its times are counted.",
    "segmentation": "Check which value in the site's masks is the background.",
}
# By an observation's `against`: what a member was compared with, and advice if it truly differs.
_OWNER_OF_THE_USUAL: Final = {"validation": "the validation set's", "members": "a typical member's"}
_DATA_SETS: Final = {"validation": "validation set", "sample": "sample"}
_IF_REAL: Final = {
    "validation": " If the difference is real, add such examples to the validation set.",
    "members": "",
}


def message_of(observations: Sequence[Observation]) -> str:
    """Return one finding's observations in words, in their order, with any advice last."""
    sentences = []
    advice = []
    for code, group in groupby(observations, key=lambda observation: observation.code):
        alike = list(group)
        shown = alike[: _MAX_SHOWN.get(code)]
        sentences += [WORDINGS[code](**observation.parameters) for observation in shown]
        if code == "odd-column" and len(alike) > len(shown):
            more = counted(len(alike) - len(shown), "more column")
            sentences.append(f"`fedtally check` names {more}.")
        if code in _CLOSING_ADVICE:
            advice.append(_CLOSING_ADVICE[code])
    return " ".join(sentences + advice)


def _label_looks_like(label: str, looks_like: str, fraction: float) -> str:
    amount = about(fraction).capitalize()
    return f"{amount} of the examples labelled {label} look like {looks_like}."


def _swapped_labels(classes: list[str]) -> str:
    names = listing(classes, most=_MAX_CLASSES_NAMED)
    return f"Check how the site's own codes or folder names were mapped to {names}."


def _overall_noise(fraction: float, excludes_swapped: bool) -> str:
    labels = "its other labels" if excludes_swapped else "its labels"
    return f"Across {labels}, {about(fraction)} look wrong."


def _noisy_labels(classes: list[str]) -> str:
    return (
        f"Have a second person label a sample of {listing(classes, most=_MAX_CLASSES_NAMED)}, "
        "and check that labels were joined to the right rows."
    )


def _labels_not_apart(classes: list[str], fraction: float) -> str:
    amount = f"only {about(fraction)}" if fraction else "none"
    return (
        f"Its examples of {listing(classes, most=_MAX_CLASSES_NAMED)} show {amount} of the "
        "difference that those classes have in the validation set."
    )


def _labels_reversed(classes: list[str]) -> str:
    return (
        f"Its examples of {listing(classes)} differ from each other the opposite way to those of "
        "the validation set."
    )


def _weak_teacher(classes: list[str], fraction: float) -> str:
    how = f"follows {_targets(classes)} only {about(fraction)} as strongly as those of members"
    if not fraction:
        how = f"doesn't follow {_targets(classes)} at all, unlike those of members"
    return (
        f"On the validation set, the model that it trained {how} with as much to learn from. "
        "Check that targets were joined to the right examples, and that its inputs and targets "
        "mean what the validation set's do."
    )


def _inverted_targets(task: str, classes: list[str]) -> str:
    return _INVERSIONS[task].format(_targets(classes))


def _targets(classes: list[str]) -> str:
    return listing(classes, most=_MAX_CLASSES_NAMED) if classes else "the targets"


def _unpredictable_targets(classes: list[str], fraction: float) -> str:
    how = f"more than {about(fraction)} as well as" if fraction else "at all, though"
    ending = "at other members" if fraction else "they do at other members"
    return (
        f"On its holdout, neither its own model nor the others' predict {_targets(classes)} {how} "
        f"{ending}. Check that targets were joined to the right examples."
    )


def _opposed_targets(task: str, classes: list[str]) -> str:
    return (
        f"Its own model predicts {_targets(classes)} on its holdout, but models that work at the "
        f"other members get them the wrong way round there. {_OPPOSITIONS[task]}"
    )


def _unlike_targets(classes: list[str]) -> str:
    return (
        f"Its own model predicts {_targets(classes)} on its holdout, but models that work at the "
        "other members hardly do. Check that its inputs and targets mean what theirs do. If so, "
        "its data simply differs."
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


def _target_scale(factor: float, is_larger: bool, against: str = "validation") -> str:
    return (
        f"Its targets are {_times(factor, is_larger)} than {_OWNER_OF_THE_USUAL[against]}. Check "
        f"their unit.{_IF_REAL[against]}"
    )


def _target_offset(mean: float, validation_mean: float, against: str = "validation") -> str:
    return (
        f"Its targets average about {_rough(mean)}, far from {_OWNER_OF_THE_USUAL[against]} "
        f"{_rough(validation_mean)}. Check their unit, their sign and where their scale starts."
        f"{_IF_REAL[against]}"
    )


def _time_scale(factor: float, is_larger: bool, against: str = "validation") -> str:
    check = {
        "validation": "check that any of its records in the validation set were converted.",
        "members": "convert them, since the merged holdouts compare times across sites.",
    }
    return (
        f"Its times are {_times(factor, is_larger)} than {_OWNER_OF_THE_USUAL[against]}. That "
        "doesn't harm training, which uses only their order within a site. If they are in another "
        f"unit, {check[against]}"
    )


def _times(factor: float, is_larger: bool) -> str:
    return f"about {_rough(factor)} times {'larger' if is_larger else 'smaller'}"


def _rough(value: float) -> str:
    """Format a number of two significant digits."""
    return f"{value:,.0f}" if abs(value) >= 10 else f"{value:.4g}"


def _odd_column(
    column: str,
    anomaly: str,
    validation_mean: float = 0,
    value: int = 0,
    against: str = "validation",
) -> str:
    del value  # only the anomaly "zero" has one, and its words already say 0
    usual = Column(name=column, mean=validation_mean)
    words = ColumnAnomaly[anomaly.upper()].in_words(usual, f"the {_DATA_SETS[against]}'s")
    return f"Its {words}"


def _feature_shift(classes: list[str], times_as_far: float) -> str:
    return (
        f"Its examples of {listing(classes)} lie {times_as_far:.1f} times as far from the "
        "validation set's as chance would put them, in a way that wrong labels don't explain. "
        "Check units, scaling, missing values and equipment. If the difference is real, add "
        "such examples to the validation set."
    )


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


def _absent_classes(classes: list[str], total_classes: int, some_withheld: bool) -> str:
    amount = "next to no" if some_withheld else "no"
    taught = "little" if some_withheld else "nothing"
    return (
        f"It has {amount} examples of {_some_classes(classes, total_classes)}, so it can teach "
        f"the model {taught} about them."
    )


def _dominant_class(
    label: str, fraction: float, validation_fraction: float, against: str = "validation"
) -> str:
    usual = {"validation": "the validation set", "members": "the other members'"}[against]
    return (
        f"It is nearly all one class: {fraction:.0%} of its examples are {label}, against "
        f"{validation_fraction:.0%} of {usual}."
    )


def _scarce_classes(classes: list[str]) -> str:
    return f"So it can teach the model little about {listing(classes)}."


def _raised_min_class_size(
    classes: list[str], total_classes: int, min_class_size: int, withheld_examples: int
) -> str:
    return (
        f"By a privacy bar of its own, above the study's {min_class_size}, it withheld "
        f"{_some_classes(classes, total_classes)}. So {withheld_examples:,} of its examples are "
        "taken on trust. Lower the bar to have them checked."
    )


def _undisclosed_classes(classes: list[str], total_classes: int, min_class_size: int) -> str:
    return (
        f"It has too few examples, or none, of {_some_classes(classes, total_classes)}. For "
        f"privacy, a class is disclosed only once it has at least {min_class_size}, so these "
        "could not be checked."
    )


def _small_sample(classes: list[str], examples: int) -> str:
    names = listing(classes, most=_MAX_CLASSES_NAMED)
    return (
        f"It has only {counted(examples, 'example')}, over {names}, so only gross errors in its "
        "labels would show."
    )


def _small_site(examples: int) -> str:
    return f"It has only {counted(examples, 'example')}, so errors in its targets may not show."


def _few_events(events: int) -> str:
    amount = f"only {counted(events, 'event')}" if events else "too few events to disclose"
    return f"It has {amount}, so errors in its times and events may not show."


def _some_classes(classes: list[str], total_classes: int) -> str:
    names = listing(classes, most=_MAX_CLASSES_NAMED)
    return f"{len(classes)} of the {total_classes} classes ({names})"


WORDINGS: Final[dict[str, Callable[..., str]]] = {
    "label-looks-like": _label_looks_like,
    "swapped-labels": _swapped_labels,
    "overall-noise": _overall_noise,
    "noisy-labels": _noisy_labels,
    "odd-column": _odd_column,
    "feature-shift": _feature_shift,
    "overdispersion": _overdispersion,
    "untrained-teacher": _untrained_teacher,
    "guessing-teacher": _guessing_teacher,
    "same-records": _same_records,
    "absent-classes": _absent_classes,
    "dominant-class": _dominant_class,
    "scarce-classes": _scarce_classes,
    "raised-min-class-size": _raised_min_class_size,
    "undisclosed-classes": _undisclosed_classes,
    "small-sample": _small_sample,
    "labels-not-apart": _labels_not_apart,
    "labels-reversed": _labels_reversed,
    "weak-teacher": _weak_teacher,
    "inverted-targets": _inverted_targets,
    "target-scale": _target_scale,
    "target-offset": _target_offset,
    "time-scale": _time_scale,
    "same-teacher": _same_teacher,
    "small-site": _small_site,
    "few-events": _few_events,
    "unpredictable-targets": _unpredictable_targets,
    "opposed-targets": _opposed_targets,
    "unlike-targets": _unlike_targets,
    "same-holdout": _same_holdout,
    "share-gap": _share_gap,
}
"""For each code, the function that takes its parameters by name and returns its sentences."""

_MAX_SHOWN: Final = {"label-looks-like": 4, "odd-column": 6}
_CLOSING_ADVICE: Final = {
    "untrained-teacher": _TRAIN_AGAIN,
    "guessing-teacher": _TRAIN_AGAIN,
    "absent-classes": _CHECK_THE_EXPORT,
    "scarce-classes": _CHECK_THE_EXPORT,
    "undisclosed-classes": _SMALL_IS_NO_FAULT,
    "small-sample": _SMALL_IS_NO_FAULT,
    "small-site": _SMALL_IS_NO_FAULT,
    "few-events": _SMALL_IS_NO_FAULT,
}
