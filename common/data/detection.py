"""Telling which form some data has. pandas and torch are imported only for forms that need them."""

import sys
from collections.abc import Callable
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any, Final, NamedTuple

import numpy as np

from fedtally.common.data import arrays, npz
from fedtally.common.data.diagnostics import Diagnostics
from fedtally.common.data.examples import Data, Description, Examples, Hints, InMemoryData, Split
from fedtally.common.data.images import folders
from fedtally.common.data.images.decoding import IMAGE_SUFFIXES
from fedtally.common.data.listing import PARQUET_PARTS, entries, files_below
from fedtally.common.data.spec import DataSettings
from fedtally.common.data.tabular.site_file import SiteFile
from fedtally.common.errors import InputError
from fedtally.common.util.wording import listing

_TABLES: Final = (".csv", ".tsv", ".xlsx", ".parquet")
# Beside images, these are more likely a licence or a note.
_PERHAPS_TABLES: Final = (".txt", ".tab", ".data")


class Reader(NamedTuple):
    describe: Callable[[Hints, Diagnostics], Description]
    read: Callable[[DataSettings, bool, Diagnostics], Examples]
    """The flag says whether to read labels."""


def reader_for(data: Data, split: Split) -> Reader:
    if isinstance(data, InMemoryData):
        return _held(data)
    if data.is_dir():
        return _folder(data)
    if not data.exists():
        raise InputError(f"{data}: no such file or folder. Check the path.")
    if data.suffix.lower() == ".npz":
        return Reader(
            lambda _hints, _diagnostics: npz.describe(data, split),
            lambda spec, labelled, diagnostics: npz.read(data, spec, split, labelled, diagnostics),
        )
    if data.suffix.lower() in _TABLES + _PERHAPS_TABLES:
        return _table_file(data, SiteFile())
    raise InputError(
        f"{data}: data is a folder, or a file that ends in {', '.join(_TABLES)} or .npz. Convert "
        "this file, or move it away if it is not data."
    )


def _folder(folder: Path) -> Reader:
    files = [entry for entry in entries(folder) if not entry.is_dir()]
    tables = [file for file in files if file.suffix.lower() in _TABLES]
    perhaps = [file for file in files if file.suffix.lower() in _PERHAPS_TABLES]
    below = files_below(folder) if tables or perhaps else ()
    images = [file for file in below if file.lower().endswith(IMAGE_SUFFIXES)]
    if tables and images:
        return _label_table(folder, tables, images)
    if images or not (tables := tables or perhaps):
        return Reader(
            lambda _hints, _diagnostics: folders.describe(folder),
            lambda spec, labelled, diagnostics: folders.read(folder, spec, labelled, diagnostics),
        )
    if all(table.match(PARQUET_PARTS) for table in tables):
        return _table_file(folder, SiteFile.read(folder))
    if len(tables) > 1:
        raise InputError(
            f"{folder}: it holds the tables {listing([table.name for table in tables])}, and a "
            "site is one table. Join them, or keep one."
        )
    return _table_file(tables[0], SiteFile.read(folder))


def _label_table(folder: Path, tables: list[Path], images: list[str]) -> Reader:
    from fedtally.common.data.images import label_tables

    def read(spec: DataSettings, labelled: bool, diagnostics: Diagnostics) -> Examples:
        if labelled:
            return label_tables.read(folder, tables, images, spec, diagnostics)
        return folders.read_unlabelled(folder, images, spec)

    return Reader(lambda hints, _: label_tables.describe(folder, tables, images, hints), read)


def _table_file(path: Path, site: SiteFile) -> Reader:
    from fedtally.common.data.tabular import tables
    from fedtally.common.data.tabular.table_files import read_sheet

    def describe(hints: Hints, diagnostics: Diagnostics) -> Description:
        sheet = read_sheet(path, site, tables.expected_columns(hints), diagnostics)
        return tables.describe(sheet, hints, diagnostics)

    def read(spec: DataSettings, labelled: bool, diagnostics: Diagnostics) -> Examples:
        sheet = read_sheet(path, site, tables.expected_columns(spec), diagnostics)
        return tables.read(sheet, spec, labelled, diagnostics)

    return Reader(describe, read)


def _frame(data: InMemoryData, frame: Any, labels: Any = None) -> Reader:
    """Labels that come apart from the frame, as scikit-learn takes them, go by their order."""
    from fedtally.common.data.tabular import tables
    from fedtally.common.data.tabular.table_files import sheet_of_frame

    def whole(label_column: str) -> Any:
        if labels is None:
            return frame
        if (column := np.asarray(labels, object)).shape not in ((len(frame),), (len(frame), 1)):
            raise InputError(
                f"{data}: {len(frame):,} examples, and labels of shape {list(column.shape)}. "
                "Give one label an example."
            )
        return frame.assign(**{label_column: column.ravel()})

    def describe(hints: Hints, diagnostics: Diagnostics) -> Description:
        if labels is not None and not hints.label_column:
            hints = replace(hints, label_column=str(getattr(labels, "name", None) or "label"))
        return tables.describe(sheet_of_frame(data, whole(hints.label_column)), hints, diagnostics)

    def read(spec: DataSettings, labelled: bool, diagnostics: Diagnostics) -> Examples:
        # Predictions must line up with the frame's rows.
        sheet = sheet_of_frame(data, whole(spec.label_column), keep_empty_rows=not labelled)
        return tables.read(sheet, spec, labelled, diagnostics)

    return Reader(describe, read)


def _held(data: InMemoryData) -> Reader:
    inputs, labels = data.content if _is_pair(data.content) else (data.content, None)
    if "pandas" in sys.modules and isinstance(inputs, sys.modules["pandas"].DataFrame):
        return _frame(data, inputs, labels)
    if labels is not None or hasattr(inputs, "__array__") or _is_rows_of_numbers(inputs):
        return _arrays(data, inputs, labels)

    from fedtally.common.data import torch_datasets

    return Reader(
        lambda _hints, _diagnostics: torch_datasets.describe(data),
        lambda spec, labelled, diagnostics: torch_datasets.read(data, spec, labelled, diagnostics),
    )


def _is_pair(content: object) -> bool:
    """A list of two may also be a dataset of two examples, whose shapes are alike."""
    if isinstance(content, list) and len(content) == 2:
        return bool(getattr(content[0], "shape", ()) != getattr(content[1], "shape", ()))
    return isinstance(content, tuple) and len(content) == 2


def _is_rows_of_numbers(content: object) -> bool:
    first = content[0] if isinstance(content, list) and content else None
    return isinstance(first, (list, tuple)) and all(isinstance(x, Real) for x in first)


def _arrays(data: InMemoryData, given_inputs: object, given_labels: object) -> Reader:
    if hasattr(given_inputs, "columns"):  # as bare numbers, columns in another order would pass
        raise InputError(f"{data}: give this table as a pandas DataFrame, or as a file.")
    try:
        inputs = np.asarray(given_inputs)
        labels = None if given_labels is None else np.asarray(given_labels)
    except (RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"{data}: can't make arrays of its inputs and labels: {error}") from error

    def describe(hints: Hints, _diagnostics: Diagnostics) -> Description:
        is_pixels = inputs.dtype in (np.uint8, np.uint16) or not hints.floats_as_they_are
        return arrays.describe(data, inputs, labels, inputs.ndim > 2 and is_pixels)

    def read(spec: DataSettings, labelled: bool, diagnostics: Diagnostics) -> Examples:
        if labelled and labels is None:
            raise InputError(f"{data}: it has no labels. Give the pair (inputs, labels).")
        return arrays.read(data, inputs, labels if labelled else None, spec, diagnostics)

    return Reader(describe, read)
