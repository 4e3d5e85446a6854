"""Finding the names that a torch Dataset gives its class numbers, through any wrappers.

ImageFolder numbers only the classes that its site has, so its numbers mean nothing elsewhere.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from torch.utils.data import ConcatDataset, Dataset, Subset

from fedtally.common.errors import InputError


def stated_classes(source: object, dataset: Any) -> list[str]:
    """Return the classes of a Dataset that has them itself, or inside torch's own wrappers."""
    if isinstance(dataset, Subset):
        return stated_classes(source, dataset.dataset)
    if isinstance(dataset, ConcatDataset):
        return agreed_classes(source, [stated_classes(source, part) for part in dataset.datasets])
    return _own_classes(dataset)


def agreed_classes(source: object, by_part: list[list[str]]) -> list[str]:
    """Return the classes that all the parts of a Dataset have."""
    if any(classes != by_part[0] for classes in by_part):
        raise InputError(
            f"{source}: its parts have different classes, and so number them differently. "
            "Give the parts the same classes, or labels that are the classes' names."
        )
    return by_part[0] if by_part else []


class Watched:
    """Stands in for a Dataset inside a wrapper, and keeps the examples that are taken from it."""

    watched: Any
    taken: list[Any]

    def __init__(self, dataset: Any) -> None:
        vars(self).update(watched=dataset, taken=[])

    def __len__(self) -> int:
        return len(self.watched)

    def __getitem__(self, index: Any) -> Any:
        self.taken.append(self.watched[index])
        return self.taken[-1]

    def __getattr__(self, name: str) -> Any:
        return getattr(self.watched, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.watched, name, value)  # some wrappers set the transform for each example


@contextmanager
def watching_inside(wrapper: Any) -> Iterator[list[Watched]]:
    """Watch each Dataset with classes that the wrapper holds, until the block ends.

    Only that shows whether a wrapper hands the numbers on as they are, or has renumbered them.
    """
    held = [(holder, key, holder[key]) for holder, key in _with_classes(wrapper, set())]
    try:
        for holder, key, dataset in held:
            holder[key] = Watched(dataset)
        yield [holder[key] for holder, key, _ in held]
    finally:
        for holder, key, dataset in held:
            holder[key] = dataset


def _with_classes(wrapper: Any, seen: set[int]) -> Iterator[tuple[Any, Any]]:
    """Yield the dict or list, and the key in it, of each Dataset with classes at any depth."""
    seen.add(id(wrapper))
    attributes = getattr(wrapper, "__dict__", {})
    places: list[tuple[Any, Any]] = [(attributes, name) for name in attributes]
    for value in attributes.values():
        if isinstance(value, list) and value and isinstance(value[0], Dataset):
            places += [(value, index) for index in range(len(value))]
    for holder, key in places:
        inner = holder[key]
        is_indexable = hasattr(type(inner), "__getitem__") and hasattr(inner, "__dict__")
        if not is_indexable or hasattr(type(inner), "columns"):  # a table's column may be "classes"
            continue
        if _own_classes(inner):
            yield holder, key
        elif id(inner) not in seen:
            yield from _with_classes(inner, seen)


def _own_classes(dataset: Any) -> list[str]:
    if getattr(dataset, "target_transform", None) is not None:
        return []
    classes = getattr(dataset, "classes", ())
    return list(map(str, classes)) if isinstance(classes, Iterable) else []
