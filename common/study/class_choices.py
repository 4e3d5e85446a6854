"""What the sizes of the validation set's classes decide for a new study."""

from collections.abc import Collection
from typing import Any, Final

from fedtally.common.data.examples import Examples
from fedtally.common.data.labels import flag_key, looks_like_quantity
from fedtally.common.study.settings import Settings
from fedtally.common.util.arrays import Integers

METRIC: Final = "valuation.metric"
POSITIVE: Final = "data.positive"

_LOPSIDED: Final = 3
# Whoever sets one of these without naming a metric has accuracy in mind.
_IN_UNITS_OF_THE_METRIC: Final = frozenset(
    ("valuation.utility", "valuation.threshold", "valuation.steepness", "groups.point-value")
)
_POSITIVE_WORDS: Final = ("positive", "pos", "+", "case", "present", "disease", "dead", "died")
_NEGATIVE_WORDS: Final = ("negative", "control", "absent", "healthy", "normal", "benign", "alive")


def choose_for_classes(
    validation: Examples, settings: Settings, fixed: Collection[str], may_choose: bool = True
) -> tuple[dict[str, Any], list[str]]:
    """Return the metric and the positive class that suit a new study, by key, and notes on them.

    The keys in `fixed` are left as they are. Unless it `may_choose`, there are only notes.
    """
    data = settings.data
    if not data.task_type.has_classes:
        return {}, []
    counts = validation.class_counts()
    is_lopsided = counts.max() > _LOPSIDED * counts.min()
    chosen: dict[str, Any] = {}
    notes = []
    if looks_like_quantity(data.classes, is_uneven=is_lopsided and data.input != "images"):
        notes.append(
            f"The labels look like a quantity, and each of their {len(data.classes):,} values has "
            "become a class. To predict the number, start the study with --task regression."
        )
    if len(data.classes) == 2 and may_choose and POSITIVE not in fixed:
        chosen[POSITIVE] = _positive_class(data.classes, counts)
    if is_lopsided and METRIC not in fixed:
        lopsided = (
            f"The classes are lopsided: {counts.max():,} examples of "
            f"{data.classes[counts.argmax()]}, and {counts.min():,} of "
            f"{data.classes[counts.argmin()]}. Accuracy says little about the small ones, so"
        )
        # SPACE scores a coalition by each example's nearest prototype, which ranks nothing.
        can_rank = settings.valuation.method == "forecast"
        if can_rank and may_choose and _IN_UNITS_OF_THE_METRIC.isdisjoint(fixed):
            chosen[METRIC] = "auroc"
            notes.append(f"{lopsided} the study's metric is AUROC. {METRIC} can name another.")
        else:
            better = "auroc" if can_rank else "balanced-accuracy"
            notes.append(f'{lopsided} consider {METRIC} = "{better}".')
    return chosen, notes


def _positive_class(classes: tuple[str, ...], counts: Integers) -> str:
    """Return the one of two classes that is named like a yes, or else the rarer, or the second."""
    for name, other in (classes, classes[::-1]):
        # Beside 2, a 1 may as well be the healthy ones.
        is_yes = flag_key(name) == "1" and (name != "1" or other in ("0", "-1"))
        if is_yes or name.casefold() in _POSITIVE_WORDS or other.casefold() in _NEGATIVE_WORDS:
            return name
    return classes[0] if counts[0] < counts[1] else classes[1]
