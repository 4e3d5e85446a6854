"""Examples in a NumPy archive."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedtally.common.arrays import Floats, Integers
from fedtally.common.datasets.examples import NO_LABEL, Description, Examples
from fedtally.common.datasets.labels import class_names, class_numbers
from fedtally.common.errors import InputError
from fedtally.common.limits import MAX_UNPACKED_BYTES
from fedtally.common.settings import DataSettings, InputKind

_INPUT_NAMES = ("images", "features", "x", "{split}_images", "x_{split}")
_LABEL_NAMES = ("labels", "y", "{split}_labels", "y_{split}")


def describe(path: Path, split: str) -> Description:
    with _opened(path) as archive:
        labelled = len(archive.namelist()) > 1
    name, inputs, labels = _load(path, split, labelled)
    is_image = name.endswith("images") or (name != "features" and inputs.ndim > 2)
    kind: InputKind = "images" if is_image else "features"
    shape = (_channels_first(inputs, path) if is_image else inputs).shape[1:]
    return Description(kind, shape, class_names(_distinct(labels, path)[0] if labelled else ()))


def read(path: Path, spec: DataSettings, split: str, labelled: bool) -> Examples:
    _, inputs, labels = _load(path, split, labelled)
    if spec.input == "images" and inputs.shape[1:] != spec.shape:
        inputs = _channels_first(inputs, path)
    if inputs.shape[1:] != spec.shape:
        raise InputError(
            f"{path}: its examples have the shape {list(inputs.shape[1:])}, and the study's "
            f"have {list(spec.shape)}. Save them in the study's shape."
        )
    largest = np.finfo(np.float32).max
    if inputs.dtype.kind == "f" and (bad := ~(np.abs(inputs) <= largest)).any():
        row = int(bad.reshape(len(bad), -1).any(axis=1).argmax())
        raise InputError(
            f"{path}: example {row} (counting from 0) has a value that is NaN or infinite. "
            "Fill it in, or remove the example."
        )
    white = _white_level(inputs, path) if spec.input == "images" else 1

    def batch(rows: Integers) -> Floats:
        return inputs[rows].astype(np.float32, order="C") / np.float32(white)

    if not labelled:
        return Examples(path, spec, labels, batch)
    spellings, positions = _distinct(labels, path)
    numbers = np.array(class_numbers(spellings, spec.classes, path), dtype=np.int64)
    return Examples(path, spec, numbers[positions], batch)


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


def _load(path: Path, split: str, labelled: bool) -> tuple[str, NDArray[Any], NDArray[Any]]:
    """The name of the input array, the inputs, and a label for each."""
    with _opened(path) as archive:
        stored = {info.filename.removesuffix(".npy"): info for info in archive.infolist()}
        wanted = (_INPUT_NAMES, _LABEL_NAMES) if labelled else (_INPUT_NAMES,)
        names = [_choose(list(stored), patterns, split, path) for patterns in wanted]
        if sum(stored[name].file_size for name in names) > MAX_UNPACKED_BYTES:
            raise InputError(
                f"{path}: it unpacks to more than {MAX_UNPACKED_BYTES // 2**30} GiB. "
                "Store the images in class folders, which are read a batch at a time."
            )
        inputs, *given = (
            np.lib.format.read_array(archive.open(stored[name]), allow_pickle=False)
            for name in names
        )

    labels = given[0] if given else np.full(inputs.shape[:1] or 0, NO_LABEL)
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.ndim != 1:
        raise InputError(
            f"{path}: {names[1]!r} has the shape {list(labels.shape)}. Save one label an example."
        )
    if not labels.size or not inputs.size:
        raise InputError(f"{path}: it holds no examples. Add some, or remove the file.")
    if inputs.ndim < 2 or inputs.dtype.kind not in "biuf":
        raise InputError(f"{path}: {names[0]!r} must hold numbers, with a row for each example.")
    if len(inputs) != len(labels):
        raise InputError(
            f"{path}: {len(inputs):,} examples and {len(labels):,} labels. The two must match."
        )
    return names[0].lower(), inputs, labels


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


def _distinct(labels: NDArray[Any], path: Path) -> tuple[list[str], Integers]:
    """The distinct labels as text, and which of them each example has."""
    if labels.dtype.kind == "f" and not (np.isfinite(labels) & (labels == labels.round())).all():
        raise InputError(f"{path}: some labels are NaN or fractions. A label names a class.")
    distinct, positions = np.unique(labels, return_inverse=True)
    try:
        spellings = [x.decode() if isinstance(x, bytes) else str(x) for x in distinct.tolist()]
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: its labels are not UTF-8. Save them as strings.") from error
    if not all(spelling.strip() for spelling in spellings):
        raise InputError(f"{path}: some labels are blank. Label or remove those examples.")
    return spellings, positions


def _channels_first(images: NDArray[Any], path: Path) -> NDArray[Any]:
    if images.ndim == 3:
        return images[:, None]
    if images.ndim != 4:
        raise InputError(
            f"{path}: an array of shape {list(images.shape)} is not a stack of images. Save it as "
            "N x height x width, with or without channels."
        )
    return images if images.shape[1] < images.shape[3] else images.transpose(0, 3, 1, 2)


def _white_level(images: NDArray[Any], path: Path) -> int:
    if images.dtype.kind in "fb":
        white = 1
    else:
        white = 65535 if images.dtype.kind == "u" and images.dtype.itemsize == 2 else 255
    if images.min() < 0 or images.max() > white:
        raise InputError(
            f"{path}: its {images.dtype} images run from {images.min():g} to {images.max():g}, "
            f"outside 0 to {white}. Save them as uint8, as uint16, or as floats from 0 to 1."
        )
    return white
