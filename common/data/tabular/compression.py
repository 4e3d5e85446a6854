"""Opening a text table that may be compressed."""

import bz2
import gzip
import lzma
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, Any, Final

import pyarrow

from fedtally.common.data.file_names import DELIMITED_SUFFIXES, is_compressed
from fedtally.common.data.listing import is_ignored
from fedtally.common.data.tabular.file_errors import reading_as, unpacked_size_error
from fedtally.common.errors import InputError
from fedtally.common.limits import MAX_UNPACKED_BYTES
from fedtally.common.util.wording import listing

_BYTES_PER_BLOCK: Final = 2**20
_SIGNATURES: Final = {
    b"\x1f\x8b": "is compressed by gzip. Add .gz to its name",
    b"PK\x03\x04": "is a workbook or a zip archive. End its name in .xlsx or .zip",
}


def open_unpacked(path: Path) -> Any:
    """Open a file for reading its bytes, which are unpacked as they are read."""
    if not is_compressed(path):
        return path.open("rb")
    return _OPENERS[path.suffix.lower()](path)


def require_sound_archive(path: Path) -> None:
    """Refuse a compressed file that is damaged or unpacks past the limit, and keep none of it."""
    with reading_as(path, f"a {path.suffix} file"), open_unpacked(path) as file:
        size = 0
        while block := file.read(_BYTES_PER_BLOCK):
            size += len(block)
            if size > MAX_UNPACKED_BYTES:
                raise unpacked_size_error(path, MAX_UNPACKED_BYTES)


def refuse_misnamed_archive(path: Path) -> None:
    """Refuse a compressed file that is named as plain text, whose bytes no encoding would read."""
    with path.open("rb") as file:
        start = file.read(4)
    for signature, words in _SIGNATURES.items():
        if start.startswith(signature) and not is_compressed(path):
            raise InputError(f"{path}: it is no text, but {words}.")


@contextmanager
def _only_table_in(path: Path) -> Iterator[IO[bytes]]:
    """Open the one text table in a zip archive."""
    with zipfile.ZipFile(path) as archive:
        files = [
            entry
            for entry in archive.infolist()
            if not (entry.is_dir() or any(map(is_ignored, PurePosixPath(entry.filename).parts)))
        ]
        if len(files) != 1 or not files[0].filename.lower().endswith(DELIMITED_SUFFIXES):
            names = listing([repr(entry.filename) for entry in files]) or "nothing"
            raise InputError(
                f"{path}: it holds {names}, and a .zip file is read only if it holds one text "
                "table. Unpack it."
            )
        if files[0].file_size > MAX_UNPACKED_BYTES:
            raise unpacked_size_error(path, MAX_UNPACKED_BYTES)
        with archive.open(files[0]) as file:
            yield file


_OPENERS: Final[dict[str, Callable[[Path], Any]]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda path: pyarrow.input_stream(path, compression="zstd"),
    ".zip": _only_table_in,
}
