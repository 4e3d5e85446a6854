"""Examples as the rows of a table."""

from collections.abc import Iterator
from typing import Final

import numpy as np

from fedtally.common.data.diagnostics import Diagnostics, class_numbers, rows_in_words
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
_LACKING_NAMED: Final = 100


def expected_columns(study: DataSettings | Hints) -> ExpectedColumns:
    columns = study.kinds if isinstance(study, Hints) else [c.name for c in study.columns]
    labels = [study.label_column] if study.label_column else LABEL_WORDS
    return ExpectedColumns([*labels, *columns], study.header)


def describe(sheet: Sheet, hints: Hints, diagnostics: Diagnostics) -> Description:
    label = _label_place(sheet, hints)
    if unknown := [name for name in hints.kinds if sheet.find(name) is None]:
        raise InputError(*map(sheet.lacks, unknown))
    kinds = dict(zip(sheet.find_all(hints.kinds), hints.kinds.values(), strict=True))
    places = (place for place in range(len(sheet.names)) if place != label)
    if not (columns := choose_columns(sheet, places, kinds, diagnostics)):
        reasons = "".join(f"{note} " for note in diagnostics.notes)
        raise InputError(f"{sheet.source}: it has no column to learn from. {reasons}{_OR_IMAGES}")
    shape = (sum(column.width for column in columns),)
    if label is None:
        return Description("table", shape, (), hints.label_column, columns)
    classes = class_names(spellings_in(sheet.cells(label)))
    return Description("table", shape, classes, sheet.names[label], columns)


def read(sheet: Sheet, spec: DataSettings, labelled: bool, diagnostics: Diagnostics) -> Examples:
    if spec.input != "table":
        raise InputError(
            f"{sheet.source}: this is a table, and the study takes {spec.input}. {_OR_IMAGES}"
        )
    names = [column.name for column in spec.columns] + [spec.label_column] * labelled
    label, used = sheet.find(spec.label_column), set(sheet.find_all(names))
    if not used:
        raise _no_header(sheet, f"the study's columns, such as {names[0]!r}", "data.header")
    spare = [name for place, name in enumerate(sheet.names) if name and place not in used]
    lacking = [name for name in names if sheet.find(name) is None]
    diagnostics.faults += (sheet.lacks(name, spare) for name in lacking[:_LACKING_NAMED])
    if more := lacking[_LACKING_NAMED:]:
        diagnostics.faults.append(f"{sheet.source}: it also lacks {listing(more)}.")
    if spare and labelled:
        unused = listing(list(map(repr, spare)))
        diagnostics.notes.append(f"{sheet.source}: the study doesn't use {unused}.")

    inputs, anomalies = encode(sheet, spec.columns, diagnostics)
    labels: Integers = np.full(len(sheet.rows), NO_LABEL)
    if labelled and label is not None:
        labels = labels_in(sheet.source, sheet.cells(label), spec, diagnostics)
    return Examples(sheet.source, spec, labels, inputs, anomalies)


def spellings_in(labels: Cells) -> Iterator[str]:
    """A question mark is no class. NA may be one."""
    return (label for label in labels.texts if label not in ("", "?"))


def labels_in(source: str, cells: Cells, spec: DataSettings, diagnostics: Diagnostics) -> Integers:
    def where(spelling: int) -> str:
        return rows_in_words(cells.rows[cells.positions == spelling])

    return class_numbers(cells.texts, spec.classes, source, where, diagnostics)[cells.positions]


def _label_place(sheet: Sheet, hints: Hints) -> int | None:
    found = sheet.find_all([hints.label_column] if hints.label_column else LABEL_NAMES)
    if len(found) == 1:
        return found[0]
    if 2 * sum(name.lstrip("-.")[:1].isdigit() for name in sheet.names) > len(sheet.names):
        raise _no_header(sheet, "its columns", "--header")
    if hints.unlabelled and hints.label_column:
        return None
    if hints.label_column:
        raise InputError(f"{sheet.lacks(hints.label_column)} It has {sheet.listed}.")
    raise InputError(
        f"{sheet.source}: say which column has the labels, with --label-column. It has "
        f"{sheet.listed}."
    )


def _no_header(sheet: Sheet, expected: str, setting: str) -> InputError:
    return InputError(
        f"{sheet.source}: it has no header row that names {expected}. Its first row is "
        f"{sheet.listed}. Add a header, or list the columns in order with {setting}."
    )
