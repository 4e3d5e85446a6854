"""Examples in the user's own torch Dataset, which reach the model just as it gives them."""

import random
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Final

import numpy as np
import torch
from torch.utils.data import ConcatDataset, IterableDataset, Subset

from fedtally.common.data.diagnostics import Diagnostics, class_numbers, no_examples, rows_in_words
from fedtally.common.data.examples import NO_LABEL, Description, Examples, InMemoryData, read_batch
from fedtally.common.data.labels import class_names, indices_among, label_text
from fedtally.common.data.spec import DataSettings
from fedtally.common.errors import InputError
from fedtally.common.util.arrays import Floats, Integers

_LABEL_KEYS: Final = ("label", "labels", "target", "y")


def describe(data: InMemoryData) -> Description:
    labels = _labels(data, diagnostics := Diagnostics())
    if diagnostics.faults:
        raise InputError(*diagnostics.faults)
    with _repeatable(0):
        shape = _item(data, 0)[0].shape
    # A dataset that names its classes numbers them for the model's outputs.
    classes = tuple(map(label_text, _own_classes(data))) or class_names(filter(None, labels))
    return Description("features", shape, classes if any(labels) else ())


def read(
    data: InMemoryData, spec: DataSettings, labelled: bool, diagnostics: Diagnostics
) -> Examples:
    if spec.input == "table":
        raise InputError(f"{data}: the study takes a table. Give a DataFrame or a path.")

    def read_one(row: int) -> Floats:
        inputs = _item(data, row)[0]
        if inputs.shape != spec.shape:
            fault = f"has the shape {list(inputs.shape)}, and the study's have {list(spec.shape)}"
        elif not np.isfinite(inputs).all():
            fault = "has a value that is NaN or infinite"
        else:
            return inputs
        raise InputError(f"{data}: example {row} (counting from 0) {fault}. Change or remove it.")

    def batch(rows: Integers) -> Floats:
        # Rows are shuffled anew in each epoch, so augmentation still varies.
        with _repeatable(zlib.crc32(rows.tobytes())):
            return read_batch(read_one, rows)

    if not labelled:
        return Examples(str(data), spec, np.full(_length(data), NO_LABEL), batch)
    labels = _labels(data, diagnostics)
    readable = np.flatnonzero([label is not None for label in labels])
    distinct, positions = np.unique([labels[row] or "" for row in readable], return_inverse=True)
    spellings = distinct.tolist()
    if -1 in indices_among(spellings, spec.classes) and not any(map(str.isdecimal, spec.classes)):
        places = {str(place): name for place, name in enumerate(spec.classes)}
        spellings = [places.get(label, label) for label in spellings]  # torch's own convention

    def where(place: int) -> str:
        return f"{rows_in_words(readable[positions == place])} (counting from 0)"

    numbers = np.full(len(labels), NO_LABEL)
    numbers[readable] = class_numbers(spellings, spec.classes, data, where, diagnostics)[positions]
    return Examples(str(data), spec, numbers, batch)


def _length(data: InMemoryData) -> int:
    dataset = data.content
    if isinstance(dataset, IterableDataset) or not all(
        hasattr(dataset, method) for method in ("__len__", "__getitem__")
    ):
        raise InputError(
            f"{data}: can't read a {type(dataset).__name__}. Give a path, a pair of arrays, a "
            "DataFrame, or a torch Dataset that has a length and can be indexed."
        )
    if not len(dataset):
        raise no_examples(data)
    return len(dataset)


def _labels(data: InMemoryData, diagnostics: Diagnostics) -> list[str | None]:
    """Blank where an example has none, and None where it can't be read."""
    names = {str(place): name for place, name in enumerate(_own_classes(data))}
    labels: list[str | None] = []
    with _repeatable(0):
        for row in range(_length(data)):
            try:
                label = _item(data, row)[1]
                labels.append(names.get(label, label))
            except InputError as error:
                diagnostics.faults += error.faults
                labels.append(None)
    return labels


def _own_classes(data: InMemoryData) -> list[str]:
    """ImageFolder numbers the classes that its site has, so its numbers mean nothing elsewhere."""
    dataset = data.content
    if isinstance(dataset, Subset):
        return _own_classes(InMemoryData(data.name, dataset.dataset))
    if isinstance(dataset, ConcatDataset):
        first, *others = (_own_classes(InMemoryData(data.name, part)) for part in dataset.datasets)
        if any(other != first for other in others):
            raise InputError(
                f"{data}: its parts have different classes, and so number them differently. "
                "Give the parts the same classes, or labels that are the classes' names."
            )
        return first
    if getattr(dataset, "target_transform", None) is not None:
        return []
    return list(map(str, getattr(dataset, "classes", ())))


def _item(data: InMemoryData, row: int) -> tuple[Floats, str]:
    try:
        item = data.content[row]
        if isinstance(item, Mapping):
            item = [item[key] for key in sorted(item, key=lambda key: key in _LABEL_KEYS)]
        inputs, *rest = item if isinstance(item, (tuple, list)) else [item]
        if len(rest) > 1:
            raise TypeError(f"it has {len(rest) + 1} parts")
        label: Any = rest[0] if rest else ""
        label = label.item() if hasattr(label, "item") else label
        return torch.as_tensor(inputs).detach().float().cpu().numpy(), label_text(str(label))
    except Exception as error:  # the user's own code
        raise InputError(
            f"{data}: can't get a tensor and one label from example {row} (counting from 0): "
            f"{type(error).__name__}: {error}"
        ) from error


@contextmanager
def _repeatable(seed: int) -> Iterator[None]:
    """Seed each generator that a transform may draw from, and restore it after."""
    python, numpy = random.getstate(), np.random.get_state()
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        random.seed(seed)
        np.random.seed(seed)
        try:
            yield
        finally:
            random.setstate(python)
            np.random.set_state(numpy)
