"""Named inputs, such as input_ids and attention_mask, which an example holds as one float32 row."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from fedtally.common.data.rows import Rows
from fedtally.common.data.spec import InputField
from fedtally.common.errors import InputError
from fedtally.common.util.arrays import Floats, Integers
from fedtally.common.util.wording import listing

PAD: Final = 'Pad every example to one length, as with padding="max_length" and truncation=True.'

_LARGEST_EXACT: Final = 2**24  # float32 skips whole numbers beyond it


def fields_of(arrays: Mapping[str, Rows]) -> tuple[InputField, ...]:
    """Return the fields that these arrays make. Each has a row for each example."""
    return tuple(
        InputField(name=name, shape=array.shape[1:], integer=array.dtype.kind != "f")
        for name, array in arrays.items()
    )


def fields_setting(fields: Sequence[InputField]) -> dict[str, Any]:
    """Return the `[data]` setting that lists these fields, or nothing if there are none."""
    return {"fields": [field.model_dump() for field in fields]} if fields else {}


def require_numbers(source: object, arrays: Mapping[str, Rows]) -> None:
    """Raise an `InputError` unless the arrays hold numbers, for as many examples each."""
    for name, array in arrays.items():
        if array.dtype.kind == "O":
            raise InputError(f"{source}: {name!r} is not an array of numbers. {PAD}")
        if array.dtype.kind not in "biuf" or not array.shape or 0 in array.shape:
            raise InputError(f"{source}: {name!r} must hold numbers, with a row for each example.")
    if len({array.shape[0] for array in arrays.values()}) > 1:
        counts = listing([f"{array.shape[0]:,} in {name!r}" for name, array in arrays.items()])
        raise InputError(f"{source}: its inputs differ in their number of examples: {counts}.")


@dataclass(frozen=True)
class JoinedFields:
    """Named arrays as `Rows`: each example's fields, flattened and joined in the study's order."""

    source: object
    arrays: Mapping[str, Rows]
    """Any that are not among `fields` are ignored."""
    fields: Sequence[InputField]

    def __post_init__(self) -> None:
        if lacking := [repr(field.name) for field in self.fields if field.name not in self.arrays]:
            raise InputError(f"{self.source}: it lacks {listing(lacking)}, which the model takes.")
        require_numbers(self.source, {field.name: self.arrays[field.name] for field in self.fields})
        for field in self.fields:
            shape = self.arrays[field.name].shape[1:]
            if shape != field.shape:
                raise InputError(
                    f"{self.source}: {field.name!r} has the shape {list(shape)}, and the study's "
                    f"has {list(field.shape)}. {PAD}"
                )

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of examples, and of values in each."""
        return self.arrays[self.fields[0].name].shape[0], sum(field.width for field in self.fields)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the joined values."""
        return np.dtype(np.float32)

    def __getitem__(self, rows: Integers, /) -> Floats:
        parts = [self._as_floats(field, self.arrays[field.name][rows]) for field in self.fields]
        return np.concatenate([part.reshape(len(rows), -1) for part in parts], axis=1)

    def _as_floats(self, field: InputField, values: NDArray[Any]) -> Floats:
        if field.integer:
            numbers = values.astype(np.float64)
            is_exact = (np.abs(numbers) <= _LARGEST_EXACT) & (numbers == numbers.round())
            if not is_exact.all():
                raise InputError(
                    f"{self.source}: {field.name!r} holds {values[~is_exact][0]}, and must hold "
                    f"whole numbers within {_LARGEST_EXACT:,} of 0. Renumber it, or leave it out."
                )
        with np.errstate(over="ignore"):  # the reader refuses what is infinite
            return values.astype(np.float32)
