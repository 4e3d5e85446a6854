"""Listing folders without the litter that operating systems and editors leave in them."""

import hashlib
import json
import unicodedata
from pathlib import Path

from fedtally.common.errors import InputError
from fedtally.common.files import hash_of_file
from fedtally.common.names import member_names

_LITTER = {"__macosx", "thumbs.db", "desktop.ini"}


def entries(folder: Path) -> list[Path]:
    try:
        found = sorted(folder.iterdir())
    except OSError as error:
        raise InputError(f"{folder}: can't list this folder: {error.strerror}.") from error
    return [p for p in found if not p.name.startswith(".") and p.name.lower() not in _LITTER]


def hash_of_files(path: Path) -> str:
    """Of a file's bytes, or a folder's names and files. Decoders differ, and bytes don't."""
    if not path.is_dir():
        return hash_of_file(path)
    inside = {unicodedata.normalize("NFC", p.name): hash_of_files(p) for p in entries(path)}
    return hashlib.sha256(json.dumps(inside, sort_keys=True).encode()).hexdigest()


def list_sites(folder: Path) -> dict[str, Path]:
    """Each member's data by the member's name, in the order of the names."""
    paths = entries(folder)
    if not paths:
        raise InputError(f"{folder}: no sites. Put one .npz file or folder a member in it.")
    # A folder has no extension: "St. Mary's" keeps what follows its dot.
    names = member_names([path.name if path.is_dir() else path.stem for path in paths], str(folder))
    return dict(sorted(zip(names, map(Path.absolute, paths), strict=True)))
