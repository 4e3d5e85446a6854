"""Reading image files that lie in a folder for each class."""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Final

import numpy as np

from fedtally.common.data.diagnostics import Diagnostics, class_indices
from fedtally.common.data.examples import NO_LABEL, Description, Examples, read_batch
from fedtally.common.data.images.decoding import decode_image, has_further_pages, image_shape
from fedtally.common.data.labels import class_names, indices_among
from fedtally.common.data.listing import files_below
from fedtally.common.data.origins import HOLDOUT_NAMES, TRAINING_NAMES, Origins, file_keys
from fedtally.common.data.spec import DataSettings
from fedtally.common.data.tabular.site_file import SITE_FILE, SiteFile, translated
from fedtally.common.errors import InputError
from fedtally.common.tasks.registry import TASK_TYPES
from fedtally.common.tasks.targets import Targets
from fedtally.common.util.arrays import Floats, Integers
from fedtally.common.util.wording import counted, listing

_LONGEST_SIDE: Final = 224
_PAGED_SUFFIXES: Final = (".tif", ".tiff", ".gif", ".webp")
_FILES_TRIED: Final = 100


def describe(path: Path, task: str, diagnostics: Diagnostics) -> Description:
    """Return the shape and classes that a study of these class folders would have."""
    files = _all_files(path)
    _require_classes(path, task)
    in_classes = [file for file in files if "/" in file]
    class_folders = _labels_of(path, sorted({_top_folder(file) for file in in_classes}))
    note_further_pages(path, files, diagnostics)
    return describe_images(path, in_classes or files, class_folders)


def read(path: Path, spec: DataSettings, labelled: bool, diagnostics: Diagnostics) -> Examples:
    """Return the images as examples, each labelled by the name of its top folder."""
    files = _all_files(path)
    if not labelled:
        return read_unlabelled(path, files, spec)
    _require_classes(path, spec.task)
    if loose := [file for file in files if "/" not in file]:
        diagnostics.faults.append(
            f"{path}: no class folder holds {listing(loose)}. Lay images out as "
            f"{path.name}/CLASS/IMAGE and move other files away, or add a label table."
        )
        files = [file for file in files if "/" in file]
    sizes = Counter(_top_folder(file) for file in files)  # in the order of the files
    folders = _labels_of(path, list(sizes))
    counts = list(sizes.values())
    if max(indices_among(folders, spec.classes), default=0) < 0:
        _refuse_deeper_classes(path, files, spec.classes)

    def where(index: int) -> str:
        return f"a folder of {counted(counts[index], 'file')}"

    note_further_pages(path, files, diagnostics)
    diagnostics.draft.add_labels(folders, spec.classes)
    indices = class_indices(folders, spec.classes, path, where, diagnostics)
    return read_images(path, files, np.repeat(indices, counts), spec)


def read_unlabelled(path: Path, files: Sequence[str], spec: DataSettings) -> Examples:
    """Return image files as examples without labels."""
    return read_images(path, files, np.full(len(files), NO_LABEL), spec)


def describe_images(path: Path, files: Sequence[str], labels: Iterable[str]) -> Description:
    """Return the shape and classes that a study of these images would have.

    The shape is the commonest size, scaled down if it is large, and in colour if any image is.
    """
    # (images, 3): the channels, height and width of each.
    shapes = read_batch(lambda row: np.array(image_shape(path / files[row])), np.arange(len(files)))
    sizes = Counter(map(tuple, shapes[:, 1:].tolist()))
    size = max(sizes, key=lambda size: (sizes[size], size))
    scale = min(1, _LONGEST_SIDE / max(size))
    height = max(1, round(size[0] * scale))
    width = max(1, round(size[1] * scale))
    channels = int(shapes[:, 0].max())
    return Description("images", (channels, height, width), class_names(labels))


def read_images(
    path: Path,
    files: Sequence[str],
    labels: Targets,
    spec: DataSettings,
    origins: Origins | None = None,
) -> Examples:
    """Return image files as examples, which are decoded on demand.

    `files` are relative to `path` and sorted by name. `labels` and `origins` follow their order.
    """
    if spec.input != "images" or spec.shape[0] not in (1, 3):
        needed = "a table" if spec.input == "table" else f"arrays of shape {list(spec.shape)}"
        raise InputError(
            f"{path}: this is read as a folder of grey or colour images, and the study takes "
            f"{needed}. Name the file that holds the data."
        )
    order = np.arange(len(files))
    if spec.task_type.has_classes:
        # Sorted by class, so that how a label is spelled or stored doesn't change the result.
        order = np.argsort(labels, kind="stable")

    bits = _site_file(path).bits

    def decode(row: int) -> Floats:
        return decode_image(path / files[order[row]], spec.shape, bits)

    def where(rows: Integers) -> str:
        return listing([files[index] for index in order[rows].tolist()], most=12)

    origins = origins or Origins()
    if spec.holdout is not None:  # by name, since decoders differ between machines
        origins = replace(origins, keys=file_keys(files))
    inputs = partial(read_batch, decode)
    return Examples(
        str(path), spec, labels[order], inputs, origins=origins.take(order), where=where
    )


def note_further_pages(path: Path, files: Sequence[str], diagnostics: Diagnostics) -> None:
    """Add a note if a sample of the files shows that they hold volumes, or films."""
    candidates = [file for file in files if file.lower().endswith(_PAGED_SUFFIXES)]
    for file in candidates[:: 1 + len(candidates) // _FILES_TRIED]:
        with suppress(InputError):  # a damaged file is a fault when it is decoded
            if has_further_pages(path / file):
                diagnostics.notes.append(
                    f"{path}: only the first page is read of a file that has several, such as "
                    f"{file}. If these are volumes, save them in an .npz file, or write a loader."
                )
                return


def _labels_of(path: Path, class_folders: Sequence[str]) -> list[str]:
    """Return the label that each class folder stands for, by any `[labels]` in site.toml."""
    return list(map(str, translated(class_folders, _site_file(path).labels)))


def _site_file(path: Path) -> SiteFile:
    """Return a folder's site.toml. The parts of a site, such as train/, may share the one above."""
    is_part = path.name.lower() in TRAINING_NAMES + HOLDOUT_NAMES
    return SiteFile.read(path.parent if is_part and not (path / SITE_FILE).exists() else path)


def _require_classes(path: Path, task: str) -> None:
    if not TASK_TYPES[task].has_classes:
        raise InputError(
            f"{path}: its folders can only give each image one class, and the task is {task}. Put "
            "a table of the images' names and their targets beside them, or use an .npz file."
        )


def _refuse_deeper_classes(path: Path, files: Sequence[str], classes: Sequence[str]) -> None:
    """Refuse images laid out as train/CLASS/IMAGE, as archives often come, and say why."""
    pairs = sorted({tuple(file.split("/")[:2]) for file in files if file.count("/") > 1})
    indices = indices_among((inner for _, inner in pairs), classes)
    outer = {top for (top, _), index in zip(pairs, indices, strict=True) if index >= 0}
    if outer:
        raise InputError(
            f"{path}: its class folders are a level further down, in {listing(sorted(outer))}. "
            f"Name the folder that holds them, or lay images out as {path.name}/CLASS/IMAGE."
        )


def _top_folder(file: str) -> str:
    return file.partition("/")[0]


def _all_files(path: Path) -> list[str]:
    files = [file for file in files_below(path) if file != SITE_FILE]
    if not files:
        raise InputError(f"{path}: it holds no examples. Add some, or remove the folder.")
    return files
