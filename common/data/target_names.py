"""Telling the targets from the inputs by their names, in an archive, a dict or a frame."""

from collections.abc import Iterable, Sequence
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from fedtally.common.data.labels import column_key
from fedtally.common.errors import InputError
from fedtally.common.util.wording import listing

_LABELS: Final = ("label", "labels", "target", "targets", "y")
_MASKS: Final = ("mask", "masks")
_TIMES: Final = ("time", "times")
_EVENTS: Final = ("event", "events")


def target_names(names: Iterable[str], has_masks: bool) -> list[str]:
    """Return the name that holds the targets, or those of the times and the events, or none.

    A mask is a target only if the task `has_masks`. Elsewhere it is an input, as of padding.
    """
    names = list(names)
    masks = _among(names, _MASKS) if has_masks else []
    return (masks or _among(names, _LABELS))[-1:] or time_and_event(names)


def input_names(names: Iterable[str], has_masks: bool) -> list[str]:
    """Return the names that may be inputs. No second spelling of the labels is among them."""
    names = list(names)
    targets = {*target_names(names, has_masks), *_among(names, _LABELS)}
    return [name for name in names if name not in targets]


def time_and_event(names: Sequence[str]) -> list[str]:
    """Return the names of the times and of the events, if there is one of each."""
    times = _among(names, _TIMES)
    events = _among(names, _EVENTS)
    return times + events if len(times) == len(events) == 1 else []


def joined_targets(source: object, parts: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """Return the one array of targets, or the times beside the events: examples x 2."""
    if len(parts) == 1:
        return parts[0]
    times, events = parts
    if times.size != events.size:
        raise InputError(
            f"{source}: {times.size:,} times and {events.size:,} events. The two must match."
        )
    return np.column_stack([times.ravel(), events.ravel()])


def column_names(labels: Any) -> list[str]:
    """Return the names of the columns of a DataFrame or a record array, and otherwise none."""
    records = getattr(getattr(labels, "dtype", None), "names", None)
    return [str(name) for name in records or getattr(labels, "columns", ())]


def ordered_columns(
    source: object, values: NDArray[Any], names: Sequence[str], wanted: Sequence[str]
) -> tuple[NDArray[Any], Sequence[str]]:
    """Return labels and their columns' names, in the `wanted` order if both sides have names.

    Otherwise only a time and an event are put in order, and other columns go by their position.
    """
    if values.dtype.names:
        values = np.column_stack([values[name] for name in values.dtype.names])
    if not (_are_names(wanted) and _are_names(names)):
        wanted = time_and_event(names) if len(names) == 2 else ()
    if not wanted:
        return values, names
    indices = {column_key(name): index for index, name in enumerate(names)}
    if lacking := [repr(name) for name in wanted if column_key(name) not in indices]:
        raise InputError(f"{source}: its labels have no column {listing(lacking)}.")
    return values[:, [indices[column_key(name)] for name in wanted]], wanted


def _are_names(names: Sequence[str]) -> bool:
    """Tell whether these name several columns, and don't just number them."""
    return len(names) > 1 and all(names) and not all(map(str.isdecimal, names))


def _among(names: Iterable[str], wanted: Sequence[str]) -> list[str]:
    return [name for name in names if str(name).strip().lower() in wanted]
