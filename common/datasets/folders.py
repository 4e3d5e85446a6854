"""Examples as image files in a folder for each class."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from fedtally.common.arrays import Floats, Integers
from fedtally.common.datasets.examples import NO_LABEL, Description, Examples
from fedtally.common.datasets.images import decode_image, image_shape
from fedtally.common.datasets.labels import class_names, class_numbers
from fedtally.common.datasets.listing import entries
from fedtally.common.errors import InputError
from fedtally.common.settings import DataSettings

_LONGEST_SIDE = 224


def describe(path: Path) -> Description:
    """The commonest size, scaled down if it is large, in colour if any image is."""
    labels = _files_by_label(path) if any(entry.is_dir() for entry in entries(path)) else {}
    shapes = [image_shape(file) for file in _all_files(path)]
    sizes = Counter(shape[1:] for shape in shapes)
    size = max(sizes, key=lambda size: (sizes[size], size))
    scale = min(1, _LONGEST_SIDE / max(size))
    height, width = (max(1, round(side * scale)) for side in size)
    return Description("images", (max(shapes)[0], height, width), class_names(labels))


def read(path: Path, spec: DataSettings, labelled: bool) -> Examples:
    if spec.input != "images" or spec.shape[0] not in (1, 3):
        raise InputError(
            f"{path}: class folders hold grey or colour images, and the study takes {spec.input} "
            f"of shape {list(spec.shape)}. Give an .npz file."
        )
    if labelled:
        by_label = _files_by_label(path)
        numbers = class_numbers(list(by_label), spec.classes, path)
        # In the study's class order, so that how a folder is spelled doesn't change the result.
        groups = sorted(zip(numbers, by_label.values(), strict=True))
    else:
        groups = [(NO_LABEL, _all_files(path))]
    files = [file for _, group in groups for file in group]
    labels = np.array([number for number, group in groups for _ in group], dtype=np.int64)

    def batch(rows: Integers) -> Floats:
        return np.ascontiguousarray([decode_image(files[row], spec.shape) for row in rows])

    return Examples(path, spec, labels, batch)


def _files_by_label(path: Path) -> dict[str, list[Path]]:
    files = {}
    for entry in entries(path):
        if not entry.is_dir():
            raise InputError(
                f"{entry}: this file is in no class folder. Lay images out as "
                f"{path.name}/CLASS/IMAGE, and move other files away."
            )
        if found := list(_files_below(entry)):
            files[entry.name] = found
    if not files:
        raise _empty(path)
    return files


def _all_files(path: Path) -> list[Path]:
    if not (files := list(_files_below(path))):
        raise _empty(path)
    return files


def _empty(path: Path) -> InputError:
    return InputError(f"{path}: it holds no examples. Add some, or remove the folder.")


def _files_below(folder: Path) -> Iterator[Path]:
    for entry in entries(folder):
        if entry.is_dir():
            yield from _files_below(entry)
        else:
            yield entry
