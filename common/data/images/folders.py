"""Examples as image files, in a folder for each class."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Final

import numpy as np

from fedtally.common.data.diagnostics import Diagnostics, class_numbers
from fedtally.common.data.examples import NO_LABEL, Description, Examples, read_batch
from fedtally.common.data.images.decoding import decode_image, image_shape
from fedtally.common.data.labels import class_names, indices_among
from fedtally.common.data.listing import files_below
from fedtally.common.data.spec import DataSettings
from fedtally.common.errors import InputError
from fedtally.common.util.arrays import Floats, Integers
from fedtally.common.util.wording import counted, listing

_LONGEST_SIDE: Final = 224


def describe(path: Path) -> Description:
    files = _all_files(path)
    in_classes = [file for file in files if "/" in file]
    return describe_images(path, in_classes or files, {f.partition("/")[0] for f in in_classes})


def read(path: Path, spec: DataSettings, labelled: bool, diagnostics: Diagnostics) -> Examples:
    files = _all_files(path)
    if not labelled:
        return read_unlabelled(path, files, spec)
    if loose := [file for file in files if "/" not in file]:
        diagnostics.faults.append(
            f"{path}: no class folder holds {listing(loose)}. Lay images out as "
            f"{path.name}/CLASS/IMAGE and move other files away, or add a label table."
        )
        files = [file for file in files if "/" in file]
    sizes = Counter(file.partition("/")[0] for file in files)  # in the order of the files
    folders = list(sizes)
    if max(indices_among(folders, spec.classes), default=0) < 0:
        _refuse_deeper_classes(path, files, spec.classes)

    def where(place: int) -> str:
        return f"a folder of {counted(sizes[folders[place]], 'file')}"

    numbers = class_numbers(folders, spec.classes, path, where, diagnostics)
    return read_images(path, files, np.repeat(numbers, list(sizes.values())), spec)


def read_unlabelled(path: Path, files: Sequence[str], spec: DataSettings) -> Examples:
    return read_images(path, files, np.full(len(files), NO_LABEL), spec)


def describe_images(path: Path, files: Sequence[str], labels: Iterable[str]) -> Description:
    """The commonest size, scaled down if it is large, in colour if any image is."""
    shapes = read_batch(lambda row: np.array(image_shape(path / files[row])), np.arange(len(files)))
    sizes = Counter(map(tuple, shapes[:, 1:].tolist()))
    size = max(sizes, key=lambda size: (sizes[size], size))
    scale = min(1, _LONGEST_SIDE / max(size))
    height, width = (max(1, round(side * scale)) for side in size)
    return Description("images", (int(shapes[:, 0].max()), height, width), class_names(labels))


def read_images(path: Path, files: Sequence[str], labels: Integers, spec: DataSettings) -> Examples:
    """`files` are in the order of their names."""
    if spec.input != "images" or spec.shape[0] not in (1, 3):
        needed = "a table" if spec.input == "table" else f"arrays of shape {list(spec.shape)}"
        raise InputError(
            f"{path}: this is read as a folder of grey or colour images, and the study takes "
            f"{needed}. Name the file that holds the data."
        )
    # By the study's classes, so that how a label is spelled or stored doesn't change the result.
    order = np.argsort(labels, kind="stable")

    def decode(row: int) -> Floats:
        return decode_image(path / files[order[row]], spec.shape)

    return Examples(str(path), spec, labels[order], lambda rows: read_batch(decode, rows))


def _refuse_deeper_classes(path: Path, files: Sequence[str], classes: Sequence[str]) -> None:
    """Archives often come as train/CLASS/IMAGE."""
    pairs = sorted({tuple(file.split("/")[:2]) for file in files if file.count("/") > 1})
    places = indices_among((inner for _, inner in pairs), classes)
    if outer := {pair[0] for pair, place in zip(pairs, places, strict=True) if place >= 0}:
        raise InputError(
            f"{path}: its class folders are a level further down, in {listing(sorted(outer))}. "
            f"Name the folder that holds them, or lay images out as {path.name}/CLASS/IMAGE."
        )


def _all_files(path: Path) -> list[str]:
    if not (files := list(files_below(path))):
        raise InputError(f"{path}: it holds no examples. Add some, or remove the folder.")
    return files
