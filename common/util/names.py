"""Checking members' names, which may be any printable text, and making file names of them."""

import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

from fedtally.common.errors import InputError
from fedtally.common.limits import MAX_MEMBERS


def member_names(written: Sequence[str], source: str) -> list[str]:
    """Return the names trimmed and with their accents composed, and refuse bad or repeated ones.

    `source` says where they were written, for the error message.
    """
    if len(written) > MAX_MEMBERS:
        raise InputError(f"{source}: {len(written):,} members, and the limit is {MAX_MEMBERS}.")
    names: dict[str, str] = {}
    for text in written:
        name = printable_name(text)
        if name is None:
            raise InputError(f"{source}: {text!r} is not a printable name. Change it.")
        if earlier := names.get(name.casefold()):
            raise InputError(
                f"{source}: {earlier!r} and {name!r} name the same member. Rename or remove one."
            )
        names[name.casefold()] = name
    return list(names.values())


def printable_name(written: str) -> str | None:
    """Return a name trimmed and with its accents composed, or None if it can't be printed."""
    name = unicodedata.normalize("NFC", written).strip()
    has_controls = any(unicodedata.category(letter) in ("Cc", "Cs") for letter in name)
    return name if name and not has_controls else None


def file_stem(name: str) -> str:
    """Return a version of the name that is safe in a path. Two names may share it."""
    plain = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    return re.sub(r"[^A-Za-z0-9]+", "-", plain)[:40].strip("-") or "member"


def unique_stem(name: str) -> str:
    """Return the name's `file_stem` with a hash of the name, which no other name shares."""
    return f"{file_stem(name)}-{hashlib.sha256(name.encode()).hexdigest()[:12]}"


def file_stems(names: Iterable[str]) -> dict[str, str]:
    """Return a different stem for each name, even where a file system ignores case."""
    stems = {name: file_stem(name) for name in names}
    uses = Counter(stem.lower() for stem in stems.values())
    return {
        name: stem if uses[stem.lower()] == 1 else unique_stem(name) for name, stem in stems.items()
    }
