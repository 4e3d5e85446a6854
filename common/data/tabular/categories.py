"""Reading a column of categories: which cells are missing, and what another spelling means."""

from collections.abc import Sequence
from typing import Final

import numpy as np

from fedtally.common.data.labels import flag_key, is_number, label_key
from fedtally.common.data.missing import MISSING_WORDS, codes_for
from fedtally.common.data.tabular.sheet import Cells, Sheet
from fedtally.common.util.arrays import Booleans

# Each pair holds the spellings of two opposites.
_OPPOSITES: Final = (
    ({"m", "male", "man", "men"}, {"f", "female", "woman", "women"}),
    ({"+", "pos", "positive"}, {"-", "neg", "negative"}),
)


def is_declared_missing(sheet: Sheet, cells: Cells) -> Booleans:
    """Tell which of the distinct cells are a code that the study or the site declares."""
    declared = set(map(label_key, codes_for(cells.name, sheet.site.missing)))
    return np.array([bool(declared) and label_key(text) in declared for text in cells.texts])


def is_missing_category(sheet: Sheet, cells: Cells, is_known: Booleans | bool = False) -> Booleans:
    """Tell which of the distinct cells are missing. Only a declared code overrules `is_known`."""
    is_word = np.array([text.lower() in MISSING_WORDS for text in cells.texts])
    is_missing: Booleans = is_declared_missing(sheet, cells) | (is_word & np.logical_not(is_known))
    return is_missing


def plain_meanings(values: Sequence[str], categories: Sequence[str]) -> dict[str, str]:
    """Return the category that each of a column's values plainly means, if it is spelled otherwise.

    `values` are all that the column holds, but for missing ones. Plain are yes for 1 or true, Male
    for M, and words for their initials. 1 and 2 for M and F are not.
    """
    known = set(map(label_key, categories))
    meanings = _as_flags(values, categories) or _as_opposites(values, categories)
    if not meanings and known.isdisjoint(map(label_key, values)):
        meanings = _as_initials(values, categories)
    return {value: name for value, name in meanings.items() if label_key(value) not in known}


def _as_flags(values: Sequence[str], categories: Sequence[str]) -> dict[str, str]:
    flags = [name for name in categories if flag_key(name) in ("0", "1") or is_number(name)]
    by_key = {flag_key(name): name for name in flags}
    # Beside a 2, a 1 may as well mean no.
    if sorted(map(flag_key, flags)) != ["0", "1"] or any(flag_key(v) not in by_key for v in values):
        return {}
    return {value: by_key[flag_key(value)] for value in values}


def _as_opposites(values: Sequence[str], categories: Sequence[str]) -> dict[str, str]:
    for pair in _OPPOSITES:
        names = [[name for name in categories if label_key(name) in side] for side in pair]
        if all(len(found) == 1 for found in names):
            meaning = {word: n[0] for side, n in zip(pair, names, strict=True) for word in side}
            return {
                value: meaning[label_key(value)] for value in values if label_key(value) in meaning
            }
    return {}


def _as_initials(values: Sequence[str], categories: Sequence[str]) -> dict[str, str]:
    """Match words to their initials, if that pairs each value with a category of its own."""
    if not 2 <= len(set(map(label_key, values))) <= len(categories):
        return {}
    meanings = {}
    for value in values:
        found = [name for name in categories if _is_initial(label_key(value), label_key(name))]
        if len(found) != 1:
            return {}
        meanings[value] = found[0]
    is_one_to_one = len(set(meanings.values())) == len(set(map(label_key, values)))
    return meanings if is_one_to_one else {}


def _is_initial(one: str, other: str) -> bool:
    letter, word = sorted((one, other), key=len)
    return len(letter) == 1 and word[:3].isalpha() and len(word) > 2 and word.startswith(letter)
