"""Naming classes in a message."""

from typing import Final

from fedtally.common.util.wording import listing

_MAX_CLASSES_NAMED: Final = 10


def class_listing(classes: list[str]) -> str:
    """Name the first of these classes, and count the others."""
    return listing(classes, most=_MAX_CLASSES_NAMED)
