"""Listing folders without the litter that operating systems and editors leave in them."""

import hashlib
import json
import os
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from fedtally.common.data.file_names import bare_name
from fedtally.common.errors import InputError
from fedtally.common.util.files import hash_of_file
from fedtally.common.util.names import member_names

PARQUET_PARTS = "part[-.]*.parquet"
"""How Spark, Dask and Arrow name the files of one table."""

_IGNORED_NAMES = {"__macosx", "__pycache__", "thumbs.db", "desktop.ini"}
_HIDDEN = (".", "~$")  # the second marks a workbook that is open in Excel


def entries(folder: Path) -> list[Path]:
    """Return the files and folders directly in a folder, sorted by name."""
    return [folder / name for name, _ in _listed(folder)]


def files_below(folder: Path, ancestors: tuple[Path, ...] = ()) -> Iterator[str]:
    """Yield the relative path of every file in a folder and its subfolders.

    They are strings, since a Path for each of a million images would fill memory.
    """
    real = folder.resolve()
    if real in ancestors:
        raise InputError(f"{folder}: this links to a folder that it is in. Remove the link.")
    for name, is_folder in _listed(folder):
        if is_folder:
            for file in files_below(folder / name, (*ancestors, real)):
                yield f"{name}/{file}"
        else:
            yield name


def _listed(folder: Path) -> list[tuple[str, bool]]:
    """Return each entry's name, and whether it is a folder."""
    try:
        with os.scandir(folder) as found:
            listed = sorted((entry.name, entry.is_dir()) for entry in found)
    except OSError as error:
        raise InputError(f"{folder}: can't list this folder: {error.strerror}.") from error
    return [(name, is_folder) for name, is_folder in listed if not is_ignored(name)]


def is_ignored(name: str) -> bool:
    """Tell whether a file or folder of this name is litter."""
    return name.startswith(_HIDDEN) or name.lower() in _IGNORED_NAMES


def hash_of_files(path: Path) -> str:
    """Return a hash of a file's bytes, or of the names and bytes of a folder's files.

    Nothing is decoded, since decoders differ between machines.
    """
    if not path.is_dir():
        return hash_of_file(path)
    hashes = {unicodedata.normalize("NFC", f): hash_of_file(path / f) for f in files_below(path)}
    return hashlib.sha256(json.dumps(hashes, sort_keys=True).encode()).hexdigest()


def list_sites(folder: Path) -> dict[str, Path]:
    """Return each member's data by the member's name, in the order of the names."""
    paths = entries(folder)
    if not paths:
        raise InputError(f"{folder}: no sites. Put one file or folder a member in it.")
    # A folder has no extension, unless it is Parquet: "St. Mary's" keeps what follows its dot.
    stems = [
        path.name.removesuffix(".parquet") if path.is_dir() else bare_name(path) for path in paths
    ]
    names = member_names(stems, str(folder))
    return dict(sorted(zip(names, map(Path.absolute, paths), strict=True)))
