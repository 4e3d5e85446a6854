"""Reading the user's own torch Dataset, whose examples reach the model unchanged."""

import random
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Final, NamedTuple

import numpy as np
import torch
from torch.utils.data import ConcatDataset, IterableDataset, Subset

from fedtally.common.data.diagnostics import (
    Diagnostics,
    class_indices,
    no_examples_error,
    rows_in_words,
)
from fedtally.common.data.examples import NO_LABEL, Description, Examples, InMemoryData, read_batch
from fedtally.common.data.labels import class_names, indices_among, label_text
from fedtally.common.data.spec import DataSettings
from fedtally.common.errors import InputError
from fedtally.common.util.arrays import Floats, Integers

_LABEL_KEYS: Final = ("label", "labels", "target", "y")


class _Item(NamedTuple):
    inputs: Floats
    label: str
    """Empty if it has none."""


def describe(data: InMemoryData) -> Description:
    """Return the shape and classes that a study of this Dataset would have."""
    diagnostics = Diagnostics()
    labels = _labels(data, diagnostics)
    if diagnostics.faults:
        raise InputError(*diagnostics.faults)
    with _seeded(0):
        shape = _item(data, 0).inputs.shape
    # A dataset that names its classes numbers them for the model's outputs.
    classes = tuple(map(label_text, _dataset_classes(data))) or class_names(filter(None, labels))
    return Description("features", shape, classes if any(labels) else ())


def read(
    data: InMemoryData, spec: DataSettings, labelled: bool, diagnostics: Diagnostics
) -> Examples:
    """Return the Dataset as examples. Its labels are read now, and its inputs on demand."""
    if spec.input == "table":
        raise InputError(f"{data}: the study takes a table. Give a DataFrame or a path.")

    def read_one(row: int) -> Floats:
        inputs = _item(data, row).inputs
        if inputs.shape != spec.shape:
            fault = f"has the shape {list(inputs.shape)}, and the study's have {list(spec.shape)}"
        elif not np.isfinite(inputs).all():
            fault = "has a value that is NaN or infinite"
        else:
            return inputs
        raise InputError(f"{data}: example {row} (counting from 0) {fault}. Change or remove it.")

    def batch(rows: Integers) -> Floats:
        # Rows are shuffled anew in each epoch, so augmentation still varies.
        with _seeded(zlib.crc32(rows.tobytes())):
            return read_batch(read_one, rows)

    if not labelled:
        return Examples(str(data), spec, np.full(_length(data), NO_LABEL), batch)
    labels = _labels(data, diagnostics)
    readable = np.flatnonzero([label is not None for label in labels])
    distinct, codes = np.unique([labels[row] or "" for row in readable], return_inverse=True)
    spellings = distinct.tolist()
    if -1 in indices_among(spellings, spec.classes) and not any(map(str.isdecimal, spec.classes)):
        # By torch's convention, a label that is a number is the index of its class.
        names = {str(index): name for index, name in enumerate(spec.classes)}
        spellings = [names.get(label, label) for label in spellings]

    def where(spelling: int) -> str:
        return f"{rows_in_words(readable[codes == spelling])} (counting from 0)"

    indices = np.full(len(labels), NO_LABEL)
    indices[readable] = class_indices(spellings, spec.classes, data, where, diagnostics)[codes]
    return Examples(str(data), spec, indices, batch)


def _length(data: InMemoryData) -> int:
    """Return the Dataset's length, and refuse one that is empty or can't be indexed."""
    dataset = data.content
    is_indexable = hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")
    if isinstance(dataset, IterableDataset) or not is_indexable:
        raise InputError(
            f"{data}: can't read a {type(dataset).__name__}. Give a path, a pair of arrays, a "
            "DataFrame, or a torch Dataset that has a length and can be indexed."
        )
    if not len(dataset):
        raise no_examples_error(data)
    return len(dataset)


def _labels(data: InMemoryData, diagnostics: Diagnostics) -> list[str | None]:
    """Return each example's label: "" where it has none, and None where it can't be read."""
    names = {str(index): name for index, name in enumerate(_dataset_classes(data))}
    labels: list[str | None] = []
    with _seeded(0):
        for row in range(_length(data)):
            try:
                label = _item(data, row).label
                labels.append(names.get(label, label))
            except InputError as error:
                diagnostics.faults += error.faults
                labels.append(None)
    return labels


def _dataset_classes(data: InMemoryData) -> list[str]:
    """Return the names that the Dataset gives its class numbers, if it gives any.

    ImageFolder numbers only the classes that its site has, so its numbers mean nothing elsewhere.
    """
    dataset = data.content
    if isinstance(dataset, Subset):
        return _dataset_classes(InMemoryData(data.name, dataset.dataset))
    if isinstance(dataset, ConcatDataset):
        by_part = [_dataset_classes(InMemoryData(data.name, part)) for part in dataset.datasets]
        if any(classes != by_part[0] for classes in by_part):
            raise InputError(
                f"{data}: its parts have different classes, and so number them differently. "
                "Give the parts the same classes, or labels that are the classes' names."
            )
        return by_part[0]
    if getattr(dataset, "target_transform", None) is not None:
        return []
    return list(map(str, getattr(dataset, "classes", ())))


def _item(data: InMemoryData, row: int) -> _Item:
    """Return one example, which the Dataset may give as a pair, a dict or a bare tensor."""
    try:
        item = data.content[row]
        if isinstance(item, Mapping):  # its values, with the label last
            item = [item[key] for key in sorted(item, key=lambda key: key in _LABEL_KEYS)]
        inputs, *rest = item if isinstance(item, (tuple, list)) else [item]
        if len(rest) > 1:
            raise TypeError(f"it has {len(rest) + 1} parts")
        label: Any = rest[0] if rest else ""
        label = label.item() if hasattr(label, "item") else label
        return _Item(torch.as_tensor(inputs).detach().float().cpu().numpy(), label_text(str(label)))
    except Exception as error:  # the user's own code
        raise InputError(
            f"{data}: can't get a tensor and one label from example {row} (counting from 0): "
            f"{type(error).__name__}: {error}"
        ) from error


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Seed each generator that a transform may draw from, and restore it after."""
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        random.seed(seed)
        np.random.seed(seed)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)
