"""Matching the ways in which people spell a label to the study's classes."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path

from fedtally.common.errors import InputError, suggest

_WHOLE_NUMBER = re.compile(r"([+-]?[0-9]{1,18})(\.0*)?")


def label_text(label: str) -> str:
    """The label as a study shows it: trimmed, its accents composed, and 1.0 or 01 as 1."""
    text = unicodedata.normalize("NFC", label).strip()
    number = _WHOLE_NUMBER.fullmatch(text)
    return str(int(number[1])) if number else text


def label_key(label: str) -> str:
    return label_text(label).casefold()


def class_names(labels: Iterable[str]) -> tuple[str, ...]:
    """The distinct classes among `labels`: numbers by value, then words by alphabet."""
    names = {label_key(label): label_text(label) for label in sorted(labels, reverse=True)}
    order = sorted(names, key=lambda k: (0, int(k), k) if _WHOLE_NUMBER.fullmatch(k) else (1, 0, k))
    return tuple(names[key] for key in order)


def class_numbers(labels: Sequence[str], classes: Sequence[str], path: Path) -> list[int]:
    """Each label's position among the study's classes."""
    numbers = {label_key(name): number for number, name in enumerate(classes)}
    for label in labels:
        if label_key(label) not in numbers:
            known = ", ".join(classes[:12]) + (", ..." if len(classes) > 12 else "")
            raise InputError(
                f"{path}: the label {label!r} is not one of the study's classes ({known})."
                f"{suggest(label_text(label), classes)} Relabel or remove those examples."
            )
    return [numbers[label_key(label)] for label in labels]
