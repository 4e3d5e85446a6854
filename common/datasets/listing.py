"""Listing folders without the litter that operating systems and editors leave in them."""

import unicodedata
from pathlib import Path

from fedtally.common.errors import InputError
from fedtally.common.limits import MAX_MEMBERS

_LITTER = {"__macosx", "thumbs.db", "desktop.ini"}


def entries(folder: Path) -> list[Path]:
    try:
        found = sorted(folder.iterdir())
    except OSError as error:
        raise InputError(f"{folder}: can't list this folder: {error.strerror}.") from error
    return [p for p in found if not p.name.startswith(".") and p.name.lower() not in _LITTER]


def list_sites(folder: Path) -> dict[str, Path]:
    """Each member's data by the member's name, in the order of the names."""
    paths = entries(folder)
    if not paths:
        raise InputError(f"{folder}: no sites. Put one .npz file or folder a member in it.")
    if len(paths) > MAX_MEMBERS:
        raise InputError(f"{folder}: {len(paths):,} sites, and the limit is {MAX_MEMBERS}.")
    sites: dict[str, tuple[str, Path]] = {}
    for path in paths:
        # A folder has no extension: "St. Mary's" keeps what follows its dot.
        name = unicodedata.normalize("NFC", path.name if path.is_dir() else path.stem).strip()
        if not name or any(unicodedata.category(letter) in ("Cc", "Cs") for letter in name):
            raise InputError(f"{folder}: {path.name!r} is not a printable name. Rename it.")
        if twin := sites.get(name.casefold()):
            raise InputError(
                f"{folder}: {twin[1].name!r} and {path.name!r} name the same member. "
                "Rename or remove one."
            )
        sites[name.casefold()] = name, path.absolute()
    return dict(sorted(sites.values()))
