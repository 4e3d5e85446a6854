"""Splitting one item of a torch Dataset into its inputs and its target."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from fedtally.common.data.target_names import input_names, target_names
from fedtally.common.tasks.task_type import TaskType
from fedtally.common.util.arrays import Arrays, Floats


class Item(NamedTuple):
    """One example, as a Dataset gives it."""

    inputs: Floats | Arrays
    """One array, or several by their names."""
    target: str | NDArray[Any] | None
    """A label as text if the task has classes, and otherwise an array. None if it has none."""


def split_item(item: Any, task: type[TaskType], by_name: bool) -> Item:
    """Split a pair, a dict or a bare tensor. With `by_name`, a lone input keeps its name."""
    if isinstance(item, Mapping):
        inputs, targets = _split_dict(item, task, by_name)
    else:
        inputs, *targets = item if isinstance(item, (tuple, list)) else [item]
    most_targets = 1 if task.has_classes or task.has_masks else 2  # a time and an event
    if len(targets) > most_targets:
        raise TypeError(f"it has {len(targets) + 1} parts")
    if not isinstance(inputs, Mapping):
        values = torch.as_tensor(inputs).detach().float().cpu().numpy()
        return Item(values, _target_of(targets, task))
    arrays = {name: _as_array(value) for name, value in inputs.items() if not _is_text(value)}
    if not arrays:
        raise TypeError("none of its inputs holds numbers")
    return Item(arrays, _target_of(targets, task))


def _split_dict(
    item: Mapping[str, Any], task: type[TaskType], by_name: bool
) -> tuple[Any, list[Any]]:
    """Return a dict's inputs, and the parts of its target."""
    targets = [item[name] for name in target_names(item, task.has_masks)]
    inputs = {name: item[name] for name in input_names(item, task.has_masks)}
    if by_name:
        return inputs, targets
    if len(item) == 2 and len(inputs) != 1:  # the names don't say which is which
        first, second = item.values()
        if not inputs or task.has_masks or _as_array(second).size == 1:
            return first, [second]
    numeric = [value for value in inputs.values() if not _is_text(value)]
    return numeric[0] if len(numeric) == 1 else inputs, targets


def _target_of(parts: list[Any], task: type[TaskType]) -> str | NDArray[Any] | None:
    if not parts:
        return None
    if len(parts) > 1:
        return np.concatenate([_as_array(part).ravel() for part in parts])
    [target] = parts
    if task.has_classes:
        return str(target.item() if hasattr(target, "item") else target)
    return _as_array(target)


def _as_array(value: Any) -> NDArray[Any]:
    if not isinstance(value, torch.Tensor):
        return np.array(value)
    tensor = value.detach().cpu()
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy().copy()


def _is_text(value: Any) -> bool:
    """Tell whether this is text, such as the sentence or the path that an example came from."""
    first = value[0] if isinstance(value, (list, tuple)) and value else value
    return isinstance(first, (str, bytes))
