"""Matching the ways in which people spell a label or a column's name to the study's."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

from fedtally.common.errors import suggest

_WHOLE_NUMBER = re.compile(r"([+-]?[0-9]{1,18})(\.0*|,0{1,2})?")
_DECIMAL_COMMA = re.compile(r"[+-]?[0-9]+,[0-9]{1,2}")
_JOINER = re.compile(r"(?<=[^\s_])_(?=[^\s_])")  # _race and race may be two columns
# As East Asian keyboards type ASCII. NFKC would also make 102 of ten squared.
FULL_WIDTH = {code + 0xFEE0: code for code in range(ord("!"), ord("~") + 1)}


def label_text(label: str) -> str:
    """The label as a study shows it: trimmed, its accents composed, and 1.0 or 01 as 1."""
    text = " ".join(unicodedata.normalize("NFC", label).split())
    if number := _WHOLE_NUMBER.fullmatch(text):
        return str(int(number[1]))
    return text.replace(",", ".") if _DECIMAL_COMMA.fullmatch(text) else text


def label_key(label: str) -> str:
    return label_text(label.translate(FULL_WIDTH)).casefold()


def column_key(name: str) -> str:
    text = unicodedata.normalize("NFC", name).translate(FULL_WIDTH)
    return " ".join(_JOINER.sub(" ", text).split()).casefold()


def class_names(labels: Iterable[str]) -> tuple[str, ...]:
    """The distinct classes among `labels`: numbers by value, then words by alphabet."""
    names = {label_key(label): label_text(label) for label in sorted(labels, reverse=True)}
    order = sorted(names, key=lambda k: (0, int(k), k) if _WHOLE_NUMBER.fullmatch(k) else (1, 0, k))
    return tuple(names[key] for key in order)


def indices_among(labels: Iterable[str], names: Sequence[str]) -> list[int]:
    """Each label's position among the names, or -1."""
    places = {label_key(name): place for place, name in enumerate(names)}
    return [places.get(label_key(label), -1) for label in labels]


def nearest(label: str, names: Sequence[str]) -> str:
    """A sentence to append that offers the name most like the label, whatever their case."""
    return suggest(label_text(label), names, key=label_key)
