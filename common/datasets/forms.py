"""Telling which form some data has. pandas and torch are imported only for forms that need them."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Final, NamedTuple

import numpy as np

from fedtally.common.datasets import arrays, folders, npz
from fedtally.common.datasets.examples import Data, Description, Examples, Held, Hints, Split
from fedtally.common.datasets.images import IMAGE_SUFFIXES
from fedtally.common.datasets.listing import entries, files_below
from fedtally.common.datasets.remarks import Remarks
from fedtally.common.datasets.site_file import SiteFile
from fedtally.common.errors import InputError
from fedtally.common.settings import DataSettings
from fedtally.common.wording import listing

_TABLES: Final = (".csv", ".tsv", ".xlsx", ".parquet")
# Beside images, these are more likely a licence or a note.
_PERHAPS_TABLES: Final = (".txt", ".tab", ".data")


class Form(NamedTuple):
    describe: Callable[[Hints, Remarks], Description]
    read: Callable[[DataSettings, bool, Remarks], Examples]
    """The flag says whether to read labels."""


def form_of(data: Data, split: Split) -> Form:
    if isinstance(data, Held):
        return _held(data)
    if data.is_dir():
        return _folder(data)
    if not data.exists():
        raise InputError(f"{data}: no such file or folder. Check the path.")
    if data.suffix.lower() == ".npz":
        return Form(
            lambda _hints, _remarks: npz.describe(data, split),
            lambda spec, labelled, remarks: npz.read(data, spec, split, labelled, remarks),
        )
    if data.suffix.lower() in _TABLES + _PERHAPS_TABLES:
        return _table_file(data, SiteFile())
    raise InputError(
        f"{data}: data is a folder, or a file that ends in {', '.join(_TABLES)} or .npz. Convert "
        "this file, or move it away if it is not data."
    )


def _folder(folder: Path) -> Form:
    files = [entry for entry in entries(folder) if not entry.is_dir()]
    tables = [file for file in files if file.suffix.lower() in _TABLES]
    perhaps = [file for file in files if file.suffix.lower() in _PERHAPS_TABLES]
    below = files_below(folder) if tables or perhaps else ()
    images = [file for file in below if file.lower().endswith(IMAGE_SUFFIXES)]
    if tables and images:
        return _label_table(folder, tables, images)
    if images or not (tables := tables or perhaps):
        return Form(
            lambda _hints, _remarks: folders.describe(folder),
            lambda spec, labelled, remarks: folders.read(folder, spec, labelled, remarks),
        )
    if len(tables) > 1:
        raise InputError(
            f"{folder}: it holds the tables {listing([table.name for table in tables])}, and a "
            "site is one table. Join them, or keep one."
        )
    return _table_file(tables[0], SiteFile.read(folder))


def _label_table(folder: Path, tables: list[Path], images: list[str]) -> Form:
    from fedtally.common.datasets import label_tables

    def read(spec: DataSettings, labelled: bool, remarks: Remarks) -> Examples:
        if labelled:
            return label_tables.read(folder, tables, images, spec, remarks)
        return folders.read_unlabelled(folder, images, spec)

    return Form(lambda hints, _: label_tables.describe(folder, tables, images, hints), read)


def _table_file(path: Path, site: SiteFile) -> Form:
    from fedtally.common.datasets import tables
    from fedtally.common.datasets.table_files import read_sheet

    def describe(hints: Hints, remarks: Remarks) -> Description:
        sheet = read_sheet(path, site, tables.wanted_by(hints), remarks)
        return tables.describe(sheet, hints, remarks)

    def read(spec: DataSettings, labelled: bool, remarks: Remarks) -> Examples:
        sheet = read_sheet(path, site, tables.wanted_by(spec), remarks)
        return tables.read(sheet, spec, labelled, remarks)

    return Form(describe, read)


def _frame(data: Held) -> Form:
    from fedtally.common.datasets import tables
    from fedtally.common.datasets.table_files import sheet_of_frame

    def describe(hints: Hints, remarks: Remarks) -> Description:
        return tables.describe(sheet_of_frame(data, data.content), hints, remarks)

    def read(spec: DataSettings, labelled: bool, remarks: Remarks) -> Examples:
        # Predictions must line up with the frame's rows.
        sheet = sheet_of_frame(data, data.content, keep_empty_rows=not labelled)
        return tables.read(sheet, spec, labelled, remarks)

    return Form(describe, read)


def _held(data: Held) -> Form:
    content = data.content
    if "pandas" in sys.modules and isinstance(content, sys.modules["pandas"].DataFrame):
        return _frame(data)
    if isinstance(content, tuple) and len(content) == 2:
        return _arrays(data, *content)
    if hasattr(content, "__array__"):
        return _arrays(data, content, None)

    from fedtally.common.datasets import torch_datasets

    return Form(
        lambda _hints, _remarks: torch_datasets.describe(data),
        lambda spec, labelled, remarks: torch_datasets.read(data, spec, labelled, remarks),
    )


def _arrays(data: Held, given_inputs: object, given_labels: object) -> Form:
    if hasattr(given_inputs, "columns"):  # as bare numbers, columns in another order would pass
        raise InputError(f"{data}: give one DataFrame, with the labels as one of its columns.")
    try:
        inputs = np.asarray(given_inputs)
        labels = None if given_labels is None else np.asarray(given_labels)
    except (RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"{data}: can't make arrays of its inputs and labels: {error}") from error

    def describe(hints: Hints, _remarks: Remarks) -> Description:
        is_pixels = inputs.dtype in (np.uint8, np.uint16) or not hints.floats_as_they_are
        return arrays.describe(data, inputs, labels, inputs.ndim > 2 and is_pixels)

    def read(spec: DataSettings, labelled: bool, remarks: Remarks) -> Examples:
        if labelled and labels is None:
            raise InputError(f"{data}: it has no labels. Give the pair (inputs, labels).")
        return arrays.read(data, inputs, labels if labelled else None, spec, remarks)

    return Form(describe, read)
