"""What a member's profile alone shows: missing and rare classes, few examples, odd columns."""

from collections.abc import Iterator, Sequence
from typing import Final

import numpy as np

from fedtally.common.protocol.requests import Profile
from fedtally.common.study.settings import Settings
from fedtally.common.util.arrays import Booleans, Integers
from fedtally.common.util.wording import counted, listing
from fedtally.server.results.schema import Finding

_FEW_A_CLASS: Final = 10
# A member with less than this part of the largest holding of a class doesn't count as holding it.
_TRIFLE: Final = 0.05
_NEARLY_ALL: Final = 0.9
_FAR_FEWER: Final = 3
_COLUMNS_NAMED: Final = 6
_CHECK_THE_EXPORT: Final = "If the site has more, check that its export included them."
_SMALL_IS_NO_FAULT: Final = (
    "Being small is no fault, and more examples would make its figures surer."
)


def odd_columns(profile: Profile, settings: Settings) -> str:
    """Sentences on the member's columns that are unlike the validation set's, if any are."""
    odd = [
        anomaly.in_words(column)
        for column, anomaly in zip(settings.data.columns, profile.oddities, strict=True)
        if anomaly
    ]
    sentences = [f"Its {words}" for words in odd[:_COLUMNS_NAMED]]
    if more := odd[_COLUMNS_NAMED:]:
        sentences.append(f"`fedtally check` names {counted(len(more), 'more column')}.")
    return " ".join(sentences)


def count_findings(
    profile: Profile, settings: Settings, validation_counts: Sequence[int]
) -> Iterator[Finding]:
    classes, min_class_size = settings.data.classes, settings.privacy.min_class_size
    unseen = tuple(name for name, count in zip(classes, profile.counts, strict=True) if not count)
    which = f"{len(unseen)} of the {len(classes)} classes ({listing(unseen, most=10)})"
    is_small = profile.examples < _FEW_A_CLASS * len(classes)
    if profile.withheld > len(unseen) * (min_class_size - 1):
        message = (
            f"By a privacy bar of its own, above the study's {min_class_size}, it withheld {which}. So "
            f"{profile.withheld:,} of its examples are taken on trust. Lower the bar to have "
            "them checked."
        )
        yield Finding(kind="few-examples", classes=unseen, message=message)
        return
    if is_small and profile.withheld >= len(unseen) > 0:
        message = (
            f"It has too few examples, or none, of {which}. For privacy, a class is disclosed only "
            f"once it has at least {min_class_size}, so these could not be checked. {_SMALL_IS_NO_FAULT}"
        )
        yield Finding(kind="few-examples", classes=unseen, message=message)
        return
    dominant = _dominant_class(profile, classes, validation_counts)
    if unseen:
        amount, taught = ("next to no", "little") if profile.withheld else ("no", "nothing")
        message = (
            f"It has {amount} examples of {which}, so it can teach the model {taught} about them. "
            f"{dominant if profile.withheld else ''}{_CHECK_THE_EXPORT}"
        )
        yield Finding(kind="missing-classes", classes=unseen, message=message)
    elif dominant:
        most = max(profile.counts)
        rest = tuple(name for name, n in zip(classes, profile.counts, strict=True) if n < most)
        message = f"{dominant}So it can teach the model little about {listing(rest)}. "
        yield Finding(kind="missing-classes", classes=rest, message=message + _CHECK_THE_EXPORT)
    if profile.examples < _FEW_A_CLASS * (len(classes) - len(unseen)):
        held = tuple(name for name in classes if name not in unseen)
        message = (
            f"It has only {counted(profile.examples, 'example')}, over {listing(held, most=10)}, "
            f"so only gross errors in its labels would show. {_SMALL_IS_NO_FAULT}"
        )
        yield Finding(kind="few-examples", classes=held, message=message)


def _dominant_class(profile: Profile, classes: Sequence[str], validation: Sequence[int]) -> str:
    """A sentence, if one class leaves the others far less room than in the validation set."""
    place = int(np.argmax(profile.counts))
    own, usual = profile.counts[place] / profile.examples, validation[place] / sum(validation)
    if own < _NEARLY_ALL or 1 - own > (1 - usual) / _FAR_FEWER:
        return ""
    return (
        f"It is nearly all one class: {own:.0%} of its examples are {classes[place]}, against "
        f"{usual:.0%} of the validation set. "
    )


def rare_holdings(counts: Integers, examples: Integers) -> Booleans:
    """Members x classes: a large part of a class that few hold, or most of any class."""
    # Withheld examples could be of any class not shown, so they count against each.
    at_most = np.where(counts > 0, counts, (examples - counts.sum(axis=1))[:, None])
    parts = counts / np.maximum(at_most.sum(axis=0), 1)
    overall = examples[:, None] / examples.sum()
    few_hold = 2 * (at_most > _TRIFLE * counts.max(axis=0)).sum(axis=0) <= len(counts)
    rare: Booleans = (few_hold & (parts >= 0.2)) | (parts >= np.maximum(0.5, 2 * overall))
    return rare
