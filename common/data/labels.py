"""Matching the ways in which people spell a label or a column's name to the study's."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

from fedtally.common.errors import suggest

_WHOLE_NUMBER = re.compile(r"([+-]?[0-9]{1,18})(\.0*|,0{1,2})?")
_DECIMAL_COMMA = re.compile(r"[+-]?[0-9]+,[0-9]{1,2}")
_NUMBER = re.compile(r"[+-]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][+-]?[0-9]+)?")
_FLAG_WORDS = dict.fromkeys(("yes", "y", "true", "t"), "1") | dict.fromkeys(
    ("no", "n", "false", "f"), "0"
)
_FEW_CLASSES = 10
_JOINER = re.compile(r"(?<=[^\s_])_(?=[^\s_])")  # _race and race may be two columns
# From full-width forms, as East Asian keyboards type them, to ASCII. Unicode's NFKC does this too,
# but it also turns ten squared into 102.
FULL_WIDTH = {code + 0xFEE0: code for code in range(ord("!"), ord("~") + 1)}


def label_text(label: str) -> str:
    """Return a label as a study shows it: trimmed, its accents composed, and 1.0 or 01 as 1."""
    text = " ".join(unicodedata.normalize("NFC", label).split())
    if number := _WHOLE_NUMBER.fullmatch(text):
        return str(int(number[1]))
    return text.replace(",", ".") if _DECIMAL_COMMA.fullmatch(text) else text


def label_key(label: str) -> str:
    """Return the key that all spellings of one label share."""
    return label_text(label.translate(FULL_WIDTH)).casefold()


def flag_key(label: str) -> str:
    """Return "1" for any spelling of yes, "0" for any of no, and otherwise the label's key."""
    key = label_key(label)
    return _FLAG_WORDS.get(key, key)


def is_number(label: str) -> bool:
    """Tell whether a label is written as a number."""
    return _NUMBER.fullmatch(label_key(label)) is not None


def looks_like_quantity(classes: Sequence[str], is_uneven: bool = False) -> bool:
    """Tell whether classes are more likely values of a quantity, such as days, than codes.

    Codes are whole numbers, and many of them run without gaps and are about equally common.
    """
    numbers = [name for name in classes if is_number(name)]
    if len(numbers) < 3 or 2 * len(numbers) <= len(classes):
        return False
    whole = [int(name) for name in map(label_key, numbers) if _WHOLE_NUMBER.fullmatch(name)]
    if len(whole) < len(numbers):
        return True
    has_gaps = max(whole) - min(whole) >= len(whole)
    return len(whole) > _FEW_CLASSES and (has_gaps or is_uneven)


def column_key(name: str) -> str:
    """Return the key that all spellings of one column's name share."""
    # The search for a header asks this of thousands of cells, most of which are plain numbers.
    text = name if name.isascii() else unicodedata.normalize("NFC", name).translate(FULL_WIDTH)
    if "_" in text:
        text = _JOINER.sub(" ", text)
    return " ".join(text.split()).casefold()


def class_names(labels: Iterable[str]) -> tuple[str, ...]:
    """Return the distinct classes among `labels`: numbers by value, then words by alphabet."""
    names = {label_key(label): label_text(label) for label in sorted(labels, reverse=True)}
    return tuple(names[key] for key in sorted(names, key=_numbers_first))


def _numbers_first(key: str) -> tuple[int, int, str]:
    return (0, int(key), key) if _WHOLE_NUMBER.fullmatch(key) else (1, 0, key)


def indices_among(labels: Iterable[str], names: Sequence[str]) -> list[int]:
    """Return each label's index in `names`, however it is spelled, or -1."""
    indices = {label_key(name): index for index, name in enumerate(names)}
    return [indices.get(label_key(label), -1) for label in labels]


def nearest(label: str, names: Sequence[str]) -> str:
    """Return a sentence that suggests the name most like the label, or "" if none is near."""
    if is_number(label):  # 64 is no slip for 6
        return ""
    return suggest(label_text(label), names, key=label_key)
