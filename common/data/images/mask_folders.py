"""Reading a folder that holds images/ and masks/, whose files are matched by name."""

import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedtally.common.data.array_targets import ArrayTargets
from fedtally.common.data.diagnostics import Diagnostics, no_examples_error
from fedtally.common.data.examples import Description, Examples, Hints, read_batch
from fedtally.common.data.images.decoding import IMAGE_SUFFIXES, decode_mask, image_shape
from fedtally.common.data.images.folders import describe_images, note_further_pages, read_unlabelled
from fedtally.common.data.listing import entries, files_below
from fedtally.common.data.spec import DataSettings
from fedtally.common.data.tabular.site_file import SITE_FILE, SiteFile
from fedtally.common.errors import InputError
from fedtally.common.tasks.registry import TASK_TYPES
from fedtally.common.util.arrays import Integers
from fedtally.common.util.wording import listing

_MASK_ENDINGS: Final = ("", "_mask", "-mask", "_seg", "_segmentation", "_label", "_gt")


class _Pair(NamedTuple):
    """The paths of an image and its mask, relative to the folder."""

    image: str
    mask: str


def is_laid_out(folder: Path) -> bool:
    """Tell whether a folder holds images/ and masks/."""
    return bool(_subfolder(folder, "images") and _subfolder(folder, "masks"))


def describe(folder: Path, hints: Hints, diagnostics: Diagnostics) -> Description:
    """Return the shape and classes that a study of these images and masks would have."""
    pairs = _pairs(folder, diagnostics)
    shape = describe_images(folder, [pair.image for pair in pairs], ()).shape
    targets = _targets(folder, pairs, shape, diagnostics)
    return Description.of_targets("images", shape, TASK_TYPES[hints.task].describe(targets))


def read(folder: Path, spec: DataSettings, labelled: bool, diagnostics: Diagnostics) -> Examples:
    """Return the images as examples, in the order of their names. Masks are decoded now."""
    if not labelled:
        files = _image_files(folder, _subfolder(folder, "images"))
        return read_unlabelled(folder, files, spec)
    pairs = _pairs(folder, diagnostics)
    # First, since it refuses a study of volumes, whose shape no file can be resized to.
    examples = read_unlabelled(folder, [pair.image for pair in pairs], spec)
    targets = _targets(folder, pairs, spec.shape, diagnostics)
    return replace(examples, labels=spec.task_type.encode(targets))


def _subfolder(folder: Path, name: str) -> str:
    """Return how the folder spells this subfolder, or "" if it has none."""
    found = (entry.name for entry in entries(folder) if entry.is_dir())
    return next((spelling for spelling in found if spelling.lower() == name), "")


def _image_files(folder: Path, subfolder: str) -> list[str]:
    """Return the paths of the images in a subfolder, relative to the folder."""
    prefix = f"{subfolder}/" if subfolder else ""
    below = files_below(folder / subfolder)
    files = [prefix + file for file in below if file.lower().endswith(IMAGE_SUFFIXES)]
    if not files:
        raise no_examples_error(folder / subfolder)
    return files


def _pairs(folder: Path, diagnostics: Diagnostics) -> list[_Pair]:
    """Match each image to its mask, and record a fault for any file that has no match."""
    if not is_laid_out(folder):
        raise InputError(
            f"{folder}: for segmentation, lay files out as {folder.name}/images/NAME.png and "
            f"{folder.name}/masks/NAME.png. Save volumes in an .npz file."
        )
    if SiteFile.read(folder).labels:
        raise InputError(f"{folder / SITE_FILE}: [labels] doesn't serve masks. Renumber them.")
    images = _by_name(folder, "images", diagnostics)
    masks = _by_name(folder, "masks", diagnostics)
    pairs = []
    unmatched = []
    for name, image in images.items():
        spellings = [name + ending for ending in _MASK_ENDINGS if name + ending in masks]
        if spellings:
            pairs.append(_Pair(image, masks.pop(spellings[0])))
        else:
            unmatched.append(image)
    if unmatched:
        fault = (
            f"{folder}: there is no mask for {listing(unmatched)}. Give each image a mask of the "
            "same name, which is all 0 if there is nothing to find."
        )
        if not pairs:
            raise InputError(fault)
        diagnostics.faults.append(fault)
    if masks:
        diagnostics.faults.append(
            f"{folder}: there is no image for {listing(list(masks.values()))}. Give each image one "
            "mask that holds all its classes, and move other masks away."
        )
    note_further_pages(folder, [pair.image for pair in pairs], diagnostics)
    return pairs


def _by_name(folder: Path, subfolder: str, diagnostics: Diagnostics) -> dict[str, str]:
    """Return a subfolder's images by their paths within it, without case or extension."""
    found: dict[str, str] = {}
    for file in _image_files(folder, _subfolder(folder, subfolder)):
        name = unicodedata.normalize("NFC", file.partition("/")[2].rpartition(".")[0]).casefold()
        if found.setdefault(name, file) != file:
            diagnostics.faults.append(
                f"{folder}: {found[name]} and {file} have the same name. Rename or remove one."
            )
    return found


def _targets(
    folder: Path, pairs: Sequence[_Pair], shape: tuple[int, ...], diagnostics: Diagnostics
) -> ArrayTargets:
    """Decode every mask at the size of `shape`, or raise every fault among them at once."""

    def decode(row: int) -> NDArray[Any]:
        image_size = image_shape(folder / pairs[row].image)[1:]
        return decode_mask(folder / pairs[row].mask, image_size, shape[1:])

    def where(rows: Integers) -> str:
        return listing([pairs[row].mask for row in rows])

    return ArrayTargets(folder, read_batch(decode, np.arange(len(pairs))), diagnostics, where)
