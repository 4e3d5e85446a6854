"""Listing folders without the litter that operating systems and editors leave in them."""

import hashlib
import json
import os
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from fedtally.common.errors import InputError
from fedtally.common.util.files import hash_of_file
from fedtally.common.util.names import member_names

PARQUET_PARTS = "part[-.]*.parquet"
"""How Spark, Dask and Arrow name the files of one table."""

_LITTER = {"__macosx", "__pycache__", "thumbs.db", "desktop.ini"}
_HIDDEN = (".", "~$")  # the second marks a workbook that is open in Excel


def entries(folder: Path) -> list[Path]:
    return [folder / name for name, _ in _listed(folder)]


def files_below(folder: Path, within: tuple[Path, ...] = ()) -> Iterator[str]:
    """Paths from the folder, as strings: a Path for each of a million images would fill memory."""
    if (real := folder.resolve()) in within:
        raise InputError(f"{folder}: this links to a folder that it is in. Remove the link.")
    for name, is_folder in _listed(folder):
        if is_folder:
            yield from (f"{name}/{file}" for file in files_below(folder / name, (*within, real)))
        else:
            yield name


def _listed(folder: Path) -> list[tuple[str, bool]]:
    try:
        with os.scandir(folder) as found:
            listed = sorted((entry.name, entry.is_dir()) for entry in found)
    except OSError as error:
        raise InputError(f"{folder}: can't list this folder: {error.strerror}.") from error
    return [e for e in listed if not e[0].startswith(_HIDDEN) and e[0].lower() not in _LITTER]


def hash_of_files(path: Path) -> str:
    """Of a file's bytes, or a folder's names and files. Decoders differ, and bytes don't."""
    if not path.is_dir():
        return hash_of_file(path)
    inside = {unicodedata.normalize("NFC", f): hash_of_file(path / f) for f in files_below(path)}
    return hashlib.sha256(json.dumps(inside, sort_keys=True).encode()).hexdigest()


def list_sites(folder: Path) -> dict[str, Path]:
    """Each member's data by the member's name, in the order of the names."""
    paths = entries(folder)
    if not paths:
        raise InputError(f"{folder}: no sites. Put one file or folder a member in it.")
    # A folder has no extension, unless it is Parquet: "St. Mary's" keeps what follows its dot.
    stems = [path.name.removesuffix(".parquet") if path.is_dir() else path.stem for path in paths]
    names = member_names(stems, str(folder))
    return dict(sorted(zip(names, map(Path.absolute, paths), strict=True)))
