"""Telling which form some data has. pandas and torch are imported only for forms that need them."""

import sys
from collections.abc import Callable
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any, Final, NamedTuple

import numpy as np

from fedtally.common.datasets import arrays, folders, npz
from fedtally.common.datasets.examples import Data, Description, Examples, Held, Hints, Split
from fedtally.common.datasets.images import IMAGE_SUFFIXES
from fedtally.common.datasets.listing import PARQUET_PARTS, entries, files_below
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
    if all(table.match(PARQUET_PARTS) for table in tables):
        return _table_file(folder, SiteFile.read(folder))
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


def _frame(data: Held, frame: Any, labels: Any = None) -> Form:
    """Labels that come apart from the frame, as scikit-learn takes them, go by their order."""
    from fedtally.common.datasets import tables
    from fedtally.common.datasets.table_files import sheet_of_frame

    def whole(label_column: str) -> Any:
        if labels is None:
            return frame
        if (column := np.asarray(labels, object)).shape not in ((len(frame),), (len(frame), 1)):
            raise InputError(
                f"{data}: {len(frame):,} examples, and labels of shape {list(column.shape)}. "
                "Give one label an example."
            )
        return frame.assign(**{label_column: column.ravel()})

    def describe(hints: Hints, remarks: Remarks) -> Description:
        if labels is not None and not hints.label_column:
            hints = replace(hints, label_column=str(getattr(labels, "name", None) or "label"))
        return tables.describe(sheet_of_frame(data, whole(hints.label_column)), hints, remarks)

    def read(spec: DataSettings, labelled: bool, remarks: Remarks) -> Examples:
        # Predictions must line up with the frame's rows.
        sheet = sheet_of_frame(data, whole(spec.label_column), keep_empty_rows=not labelled)
        return tables.read(sheet, spec, labelled, remarks)

    return Form(describe, read)


def _held(data: Held) -> Form:
    inputs, labels = data.content if _is_pair(data.content) else (data.content, None)
    if "pandas" in sys.modules and isinstance(inputs, sys.modules["pandas"].DataFrame):
        return _frame(data, inputs, labels)
    if labels is not None or hasattr(inputs, "__array__") or _is_rows_of_numbers(inputs):
        return _arrays(data, inputs, labels)

    from fedtally.common.datasets import torch_datasets

    return Form(
        lambda _hints, _remarks: torch_datasets.describe(data),
        lambda spec, labelled, remarks: torch_datasets.read(data, spec, labelled, remarks),
    )


def _is_pair(content: object) -> bool:
    """A list of two may also be a dataset of two examples, whose shapes are alike."""
    if isinstance(content, list) and len(content) == 2:
        return bool(getattr(content[0], "shape", ()) != getattr(content[1], "shape", ()))
    return isinstance(content, tuple) and len(content) == 2


def _is_rows_of_numbers(content: object) -> bool:
    first = content[0] if isinstance(content, list) and content else None
    return isinstance(first, (list, tuple)) and all(isinstance(x, Real) for x in first)


def _arrays(data: Held, given_inputs: object, given_labels: object) -> Form:
    if hasattr(given_inputs, "columns"):  # as bare numbers, columns in another order would pass
        raise InputError(f"{data}: give this table as a pandas DataFrame, or as a file.")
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
