"""The words for inputs that are unlike the study's."""

from collections.abc import Callable
from typing import Final

from fedtally.common.data.examples import ColumnAnomaly
from fedtally.common.data.spec import Column
from fedtally.common.util.wording import listing

_DATA_SETS: Final = {"validation": "validation set", "sample": "sample"}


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


WORDINGS: Final[dict[str, Callable[..., str]]] = {
    "odd-column": _odd_column,
    "feature-shift": _feature_shift,
}
