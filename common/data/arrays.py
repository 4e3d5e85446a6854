"""Examples as an array of inputs and an array of labels."""

from collections.abc import Iterator
from typing import Any, Final, Protocol

import numpy as np
from numpy.typing import NDArray

from fedtally.common.data.diagnostics import Diagnostics, class_numbers, no_examples, rows_in_words
from fedtally.common.data.examples import NO_LABEL, Description, Examples
from fedtally.common.data.labels import class_names
from fedtally.common.data.spec import DataSettings
from fedtally.common.errors import InputError
from fedtally.common.util.arrays import Floats, Integers

_FROM_0: Final = "(counting from 0)"
_VALUES_A_SPAN: Final = 2**22


class Rows(Protocol):
    """As much of an array as is needed here, so that its rows can stay on disk."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...
    def __getitem__(self, rows: Integers, /) -> NDArray[Any]: ...


def describe(
    source: object, inputs: Rows, labels: NDArray[Any] | None, as_images: bool
) -> Description:
    _require_rows(source, inputs)
    shape = _channels_first(inputs[np.arange(1)], source).shape if as_images else inputs.shape
    classes = () if labels is None else _distinct(source, labels)[0]
    return Description(
        "images" if as_images else "features", shape[1:], class_names(filter(str.strip, classes))
    )


def read(
    source: object,
    inputs: Rows,
    labels: NDArray[Any] | None,
    spec: DataSettings,
    diagnostics: Diagnostics,
) -> Examples:
    if spec.input == "table":
        raise InputError(f"{source}: it holds arrays, and the study takes a table. Export one.")
    _require_rows(source, inputs)
    count, is_image = inputs.shape[0], spec.input == "images"
    needs_turning = is_image and inputs.shape[1:] != spec.shape
    first = inputs[np.arange(1)]
    shape = (_channels_first(first, source) if needs_turning else first).shape[1:]
    if shape != spec.shape:
        diagnostics.faults.append(
            f"{source}: its examples have the shape {list(shape)}, and the study's have "
            f"{list(spec.shape)}. Save them in the study's shape."
        )
    white = _white_level(inputs.dtype) if is_image else None
    diagnostics.faults += _faults_in_values(source, inputs, white)

    def batch(rows: Integers) -> Floats:
        values = _channels_first(inputs[rows], source) if needs_turning else inputs[rows]
        with np.errstate(over="ignore"):  # already a fault
            return values.astype(np.float32, order="C") / np.float32(white or 1)

    if labels is None:
        return Examples(str(source), spec, np.full(count, NO_LABEL), batch)
    spellings, positions = _distinct(source, labels)

    def where(place: int) -> str:
        return f"{rows_in_words(np.flatnonzero(positions == place))} {_FROM_0}"

    numbers = class_numbers(spellings, spec.classes, source, where, diagnostics)[positions]
    if len(numbers) != count:
        raise InputError(
            f"{source}: {count:,} examples and {len(numbers):,} labels. The two must match."
        )
    return Examples(str(source), spec, numbers, batch)


def _require_rows(source: object, inputs: Rows) -> None:
    if 0 in inputs.shape:
        raise no_examples(source)
    if len(inputs.shape) < 2 or inputs.dtype.kind not in "biuf":
        raise InputError(f"{source}: its inputs must hold numbers, with a row for each example.")


def _faults_in_values(source: object, inputs: Rows, white: int | None) -> Iterator[str]:
    if inputs.dtype.kind != "f" and white is None:
        return
    count, size = inputs.shape[0], max(1, _VALUES_A_SPAN // int(np.prod(inputs.shape[1:])))
    lows, highs = np.empty(count), np.empty(count)
    for rows in np.split(np.arange(count), range(size, count, size)):
        values = inputs[rows].reshape(len(rows), -1)
        lows[rows], highs[rows] = values.min(axis=1), values.max(axis=1)
    finite = np.maximum(-lows, highs) <= np.finfo(np.float32).max
    if not finite.all():
        yield (
            f"{source}: a value is NaN or infinite in {rows_in_words(np.flatnonzero(~finite))} "
            f"{_FROM_0}. Fill it in, or remove the example."
        )
    if white and (outside := finite & ((lows < 0) | (highs > white))).any():
        yield (
            f"{source}: its {inputs.dtype} images run from {lows[finite].min():g} to "
            f"{highs[finite].max():g}, outside 0 to {white}, first in row {outside.argmax()} "
            f"{_FROM_0}. Save them as uint8, as uint16, or as floats from 0 to 1."
        )


def _distinct(source: object, labels: NDArray[Any]) -> tuple[list[str], Integers]:
    """The distinct labels as text, and which of them each example has."""
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.ndim != 1:
        raise InputError(
            f"{source}: its labels have the shape {list(labels.shape)}. Give one label an example."
        )
    if labels.dtype.kind == "f" and not (np.isfinite(labels) & (labels == labels.round())).all():
        raise InputError(f"{source}: some labels are NaN or fractions. A label names a class.")
    if labels.dtype.kind == "O":
        from pandas import isna

        labels = np.where(isna(labels), "", labels).astype(str)
    distinct, positions = np.unique(labels, return_inverse=True)
    try:
        return [
            x.decode() if isinstance(x, bytes) else str(x) for x in distinct.tolist()
        ], positions
    except UnicodeDecodeError as error:
        raise InputError(f"{source}: its labels are not UTF-8. Save them as strings.") from error


def _channels_first(images: NDArray[Any], source: object) -> NDArray[Any]:
    if images.ndim == 3:
        return images[:, None]
    if images.ndim != 4:
        raise InputError(
            f"{source}: an array with rows of shape {list(images.shape[1:])} is not a stack of "
            "images. Save it as N x height x width, with or without channels."
        )
    return images if images.shape[1] < images.shape[3] else images.transpose(0, 3, 1, 2)


def _white_level(dtype: np.dtype[Any]) -> int:
    if dtype.kind in "fb":
        return 1
    return 65535 if dtype.kind == "u" and dtype.itemsize == 2 else 255
