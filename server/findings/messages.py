"""Turns observations into a message. docs/findings.md lists the codes and their parameters.

Any release may change the words, which are in `words/`. A message must show no number but a
parameter, the length of a list, or a count of the classes or columns that it leaves out, since
`verify` checks those.
"""

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Final

from fedtally.common.util.wording import counted
from fedtally.server.findings.words import counts, inputs, integrity, labels, overlap, targets
from fedtally.server.findings.words.person import IT, Person
from fedtally.server.results.schema import Observation

WORDINGS: Final[dict[str, Callable[..., str]]] = (
    labels.WORDINGS
    | targets.WORDINGS
    | inputs.WORDINGS
    | integrity.WORDINGS
    | counts.WORDINGS
    | overlap.WORDINGS
)
"""For each code, the function from a `Person` and its parameters by name to its sentences."""

_MAX_SHOWN: Final = {"label-looks-like": 4, "odd-column": 6}
_CHECK_THE_EXPORT: Final = "If the site has more, check that the export included them."
_SMALL_IS_NO_FAULT: Final = (
    "Being small is no fault, and more examples would make the figures surer."
)
_TRAIN_AGAIN: Final = (
    "Run again with an unchanged kit, or with a lower learning rate if the training diverged."
)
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


def message_of(observations: Sequence[Observation], who: Person = IT) -> str:
    """Return one finding's observations in words, in their order, with any advice last."""
    sentences = []
    advice = []
    for code, group in groupby(observations, key=lambda observation: observation.code):
        alike = list(group)
        shown = alike[: _MAX_SHOWN.get(code)]
        sentences += [_opening(WORDINGS[code](who, **each.parameters)) for each in shown]
        if code == "odd-column" and len(alike) > len(shown):
            more = counted(len(alike) - len(shown), "more column")
            sentences.append(f"`fedtally check` names {more}.")
        if code in _CLOSING_ADVICE:
            advice.append(_CLOSING_ADVICE[code])
    return " ".join(sentences + advice)


def _opening(sentences: str) -> str:
    """Give the first letter a capital, since it may be a `Person`'s."""
    return sentences[0].upper() + sentences[1:]
