"""The words for inputs that are unlike the study's."""

from collections.abc import Callable
from typing import Any, Final

from fedtally.common.data.examples import ColumnAnomaly
from fedtally.common.data.images.appearance import ImageAnomaly
from fedtally.common.data.spec import Column
from fedtally.common.util.wording import counted, listing
from fedtally.server.findings.words.person import Person

_DATA_SETS: Final = {"validation": "validation set", "sample": "sample"}
_MAX_COLUMNS_NAMED: Final = 4
_COSTS: Final = {
    "likely": (
        "The difference seems to cost {who.it}: {who.its} share is clearly low for {who.its} size."
    ),
    "none": (
        "The difference doesn't seem to cost {who.it}: {who.its} share is not low for {who.its} "
        "size."
    ),
    "unknown": "The evidence can't tell whether the difference lowers {who.its} share.",
}
_JOINING: Final = {
    "gains": " On {who.its} own holdout, {who.it} still gain{who.s} by training with everyone.",
    "loses": " On {who.its} own holdout, {who.it_does} better alone than with everyone.",
    "unknown": "",
}


def _odd_column(
    who: Person,
    column: str,
    anomaly: str,
    validation_mean: float = 0,
    value: int = 0,
    against: str = "validation",
) -> str:
    del value  # only the anomaly "zero" has one, and its words already say 0
    usual = Column(name=column, mean=validation_mean)
    words = ColumnAnomaly[anomaly.upper()].in_words(usual, f"the {_DATA_SETS[against]}'s")
    return f"{who.its} {words}"


def _feature_shift(who: Person, classes: list[str], times_as_far: float) -> str:
    return (
        f"{who.its} examples of {listing(classes)} lie {times_as_far:.1f} times as far from the "
        "validation set's as chance would put them, in a way that wrong labels don't explain. "
        "Check units, scaling, missing values and equipment. If the difference is real, add "
        "such examples to the validation set."
    )


def _odd_images(who: Person, anomaly: str) -> str:
    return f"Many of {who.its} images {ImageAnomaly[anomaly.upper()].in_words()}"


def _labels_unchecked(who: Person, task: str) -> str:
    targets = "labels" if task in ("classification", "multi-label") else "targets"
    return (
        f"With inputs like these, {who.its} {targets} could not be checked. They may well be right."
    )


def _population_differs(who: Person, classes: list[str]) -> str:
    return (
        f"{who.its} examples of {listing(classes)} differ somewhat from the validation set's, as "
        "those of real sites do."
    )


def _columns_differ(who: Person, columns: list[dict[str, Any]], against: str = "validation") -> str:
    clauses = [_difference(who, **each) for each in columns[:_MAX_COLUMNS_NAMED]]
    if more := len(columns[_MAX_COLUMNS_NAMED:]):
        clauses.append(f"{counted(more, 'more column')} {'differs' if more == 1 else 'differ'}")
    return f"Against the {_DATA_SETS[against]}, {listing(clauses)}."


def _often_missing(who: Person, columns: list[str], against: str = "validation") -> str:
    names = listing([repr(column) for column in columns])
    usual = _DATA_SETS[against]
    return f"{who.it} lack{who.s} values of {names} far more often than the {usual} does."


def _difference(
    who: Person, column: str, is_higher: bool, size: float, category: str | None = None
) -> str:
    if category is not None:
        how = "more" if is_higher else "fewer"
        return f"{column!r} is {category!r} in about {size:.0%} {how} of {who.its} rows"
    deviations = "standard deviation" if size == 1 else "standard deviations"
    return f"{column!r} is about {size:.4g} {deviations} {'higher' if is_higher else 'lower'}"


def _shift_cost(who: Person, cost: str, joining: str = "unknown") -> str:
    return (_COSTS[cost] + _JOINING[joining]).format(who=who)


WORDINGS: Final[dict[str, Callable[..., str]]] = {
    "odd-column": _odd_column,
    "feature-shift": _feature_shift,
    "odd-images": _odd_images,
    "labels-unchecked": _labels_unchecked,
    "population-differs": _population_differs,
    "columns-differ": _columns_differ,
    "often-missing": _often_missing,
    "shift-cost": _shift_cost,
}
