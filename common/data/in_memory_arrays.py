"""Reading arrays that a program gives: a pair (inputs, labels), or a dict of named arrays."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedtally.common.data import arrays
from fedtally.common.data.array_targets import ArrayTargets
from fedtally.common.data.diagnostics import Diagnostics
from fedtally.common.data.examples import Description, Examples, Hints
from fedtally.common.data.fields import PAD
from fedtally.common.data.spec import DataSettings
from fedtally.common.data.target_names import (
    column_names,
    input_names,
    joined_targets,
    ordered_columns,
    target_names,
)
from fedtally.common.errors import InputError
from fedtally.common.tasks.registry import TASK_TYPES
from fedtally.common.util.arrays import Arrays


def describe(source: object, given: Any, labels: Any, hints: Hints) -> Description:
    """Return the shape and targets that a study of these arrays would have."""
    inputs, labels = _split(source, given, labels, TASK_TYPES[hints.task].has_masks, by_name=False)
    as_images = False
    if not isinstance(inputs, dict):
        is_pixels = inputs.dtype in (np.uint8, np.uint16) or not hints.keep_floats
        as_images = inputs.ndim > 2 and is_pixels
    # A target's faults are found again, with all the others, when the data is read.
    targets = None if labels is None else _targets(source, labels, Diagnostics())
    return arrays.describe(source, inputs, targets, as_images, hints)


def read(
    source: object,
    given: Any,
    labels: Any,
    spec: DataSettings,
    labelled: bool,
    diagnostics: Diagnostics,
) -> Examples:
    """Return the arrays as examples."""
    task = spec.task_type
    inputs, labels = _split(source, given, labels, task.has_masks, by_name=bool(spec.fields))
    if not labelled:
        return arrays.read(source, inputs, None, spec, diagnostics)
    if labels is None:
        raise InputError(f"{source}: it has no labels. Give the pair (inputs, labels).")
    targets = _targets(source, labels, diagnostics, task.target_columns)
    return arrays.read(source, inputs, targets, spec, diagnostics)


def _split(
    source: object, given: Any, labels: Any, has_masks: bool, by_name: bool
) -> tuple[NDArray[Any] | Arrays, Any]:
    """Return the inputs and the labels. With `by_name`, a dict's lone input keeps its name."""
    if hasattr(given, "columns"):  # as bare numbers, columns in another order would pass
        raise InputError(f"{source}: give this table as a pandas DataFrame, or as a file.")
    if not isinstance(given, Mapping):
        return _as_array(source, given), labels
    named = {name: _as_field(source, name, given[name]) for name in input_names(given, has_masks)}
    # Text, such as the sentence or the path that an example came from, is no input.
    inputs = {name: array for name, array in named.items() if array.dtype.kind not in "SU"}
    if not inputs:
        raise InputError(f"{source}: none of its inputs holds numbers.")
    if labels is not None:
        return inputs, labels
    if parts := [_as_array(source, given[name]) for name in target_names(given, has_masks)]:
        labels = joined_targets(source, parts)
    return inputs if by_name or len(inputs) > 1 else inputs.popitem()[1], labels


def _as_field(source: object, name: str, given: Any) -> NDArray[Any]:
    try:
        return np.asarray(given)
    except (RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"{source}: can't make an array of {name!r}: {error} {PAD}") from error


def _as_array(source: object, given: Any) -> NDArray[Any]:
    try:
        return np.asarray(given)
    except (RuntimeError, TypeError, ValueError) as error:
        raise InputError(
            f"{source}: can't make arrays of its inputs and labels: {error}"
        ) from error


def _targets(
    source: object, labels: Any, diagnostics: Diagnostics, wanted: Sequence[str] = ()
) -> ArrayTargets:
    """Return the labels as targets. Columns that have names are put in the `wanted` order."""
    values, names = ordered_columns(source, _as_array(source, labels), column_names(labels), wanted)
    return ArrayTargets(source, values, diagnostics, names=names)
