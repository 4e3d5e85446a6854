"""Examples in a NumPy archive."""

import math
import os
import shutil
import tempfile
import weakref
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, Final

import numpy as np
from numpy.typing import NDArray

from fedtally.common.data import arrays
from fedtally.common.data.diagnostics import Diagnostics
from fedtally.common.data.examples import Description, Examples, Split
from fedtally.common.data.spec import DataSettings
from fedtally.common.errors import InputError
from fedtally.common.limits import MAX_UNPACKED_BYTES
from fedtally.common.util.arrays import Integers

_INPUT_NAMES: Final = ("images", "features", "x", "{split}_images", "x_{split}")
_LABEL_NAMES: Final = ("labels", "y", "{split}_labels", "y_{split}")
_BYTES_IN_MEMORY: Final = 2**26


class _RowsOnDisk:
    """An array that is unpacked into a temporary file. A memory map would count as memory."""

    def __init__(self, packed: IO[bytes], shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self.shape, self.dtype = shape, dtype
        self._row_bytes = math.prod(shape[1:]) * dtype.itemsize
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        shutil.copyfileobj(packed, self._file)
        self._file.flush()
        if self._file.tell() < shape[0] * self._row_bytes:
            raise ValueError("an array ends early")

    def __getitem__(self, rows: Integers) -> NDArray[Any]:
        file, size = self._file.fileno(), self._row_bytes
        content = b"".join(os.pread(file, size, row * size) for row in rows.tolist())
        return np.frombuffer(content, self.dtype).reshape(len(rows), *self.shape[1:])


def describe(path: Path, split: Split) -> Description:
    with _opened(path) as archive:
        labelled = len(archive.namelist()) > 1
    name, inputs, labels = _load(path, split, labelled)
    as_images = name.endswith("images") or (name != "features" and len(inputs.shape) > 2)
    return arrays.describe(path, inputs, labels, as_images)


def read(
    path: Path, spec: DataSettings, split: Split, labelled: bool, diagnostics: Diagnostics
) -> Examples:
    _, inputs, labels = _load(path, split, labelled)
    return arrays.read(path, inputs, labels, spec, diagnostics)


@contextmanager
def _opened(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except InputError:
        raise
    except Exception as error:  # a damaged or encrypted archive fails in many ways
        raise InputError(
            f"{path}: can't read it ({error}). Save plain arrays of numbers or strings with "
            "numpy.savez."
        ) from error


def _load(path: Path, split: str, labelled: bool) -> tuple[str, arrays.Rows, NDArray[Any] | None]:
    """The name of the input array, the inputs, and their labels."""
    with _opened(path) as archive:
        stored = {info.filename.removesuffix(".npy"): info for info in archive.infolist()}
        wanted = (_INPUT_NAMES, _LABEL_NAMES) if labelled else (_INPUT_NAMES,)
        names = [_choose(list(stored), patterns, split, path) for patterns in wanted]
        if sum(stored[name].file_size for name in names) > MAX_UNPACKED_BYTES:
            raise InputError(
                f"{path}: it unpacks to more than {MAX_UNPACKED_BYTES // 2**30} GiB. "
                "Store the images in class folders, which have no limit."
            )
        labels = _whole(archive.open(stored[names[1]])) if labelled else None
        return names[0].lower(), _rows(archive, stored[names[0]]), labels


def _rows(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> arrays.Rows:
    if entry.file_size > _BYTES_IN_MEMORY:
        packed = archive.open(entry)
        # Later versions of the format are for records with long lists of fields.
        if np.lib.format.read_magic(packed) == (1, 0):
            shape, by_columns, dtype = np.lib.format.read_array_header_1_0(packed)
            if not (by_columns or dtype.hasobject):
                return _RowsOnDisk(packed, shape, dtype)
    return _whole(archive.open(entry))


def _whole(packed: IO[bytes]) -> NDArray[Any]:
    return np.lib.format.read_array(packed, allow_pickle=False)


def _choose(stored: list[str], patterns: tuple[str, ...], split: str, path: Path) -> str:
    wanted = [pattern.format(split=split) for pattern in patterns]
    found = [name for name in stored if name.strip().lower() in wanted]
    if len(found) != 1:
        raise InputError(
            f"{path}: it needs exactly one array named {' or '.join(wanted)}, and it has "
            f"{', '.join(map(repr, stored)) or 'none'}. Save it as numpy.savez(path, images=..., "
            "labels=...), or with features=... for rows of numbers."
        )
    return found[0]
