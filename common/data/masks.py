"""Segmentation masks: the classes that their values name, and how they lie on their images."""

from collections.abc import Callable, Sequence
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from fedtally.common.data.diagnostics import Diagnostics
from fedtally.common.data.labels import indices_among
from fedtally.common.errors import InputError
from fedtally.common.tasks.pixel_sample import MAX_MASK_CLASSES
from fedtally.common.util.arrays import Integers
from fedtally.common.util.wording import listing

Shape = tuple[int, ...]

_WHITES: Final = (255, 65535)
_ONE_VALUE: Final = "Give each pixel its class's number, and resize by the nearest neighbour."


def mask_classes(source: object, masks: NDArray[Any]) -> tuple[str, ...]:
    """Return the classes that the masks' values name. Black and white are 0 and 1."""
    values = _distinct_values(source, masks)
    if len(values) == 1:
        raise InputError(f"{source}: its masks are {values[0]} throughout. Add some that aren't.")
    if len(values) > MAX_MASK_CLASSES:
        raise InputError(
            f"{source}: its masks hold {len(values):,} values, and a study can have "
            f"{MAX_MASK_CLASSES} classes. {_ONE_VALUE}"
        )
    return ("0", "1") if _is_black_and_white(values) else tuple(map(str, values))


def mask_indices(
    source: object,
    masks: NDArray[Any],
    classes: Sequence[str],
    where: Callable[[Integers], str],
    diagnostics: Diagnostics,
) -> Integers:
    """Return each pixel's index among `classes`, as uint8. `where` names some of the masks."""
    values = _distinct_values(source, masks)
    if not any(map(str.isdecimal, classes)):  # the study has named its classes
        classes = [str(index) for index in range(len(classes))]
    indices = np.array(indices_among(map(str, values), classes))
    if len(classes) == 2 and indices.min() < 0 and _is_black_and_white(values):
        indices = np.sign(values)
    if indices.min() < 0:
        unknown = np.array(values)[indices < 0]
        rows = np.flatnonzero([np.isin(mask, unknown).any() for mask in masks])
        diagnostics.faults.append(
            f"{source}: its masks hold {listing(list(map(str, unknown)))}, in {where(rows)}, and "
            f"the study's classes are {listing(classes, most=12)}. {_ONE_VALUE}"
        )
    encoded = np.empty(masks.shape, np.uint8)
    for row, mask in enumerate(masks):  # one at a time, since an index takes 8 bytes
        encoded[row] = indices.clip(min=0)[np.searchsorted(values, mask)]
    return encoded


def shape_under_masks(source: object, image: Shape, mask: Shape) -> Shape:
    """Return an example's shape as (channels, *sides). The sides are those of its mask."""
    if len(mask) == 3 and mask[-1] == 3 and image == mask:
        raise InputError(
            f"{source}: its masks have the shape {list(mask)}, as colour pictures do. Give one "
            "value a pixel. For volumes of three slices, put the depth before the height."
        )
    for sides in _possible_sides(mask):
        if image == sides:
            return (1, *sides)
        if image[1:] == sides:
            return image
        if image[:-1] == sides:
            return (image[-1], *sides)
    raise InputError(
        f"{source}: its examples have the shape {list(image)}, and its masks {list(mask)}. Give "
        "each image or volume a mask of its own size, with one value a pixel."
    )


def with_channels_first(batch: NDArray[Any], shape: Shape) -> NDArray[Any]:
    """Return a batch as (examples, *shape), if it differs only in its axis of channels."""
    channels, *sides = shape
    if batch.shape[1:] == shape:
        return batch
    if list(batch.shape[1:]) == sides:
        return batch[:, None]
    return np.moveaxis(batch, -1, 1) if list(batch.shape[1:]) == [*sides, channels] else batch


def without_channel(source: object, masks: NDArray[Any], sides: Shape) -> NDArray[Any]:
    """Return masks as (examples, *sides). They may come with a channel of 1, first or last."""
    if sides not in _possible_sides(masks.shape[1:]):
        raise InputError(
            f"{source}: its masks have the shape {list(masks.shape[1:])}, and the study's have "
            f"{list(sides)}. Save them in that shape, with one value a pixel."
        )
    return masks.reshape(len(masks), *sides)


def _possible_sides(mask: Shape) -> list[Shape]:
    """Return the sides of the images or volumes that a mask may be for, the likeliest first."""
    possible = []
    if mask[:1] == (1,):
        possible.append(mask[1:])
    if mask[-1:] == (1,):
        possible.append(mask[:-1])
    return [sides for sides in (*possible, mask) if len(sides) in (2, 3)]


def _distinct_values(source: object, masks: NDArray[Any]) -> list[int]:
    """Return the values in the masks, in order."""
    if masks.dtype.kind not in "biuf" or not masks.size:
        raise InputError(f"{source}: its masks must hold numbers.")
    values = np.unique(np.concatenate([np.unique(mask) for mask in masks])).astype(np.float64)
    is_class = np.isfinite(values) & (values == values.round()) & (values >= 0)
    if not is_class.all():
        raise InputError(
            f"{source}: its masks hold {values[~is_class][0]:g}, and a class is a whole number "
            f"from 0. {_ONE_VALUE}"
        )
    return [int(value) for value in values]


def _is_black_and_white(values: Sequence[int]) -> bool:
    return any(set(values) <= {0, white} for white in _WHITES)
