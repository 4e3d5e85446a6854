"""Reading examples from the rows of a table."""

from collections.abc import Iterator
from typing import Final

import numpy as np

from fedtally.common.data.diagnostics import Diagnostics, class_indices, rows_in_words
from fedtally.common.data.examples import NO_LABEL, Description, Examples, Hints
from fedtally.common.data.labels import class_names
from fedtally.common.data.spec import DataSettings
from fedtally.common.data.tabular.columns import choose_columns
from fedtally.common.data.tabular.encoding import encode
from fedtally.common.data.tabular.header import ExpectedColumns
from fedtally.common.data.tabular.sheet import Cells, Sheet
from fedtally.common.errors import InputError
from fedtally.common.util.arrays import Integers
from fedtally.common.util.wording import listing

# A cell that says y is more likely a yes, so that name is no sign of the header row.
LABEL_WORDS: Final = ("label", "labels", "class", "target")
LABEL_NAMES: Final = (*LABEL_WORDS, "y")

_OR_IMAGES: Final = "If it labels images, name the folder that holds it and them."
_MAX_LACKING_NAMED: Final = 100


def expected_columns(study: DataSettings | Hints) -> ExpectedColumns:
    """Return the names to look for in a table's header, from a study or the user's hints."""
    columns = study.kinds if isinstance(study, Hints) else [c.name for c in study.columns]
    labels = [study.label_column] if study.label_column else LABEL_WORDS
    return ExpectedColumns([*labels, *columns], study.header)


def describe(sheet: Sheet, hints: Hints, diagnostics: Diagnostics) -> Description:
    """Return the columns and classes that a study of this table would have."""
    label = _label_column(sheet, hints)
    if unknown := [name for name in hints.kinds if sheet.find(name) is None]:
        raise InputError(*map(sheet.missing_column_fault, unknown))
    kinds = dict(zip(sheet.find_all(hints.kinds), hints.kinds.values(), strict=True))
    others = (index for index in range(len(sheet.names)) if index != label)
    if not (columns := choose_columns(sheet, others, kinds, diagnostics)):
        reasons = "".join(f"{note} " for note in diagnostics.notes)
        raise InputError(f"{sheet.source}: it has no column to learn from. {reasons}{_OR_IMAGES}")
    shape = (sum(column.width for column in columns),)
    if label is None:
        return Description("table", shape, (), hints.label_column, columns)
    classes = class_names(spellings_in(sheet.cells(label)))
    return Description("table", shape, classes, sheet.names[label], columns)


def read(sheet: Sheet, spec: DataSettings, labelled: bool, diagnostics: Diagnostics) -> Examples:
    """Return the table's rows as examples, encoded by the study's columns."""
    if spec.input != "table":
        raise InputError(
            f"{sheet.source}: this is a table, and the study takes {spec.input}. {_OR_IMAGES}"
        )
    names = [column.name for column in spec.columns]
    if labelled:
        names.append(spec.label_column)
    label = sheet.find(spec.label_column)
    used = set(sheet.find_all(names))
    if not used:
        raise _no_header_error(sheet, f"the study's columns, such as {names[0]!r}", "data.header")
    unused = [name for index, name in enumerate(sheet.names) if name and index not in used]
    lacking = [name for name in names if sheet.find(name) is None]
    for name in lacking[:_MAX_LACKING_NAMED]:
        diagnostics.faults.append(sheet.missing_column_fault(name, unused))
    if more := lacking[_MAX_LACKING_NAMED:]:
        diagnostics.faults.append(f"{sheet.source}: it also lacks {listing(more)}.")
    if unused and labelled:
        unused_names = listing([repr(name) for name in unused])
        diagnostics.notes.append(f"{sheet.source}: the study doesn't use {unused_names}.")

    inputs, anomalies = encode(sheet, spec.columns, diagnostics)
    labels: Integers = np.full(len(sheet.row_numbers), NO_LABEL)
    if labelled and label is not None:
        labels = labels_in(sheet.source, sheet.cells(label), spec, diagnostics)
    return Examples(sheet.source, spec, labels, inputs, anomalies)


def spellings_in(labels: Cells) -> Iterator[str]:
    """Yield the distinct labels in a column. A blank or a question mark is none, but NA is."""
    return (label for label in labels.texts if label not in ("", "?"))


def labels_in(source: str, cells: Cells, spec: DataSettings, diagnostics: Diagnostics) -> Integers:
    """Return each row's class index, or NO_LABEL, with a fault, if the study lacks its label."""

    def where(spelling: int) -> str:
        return rows_in_words(cells.row_numbers[cells.codes == spelling])

    return class_indices(cells.texts, spec.classes, source, where, diagnostics)[cells.codes]


def _label_column(sheet: Sheet, hints: Hints) -> int | None:
    """Return the index of the label column, or None if the table may lack it and does."""
    found = sheet.find_all([hints.label_column] if hints.label_column else LABEL_NAMES)
    if len(found) == 1:
        return found[0]
    numeric_names = sum(name.lstrip("-.")[:1].isdigit() for name in sheet.names)
    if 2 * numeric_names > len(sheet.names):
        raise _no_header_error(sheet, "its columns", "--header")
    if hints.unlabelled and hints.label_column:
        return None
    if hints.label_column:
        fault = sheet.missing_column_fault(hints.label_column)
        raise InputError(f"{fault} It has {sheet.names_in_words}.")
    raise InputError(
        f"{sheet.source}: say which column has the labels, with --label-column. It has "
        f"{sheet.names_in_words}."
    )


def _no_header_error(sheet: Sheet, expected: str, setting: str) -> InputError:
    return InputError(
        f"{sheet.source}: it has no header row that names {expected}. Its first row is "
        f"{sheet.names_in_words}. Add a header, or list the columns in order with {setting}."
    )
