"""Reading examples from an array of inputs and an array of labels."""

from collections.abc import Iterator
from typing import Any, Final, Protocol

import numpy as np
from numpy.typing import NDArray

from fedtally.common.data.array_targets import FROM_0, ArrayTargets
from fedtally.common.data.diagnostics import (
    Diagnostics,
    no_examples_error,
    rows_in_words,
)
from fedtally.common.data.examples import NO_LABEL, Description, Examples, Hints
from fedtally.common.data.spec import DataSettings, InputKind
from fedtally.common.errors import InputError
from fedtally.common.tasks.registry import TASK_TYPES
from fedtally.common.util.arrays import Floats, Integers

_VALUES_PER_CHUNK: Final = 2**22


class Rows(Protocol):
    """The parts of an array that this reader needs, so that the rows can stay on disk."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of rows, and then the shape of one."""

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the values."""

    def __getitem__(self, rows: Integers, /) -> NDArray[Any]: ...


def describe(
    source: object, inputs: Rows, labels: NDArray[Any] | None, as_images: bool, hints: Hints
) -> Description:
    """Return the shape and classes that a study of these arrays would have."""
    _require_rows(source, inputs)
    shape = _channels_first(inputs[np.arange(1)], source).shape if as_images else inputs.shape
    kind: InputKind = "images" if as_images else "features"
    if labels is None:
        return Description(kind, shape[1:], ())
    # A target's faults are found again, with all the others, when the data is read.
    targets = ArrayTargets(source, labels, Diagnostics())
    return Description.of_targets(kind, shape[1:], TASK_TYPES[hints.task].describe(targets))


def read(
    source: object,
    inputs: Rows,
    labels: NDArray[Any] | None,
    spec: DataSettings,
    diagnostics: Diagnostics,
) -> Examples:
    """Return the arrays as examples. Images are scaled to [0, 1], with their channels first."""
    if spec.input == "table":
        raise InputError(f"{source}: it holds arrays, and the study takes a table. Export one.")
    _require_rows(source, inputs)
    count = inputs.shape[0]
    is_image = spec.input == "images"
    needs_channels_first = is_image and inputs.shape[1:] != spec.shape
    first = inputs[np.arange(1)]
    shape = (_channels_first(first, source) if needs_channels_first else first).shape[1:]
    if shape != spec.shape:
        diagnostics.faults.append(
            f"{source}: its examples have the shape {list(shape)}, and the study's have "
            f"{list(spec.shape)}. Save them in the study's shape."
        )
    white = _white_level(inputs.dtype) if is_image else None
    diagnostics.faults += _faults_in_values(source, inputs, white)

    def batch(rows: Integers) -> Floats:
        values = _channels_first(inputs[rows], source) if needs_channels_first else inputs[rows]
        with np.errstate(over="ignore"):  # already a fault
            return values.astype(np.float32, order="C") / np.float32(white or 1)

    if labels is None:
        return Examples(str(source), spec, np.full(count, NO_LABEL), batch)
    targets = spec.task_type.encode(ArrayTargets(source, labels, diagnostics))
    if len(targets) != count:
        raise InputError(
            f"{source}: {count:,} examples and {len(targets):,} labels. The two must match."
        )
    return Examples(str(source), spec, targets, batch)


def _require_rows(source: object, inputs: Rows) -> None:
    if 0 in inputs.shape:
        raise no_examples_error(source)
    if len(inputs.shape) < 2 or inputs.dtype.kind not in "biuf":
        raise InputError(f"{source}: its inputs must hold numbers, with a row for each example.")


def _faults_in_values(source: object, inputs: Rows, white: int | None) -> Iterator[str]:
    """Yield a fault for values that are not finite, and for pixels outside 0 to `white`."""
    if inputs.dtype.kind != "f" and white is None:
        return
    count = inputs.shape[0]
    size = max(1, _VALUES_PER_CHUNK // int(np.prod(inputs.shape[1:])))
    lows = np.empty(count)
    highs = np.empty(count)
    for rows in np.split(np.arange(count), range(size, count, size)):
        values = inputs[rows].reshape(len(rows), -1)
        lows[rows] = values.min(axis=1)
        highs[rows] = values.max(axis=1)
    finite = np.maximum(-lows, highs) <= np.finfo(np.float32).max
    if not finite.all():
        yield (
            f"{source}: a value is NaN or infinite in {rows_in_words(np.flatnonzero(~finite))} "
            f"{FROM_0}. Fill it in, or remove the example."
        )
    if white is None:
        return
    outside = finite & ((lows < 0) | (highs > white))
    if outside.any():
        yield (
            f"{source}: its {inputs.dtype} images run from {lows[finite].min():g} to "
            f"{highs[finite].max():g}, outside 0 to {white}, first in row {outside.argmax()} "
            f"{FROM_0}. Save them as uint8, as uint16, or as floats from 0 to 1."
        )


def _channels_first(images: NDArray[Any], source: object) -> NDArray[Any]:
    """Return images as (N, C, H, W). Of their first and last axes, the shorter is C."""
    if images.ndim == 3:
        return images[:, None]
    if images.ndim != 4:
        raise InputError(
            f"{source}: an array with rows of shape {list(images.shape[1:])} is not a stack of "
            "images. Save it as N x height x width, with or without channels."
        )
    return images if images.shape[1] < images.shape[3] else images.transpose(0, 3, 1, 2)


def _white_level(dtype: np.dtype[Any]) -> int:
    """Return the value of a white pixel in images of this type."""
    if dtype.kind in "fb":
        return 1
    return 65535 if dtype.kind == "u" and dtype.itemsize == 2 else 255
