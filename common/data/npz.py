"""Reading examples from a NumPy archive."""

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
from fedtally.common.data.examples import Description, Examples, Hints, Split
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
        self.shape = shape
        self.dtype = dtype
        self._row_bytes = math.prod(shape[1:]) * dtype.itemsize
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        shutil.copyfileobj(packed, self._file)
        self._file.flush()
        if self._file.tell() < shape[0] * self._row_bytes:
            raise ValueError("an array ends early")

    def __getitem__(self, rows: Integers) -> NDArray[Any]:
        file = self._file.fileno()
        size = self._row_bytes
        content = b"".join(os.pread(file, size, row * size) for row in rows.tolist())
        return np.frombuffer(content, self.dtype).reshape(len(rows), *self.shape[1:])


def describe(path: Path, split: Split, hints: Hints) -> Description:
    """Return the shape and classes that a study of this archive would have."""
    with _opened(path) as archive:
        labelled = len(archive.namelist()) > 1
    name, inputs, labels = _load(path, split, labelled)
    as_images = name.endswith("images") or (name != "features" and len(inputs.shape) > 2)
    return arrays.describe(path, inputs, labels, as_images, hints)


def read(
    path: Path, spec: DataSettings, split: Split, labelled: bool, diagnostics: Diagnostics
) -> Examples:
    """Return the archive's arrays for `split` as examples."""
    _, inputs, labels = _load(path, split, labelled)
    return arrays.read(path, inputs, labels, spec, diagnostics)


@contextmanager
def _opened(path: Path) -> Iterator[zipfile.ZipFile]:
    """Open the archive, and turn any error while it is open into an `InputError`."""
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
    """Return the name of the input array, the inputs, and their labels."""
    with _opened(path) as archive:
        stored = {info.filename.removesuffix(".npy"): info for info in archive.infolist()}
        input_name = _choose_array(list(stored), _INPUT_NAMES, split, path)
        size = stored[input_name].file_size
        label_entry = None
        if labelled:
            label_entry = stored[_choose_array(list(stored), _LABEL_NAMES, split, path)]
            size += label_entry.file_size
        if size > MAX_UNPACKED_BYTES:
            raise InputError(
                f"{path}: it unpacks to more than {MAX_UNPACKED_BYTES // 2**30} GiB. "
                "Store the images in class folders, which have no limit."
            )
        labels = None if label_entry is None else _whole(archive.open(label_entry))
        return input_name.lower(), _open_inputs(archive, stored[input_name]), labels


def _open_inputs(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> arrays.Rows:
    """Return an array in memory or, if it is large, in a temporary file."""
    if entry.file_size > _BYTES_IN_MEMORY:
        packed = archive.open(entry)
        # Later versions of the format are for records with long lists of fields.
        if np.lib.format.read_magic(packed) == (1, 0):
            shape, fortran_order, dtype = np.lib.format.read_array_header_1_0(packed)
            if not (fortran_order or dtype.hasobject):
                return _RowsOnDisk(packed, shape, dtype)
    return _whole(archive.open(entry))


def _whole(packed: IO[bytes]) -> NDArray[Any]:
    """Read a whole array into memory."""
    return np.lib.format.read_array(packed, allow_pickle=False)


def _choose_array(stored: list[str], patterns: tuple[str, ...], split: str, path: Path) -> str:
    """Return the one stored name that matches a pattern."""
    wanted = [pattern.format(split=split) for pattern in patterns]
    found = [name for name in stored if name.strip().lower() in wanted]
    if len(found) != 1:
        raise InputError(
            f"{path}: it needs exactly one array named {' or '.join(wanted)}, and it has "
            f"{', '.join(map(repr, stored)) or 'none'}. Save it as numpy.savez(path, images=..., "
            "labels=...), or with features=... for rows of numbers."
        )
    return found[0]
