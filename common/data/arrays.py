"""Reading examples from an array of inputs and an array of labels."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from fedtally.common.data.array_targets import FROM_0, ArrayTargets
from fedtally.common.data.diagnostics import (
    Diagnostics,
    no_examples_error,
    rows_in_words,
)
from fedtally.common.data.examples import NO_LABEL, Description, Examples, Hints
from fedtally.common.data.fields import JoinedFields, fields_of, fields_setting, require_numbers
from fedtally.common.data.masks import shape_under_masks, with_channels_first, without_channel
from fedtally.common.data.rows import Rows
from fedtally.common.data.spec import DataSettings, InputField, InputKind
from fedtally.common.errors import InputError
from fedtally.common.tasks.registry import TASK_TYPES
from fedtally.common.util.arrays import Floats, Integers
from fedtally.common.util.wording import listing

Inputs = Rows | Mapping[str, Rows]
"""One array, or several by their names."""

_VALUES_PER_CHUNK: Final = 2**22


def describe(
    source: object, inputs: Inputs, targets: ArrayTargets | None, as_images: bool, hints: Hints
) -> Description:
    """Return the shape and targets that a study of these arrays would have."""
    task = TASK_TYPES[hints.task]
    fields: tuple[InputField, ...] = ()
    if isinstance(inputs, Mapping):
        require_numbers(source, inputs)
        fields = fields_of(inputs)
        inputs = JoinedFields(source, inputs, fields)
    _require_rows(source, inputs)
    shape = inputs.shape[1:]
    if task.has_masks and targets is not None:
        shape = shape_under_masks(source, shape, targets.values.shape[1:])
    elif as_images:
        shape = _channels_first(inputs[np.arange(1)], source).shape[1:]
    # A volume has no white: its values, such as a CT's, reach the model as they are.
    kind: InputKind = "images" if as_images and len(shape) == 3 else "features"
    found = {"classes": ()} if targets is None else task.describe(targets)
    described = Description.of_targets(kind, shape, found | fields_setting(fields))
    return replace(described, notes=() if targets is None else tuple(targets.diagnostics.notes))


def read(
    source: object,
    given_inputs: Inputs,
    targets: ArrayTargets | None,
    spec: DataSettings,
    diagnostics: Diagnostics,
) -> Examples:
    """Return the arrays as examples. Images are scaled to [0, 1], with their channels first."""
    if spec.input == "table":
        raise InputError(f"{source}: it holds arrays, and the study takes a table. Export one.")
    inputs = _as_one_array(source, given_inputs, spec)
    _require_rows(source, inputs)
    count = inputs.shape[0]
    task = spec.task_type
    is_image = spec.input == "images"

    def arranged(rows: Integers) -> NDArray[Any]:
        if task.has_masks:
            return with_channels_first(inputs[rows], spec.shape)
        if is_image and inputs.shape[1:] != spec.shape:
            return _channels_first(inputs[rows], source)
        return inputs[rows]

    shape = arranged(np.arange(1)).shape[1:]
    if shape != spec.shape:
        diagnostics.faults.append(
            f"{source}: its examples have the shape {list(shape)}, and the study's have "
            f"{list(spec.shape)}. Save them in the study's shape."
        )
    white = _white_level(inputs.dtype) if is_image else None
    diagnostics.faults += _faults_in_values(source, inputs, white)

    def batch(rows: Integers) -> Floats:
        with np.errstate(over="ignore"):  # already a fault
            return arranged(rows).astype(np.float32, order="C") / np.float32(white or 1)

    if targets is None:
        return Examples(str(source), spec, np.full(count, NO_LABEL), batch)
    if task.has_masks:
        targets = replace(targets, values=without_channel(source, targets.values, spec.shape[1:]))
    encoded = task.encode(targets)
    if len(encoded) != count:
        raise InputError(
            f"{source}: {count:,} examples and {len(encoded):,} labels. The two must match."
        )
    return Examples(str(source), spec, encoded, batch)


def _as_one_array(source: object, inputs: Inputs, spec: DataSettings) -> Rows:
    """Return the inputs as one array, which joins the study's fields if it has any."""
    if spec.fields:
        return JoinedFields(source, inputs if isinstance(inputs, Mapping) else {}, spec.fields)
    if isinstance(inputs, Mapping):
        names = listing(list(map(repr, inputs)))
        raise InputError(f"{source}: it holds {names}, and the study takes one input.")
    return inputs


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
            "images. Save it as N x height x width, with or without channels. Save volumes as "
            "features=, for a model of your own."
        )
    return images if images.shape[1] < images.shape[3] else images.transpose(0, 3, 1, 2)


def _white_level(dtype: np.dtype[Any]) -> int:
    """Return the value of a white pixel in images of this type."""
    if dtype.kind in "fb":
        return 1
    return 65535 if dtype.kind == "u" and dtype.itemsize == 2 else 255
