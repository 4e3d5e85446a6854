"""Choosing the reader for some data. pandas and torch are imported only where they are needed."""

import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Any, Final, NamedTuple

from fedtally.common.data import frame_labels, in_memory_arrays, npz
from fedtally.common.data.diagnostics import Diagnostics
from fedtally.common.data.examples import Data, Description, Examples, Hints, InMemoryData, Split
from fedtally.common.data.file_names import (
    TABLE_SUFFIXES,
    bare_name,
    is_table,
    likeliest_tables,
    may_be_table,
)
from fedtally.common.data.images import folders, mask_folders
from fedtally.common.data.images.decoding import IMAGE_SUFFIXES
from fedtally.common.data.listing import PARQUET_PARTS, entries, files_below
from fedtally.common.data.origins import HOLDOUT_NAMES, TRAINING_NAMES
from fedtally.common.data.spec import DataSettings
from fedtally.common.data.tabular.site_file import SITE_FILE, SiteFile
from fedtally.common.errors import InputError
from fedtally.common.tasks.registry import TASK_TYPES
from fedtally.common.util.wording import listing

_SPLIT_NAMED: Final = (
    dict.fromkeys(TRAINING_NAMES, "train") | dict.fromkeys(HOLDOUT_NAMES, "val") | {"test": "test"}
)


class Reader(NamedTuple):
    """One format's `describe` and `read`, bound to some data."""

    describe: Callable[[Hints, Diagnostics], Description]
    read: Callable[[DataSettings, bool, Diagnostics], Examples]
    """Takes the study's spec, whether to read labels, and where to put faults and notes."""
    read_holdout: Callable[[DataSettings, Diagnostics], Examples | None] = lambda _spec, _: None
    """Reads the site's own choice of holdout, if it keeps one beside its training data."""


def reader_for(data: Data, split: Split) -> Reader:
    """Return the reader for a file, a folder or data in memory."""
    if isinstance(data, InMemoryData):
        return _parts_reader(data, split) or _in_memory_reader(data)
    if data.is_dir():
        return _folder_reader(data, split=split)
    if not data.exists():
        raise InputError(f"{data}: no such file or folder. Check the path.")
    if data.suffix.lower() == ".npz":
        reader = _npz_reader(data, split, SiteFile())
    elif may_be_table(data):
        reader = _table_reader(data, SiteFile())
    else:
        raise InputError(
            f"{data}: data is a folder, or a file that ends in {', '.join(TABLE_SUFFIXES)} or "
            ".npz. Convert this file, or move it away if it is not data."
        )
    if data.with_name(SITE_FILE).exists():
        note = f"{data}: the {SITE_FILE} beside it is not read. To use it, name their folder."
        return _with_note(reader, note)
    return reader


def site_reader_for(data: Data, has_masks: bool) -> Reader:
    """Return the reader for a site in a study with holdouts, whose folder may hold both parts."""
    if isinstance(data, InMemoryData) or not data.is_dir():
        return reader_for(data, "train")
    site = SiteFile.read(data)
    inside = entries(data)
    files = [entry for entry in inside if may_be_table(entry)]
    if files and any(file.lower().endswith(IMAGE_SUFFIXES) for file in files_below(data)):
        # Beside images only a label table says which belong to a part, and masks have none.
        files = [f for f in files if is_table(f) and not has_masks]
    if site.holdout_column and not files:
        raise InputError(f"{data / SITE_FILE}: there is no table for its holdout-column.")
    if site.holdout_column:
        return _folder_reader(data)
    held = data / site.holdout_file if site.holdout_file else _named(files, HOLDOUT_NAMES)
    if held and held not in files:
        raise InputError(
            f"{data / SITE_FILE}: there is no holdout-file {held.name!r}, or it is no table."
        )
    if held:
        others = [file for file in files if file != held]
        if not others:
            raise InputError(
                f"{data}: it has no table to train on, beside its holdout {held.name}."
            )
        trained = _named(others, TRAINING_NAMES)
        training = _folder_reader(data, [trained] if trained else others, is_part=True)
        return _with_holdout(training, _folder_reader(data, [held], is_part=True))
    parts = [entry for entry in inside if entry.is_dir() or entry.suffix.lower() == ".npz"]
    trained = _named(parts, TRAINING_NAMES)
    held = _named(parts, HOLDOUT_NAMES)
    # One label table beside train/ and val/ labels both, and its reader tells them apart.
    if trained and held and not any(map(is_table, files)):
        return _with_holdout(_part_reader(trained, "train", site), _part_reader(held, "val", site))
    return _folder_reader(data)


def _part_reader(path: Path, split: Split, site: SiteFile) -> Reader:
    return _folder_reader(path, split=split) if path.is_dir() else _npz_reader(path, split, site)


def _named(paths: Sequence[Path], names: Sequence[str]) -> Path | None:
    """Return the one file or folder that has one of these names, before any extension."""
    found = [path for path in paths if bare_name(path).lower() in names]
    if len(found) > 1:
        listed = listing([path.name for path in found])
        raise InputError(
            f"{found[0].parent}: {listed} could each be its {names[0]} part. Keep one."
        )
    return found[0] if found else None


def _with_holdout(training: Reader, holdout: Reader) -> Reader:
    return training._replace(read_holdout=lambda spec, found: holdout.read(spec, True, found))


def _with_note(reader: Reader, note: str) -> Reader:
    def describe(hints: Hints, diagnostics: Diagnostics) -> Description:
        diagnostics.notes.append(note)
        return reader.describe(hints, diagnostics)

    def read(spec: DataSettings, labelled: bool, diagnostics: Diagnostics) -> Examples:
        diagnostics.notes.append(note)
        return reader.read(spec, labelled, diagnostics)

    return reader._replace(describe=describe, read=read)


def _folder_reader(
    folder: Path, files: Sequence[Path] = (), is_part: bool = False, split: Split = "train"
) -> Reader:
    """Return the reader for a folder of images, of images with a label table, or of one file.

    For one part of a site, only `files` may be its table.
    """
    if not is_part:
        inside = [entry for entry in entries(folder) if entry.name != SITE_FILE]
        files = [entry for entry in inside if not entry.is_dir()]
        if len(inside) == len(files) == 1 and files[0].suffix.lower() == ".npz":
            return _npz_reader(files[0], split, SiteFile.read(folder))
    tables = likeliest_tables(files)
    below = files_below(folder) if tables else ()
    images = [file for file in below if file.lower().endswith(IMAGE_SUFFIXES)]
    if images and is_table(tables[0]):
        return _or_with_masks(folder, _label_table_reader(folder, tables, images, is_part))
    if images or not tables:
        class_folders = Reader(
            lambda hints, diagnostics: folders.describe(folder, hints.task, diagnostics),
            lambda spec, labelled, diagnostics: folders.read(folder, spec, labelled, diagnostics),
        )
        return _or_with_masks(folder, class_folders)
    if not is_part and all(table.match(PARQUET_PARTS) for table in tables):
        return _table_reader(folder, SiteFile.read(folder))
    if len(tables) > 1:
        raise InputError(
            f"{folder}: it holds the tables {listing([table.name for table in tables])}, and a "
            "site is one table. Join them, or keep one."
        )
    reader = _table_reader(tables[0], SiteFile.read(folder))
    if others := [file.name for file in files if is_table(file) and file not in tables]:
        return _with_note(reader, f"{folder}: {tables[0].name} is read, and not {listing(others)}.")
    return reader


def _or_with_masks(folder: Path, without_masks: Reader) -> Reader:
    """Return the reader for a folder of images, which looks for masks if the task has them."""

    def describe(hints: Hints, diagnostics: Diagnostics) -> Description:
        if TASK_TYPES[hints.task].has_masks:
            return mask_folders.describe(folder, hints, diagnostics)
        if mask_folders.is_laid_out(folder):
            diagnostics.notes.append(
                f"{folder} holds images/ and masks/. To predict the masks, start the study with "
                "--task segmentation."
            )
        return without_masks.describe(hints, diagnostics)

    def read(spec: DataSettings, labelled: bool, diagnostics: Diagnostics) -> Examples:
        if spec.task_type.has_masks:
            return mask_folders.read(folder, spec, labelled, diagnostics)
        return without_masks.read(spec, labelled, diagnostics)

    return Reader(describe, read)


def _label_table_reader(
    folder: Path, tables: list[Path], images: list[str], is_part: bool
) -> Reader:
    from fedtally.common.data.images import label_tables

    def read(spec: DataSettings, labelled: bool, diagnostics: Diagnostics) -> Examples:
        if labelled:
            return label_tables.read(folder, tables, images, spec, diagnostics, is_part)
        return folders.read_unlabelled(folder, images, spec)

    return Reader(partial(label_tables.describe, folder, tables, images), read)


def _npz_reader(path: Path, split: Split, site: SiteFile) -> Reader:
    return Reader(
        lambda hints, _diagnostics: npz.describe(path, split, site.labels, hints),
        partial(npz.read, path, split, site.labels),
        partial(npz.read_holdout, path, site.labels),
    )


def _table_reader(path: Path, site: SiteFile) -> Reader:
    from fedtally.common.data.tabular import tables
    from fedtally.common.data.tabular.table_files import read_sheet

    def describe(hints: Hints, diagnostics: Diagnostics) -> Description:
        sheet = read_sheet(path, site, tables.expected_columns(hints), diagnostics)
        return tables.describe(sheet, hints, diagnostics)

    def read(spec: DataSettings, labelled: bool, diagnostics: Diagnostics) -> Examples:
        sheet = read_sheet(path, site, tables.expected_columns(spec), diagnostics)
        return tables.read(sheet, spec, labelled, diagnostics)

    return Reader(describe, read)


def _frame_reader(data: InMemoryData, frame: Any, labels: Any = None) -> Reader:
    """Return the reader for a DataFrame. Separate labels are matched to its rows by order."""
    from fedtally.common.data.tabular import tables
    from fedtally.common.data.tabular.frames import sheet_of_frame

    def describe(hints: Hints, diagnostics: Diagnostics) -> Description:
        whole = frame
        if labels is not None:
            hints = frame_labels.with_target_names(hints, labels)
            whole = frame_labels.joined(data, frame, labels, hints.task_type.target_columns)
        return tables.describe(sheet_of_frame(data, whole), hints, diagnostics)

    def read(spec: DataSettings, labelled: bool, diagnostics: Diagnostics) -> Examples:
        whole = frame
        if labels is not None:
            whole = frame_labels.joined(data, frame, labels, spec.task_type.target_columns)
        # Predictions must line up with the frame's rows.
        sheet = sheet_of_frame(data, whole, keep_empty_rows=not labelled)
        return tables.read(sheet, spec, labelled, diagnostics)

    return Reader(describe, read)


def _parts_reader(data: InMemoryData, split: Split) -> Reader | None:
    """Return the reader for one part of a dict such as {"train": ..., "val": ...}, if it is one."""
    content = data.content
    if not isinstance(content, Mapping) or not content:
        return None
    splits = [_SPLIT_NAMED.get(str(key).lower()) for key in content]
    if None in splits:
        return None
    parts = dict(zip(splits, content.values(), strict=True))
    if split not in parts or len(parts) < len(content):
        keys = listing([repr(key) for key in content])
        raise InputError(f"{data}: its parts are {keys}. Give {split!r}, and each part only once.")
    reader = _in_memory_reader(InMemoryData(data.name, parts[split]))
    if "val" not in parts:
        return reader
    holdout = InMemoryData(f"{data} (its holdout)", parts["val"])
    return _with_holdout(reader, _in_memory_reader(holdout))


def _in_memory_reader(data: InMemoryData) -> Reader:
    inputs, labels = data.content if _is_pair(data.content) else (data.content, None)
    if "pandas" in sys.modules and isinstance(inputs, sys.modules["pandas"].DataFrame):
        return _frame_reader(data, inputs, labels)
    if labels is not None or _is_arrays(inputs):
        return Reader(
            lambda hints, _diagnostics: in_memory_arrays.describe(data, inputs, labels, hints),
            partial(in_memory_arrays.read, data, inputs, labels),
        )

    from fedtally.common.data import torch_datasets

    return Reader(
        lambda hints, _diagnostics: torch_datasets.describe(data, hints),
        lambda spec, labelled, diagnostics: torch_datasets.read(data, spec, labelled, diagnostics),
    )


def _is_pair(content: object) -> bool:
    """Tell whether this is (inputs, labels), and not a list of two examples of one shape."""
    if isinstance(content, list) and len(content) == 2:
        return bool(getattr(content[0], "shape", ()) != getattr(content[1], "shape", ()))
    return isinstance(content, tuple) and len(content) == 2


def _is_arrays(content: object) -> bool:
    """Tell whether this is an array, a list of rows of numbers, or a dict of named arrays."""
    if isinstance(content, Mapping):
        return bool(content) and all(isinstance(name, str) for name in content)
    first = content[0] if isinstance(content, list) and content else None
    is_row = isinstance(first, (list, tuple)) and all(isinstance(x, Real) for x in first)
    return is_row or hasattr(content, "__array__")
