"""Deciding, from the validation set, which columns a study learns from and how."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from fedtally.common.data.diagnostics import Diagnostics
from fedtally.common.data.examples import ColumnKind
from fedtally.common.data.labels import class_names, indices_among
from fedtally.common.data.spec import Column
from fedtally.common.data.tabular.numbers import (
    MISSING_WORDS,
    NUMBER_OR_BLANK,
    Numbers,
    read_numbers,
)
from fedtally.common.data.tabular.sheet import Cells, Sheet
from fedtally.common.limits import MAX_CATEGORIES
from fedtally.common.util.arrays import Floats

_IDENTIFIER_WORDS: Final = {"id", "uid", "uuid", "guid", "mrn", "ssn", "iban", "identifier"}
# These name measures too, so they count only if no value repeats.
_SERIAL_WORDS: Final = {"no", "nr", "num", "number", "index", "key", "code", "row", "accession"}
_DATE: Final = re.compile(r"\d{1,4}[-/.]\w{1,3}[-/.]\d{1,4}([ T].*)?")
# Among fewer rows, any measure may happen to have no value twice.
_MIN_ROWS_TO_TELL: Final = 20


def choose_columns(
    sheet: Sheet, indices: Iterable[int], kinds: Mapping[int, ColumnKind], diagnostics: Diagnostics
) -> tuple[Column, ...]:
    """Return those of the sheet's columns that a study should learn from, with their scaling.

    `kinds` are the user's own decisions, by index. Any other column that is left out gets a note.
    """
    columns = {}
    candidates = [index for index in indices if kinds.get(index) != "ignore"]
    for index, cells, numbers in read_numbers(sheet, candidates):
        kind = kinds.get(index) or ("number" if numbers.is_mostly_numbers else "category")
        # `values` has an entry for each row that is not missing: a number, or a category's index.
        if kind == "number":
            categories: tuple[str, ...] = ()
            values = numbers.values
            values = values[~np.isnan(values)]
            reason = _reason_in_name(cells.name) or _reason_in_numbers(cells.name, values, numbers)
        else:
            known = (text for text in cells.texts if text.lower() not in MISSING_WORDS)
            categories = class_names(known)
            values = cells.per_row(indices_among(cells.texts, categories))
            values = values[values >= 0]
            reason = _reason_in_name(cells.name) or _reason_in_categories(categories, len(values))

        if reason and index not in kinds:
            if cells.name:
                diagnostics.notes.append(
                    f"The column {cells.name!r} is left out: it {reason}. To keep it, give its "
                    f"kind: --column NAME={kind}."
                )
            elif len(values):
                diagnostics.notes.append(f"Column {index + 1} is left out: it {reason}.")
        elif kind == "number":
            columns[index] = _numeric_column(cells, values)
            advice = f"{NUMBER_OR_BLANK}. If these are categories, say so: --column NAME=category"
            diagnostics.faults += numbers.faults(sheet.source, advice)
            if index not in kinds and _never_repeats(values) and _is_whole(values):
                diagnostics.notes.append(
                    f"The column {cells.name!r} is used, but no two rows share its whole number. "
                    "If it is an identifier, leave it out: --column NAME=ignore."
                )
        elif 0 < len(categories) <= MAX_CATEGORIES:
            frequencies = _frequencies(cells, values)
            columns[index] = Column(name=cells.name, categories=categories, **frequencies)
        else:
            diagnostics.faults.append(
                f"{sheet.source}: the column {cells.name!r} has {len(categories):,} categories, "
                f"and may have 1 to {MAX_CATEGORIES:,}. Leave it out."
            )
    sheet.find_all(column.name for column in columns.values())  # refuses a name that two have
    return tuple(columns[index] for index in sorted(columns))


def _words(name: str) -> list[str]:
    """Split a name such as patientID or patient_id into its words, in lower case."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)] or [""]


def _reason_in_name(name: str) -> str | None:
    """Return why a column of this name should be left out, to complete "it ...", or None."""
    if not name or name.startswith("Unnamed: "):
        return "has no name, like a column of row numbers"
    words = _words(name)
    return "is named like an identifier" if {words[0], words[-1]} & _IDENTIFIER_WORDS else None


def _reason_in_numbers(name: str, values: Floats, numbers: Numbers) -> str | None:
    """Return why a column of these numbers should be left out, or None."""
    if numbers.is_ambiguous:
        return None
    distinct = len(np.unique(values))
    if distinct < 2:
        return _uniform_reason(distinct)
    is_named_as_serial = distinct == len(values) and _words(name)[-1] in _SERIAL_WORDS
    counts_rows = _never_repeats(values) and (
        (np.diff(values) > 0).all() or np.ptp(values) < 1.5 * len(values)
    )
    if _is_whole(values) and (is_named_as_serial or counts_rows):
        return "looks like an identifier"
    return None


def _reason_in_categories(categories: tuple[str, ...], rows: int) -> str | None:
    """Return why a column of these categories should be left out, or None."""
    if len(categories) < 2:
        return _uniform_reason(len(categories))
    if all(map(_DATE.fullmatch, categories)):
        return "holds dates, which are better turned into numbers such as ages"
    if len(categories) > min(MAX_CATEGORIES, rows - 1, max(10, rows / 2)):
        return "looks like an identifier or free text, since its values hardly repeat"
    return None


def _uniform_reason(distinct: int) -> str:
    return f"{'has one value' if distinct else 'is empty'} throughout the validation set"


def _numeric_column(cells: Cells, values: Floats) -> Column:
    """Return a column that fills with the median, and scales by the mean and deviation."""
    if not len(values):
        return Column(name=cells.name)
    fill = np.median(values)
    filled = np.r_[values, np.full(len(cells.row_numbers) - len(values), fill)]
    deviation = float(filled.std() if np.ptp(filled) else max(1.0, abs(float(fill))))
    # Rounded, so that the order of the rows leaves no trace in the study's hash.
    scaling = {"mean": filled.mean(), "deviation": deviation, "fill": fill}
    digits = 6 - int(np.floor(np.log10(deviation)))
    rounded = {key: round(float(value), digits) for key, value in scaling.items()}
    return Column(name=cells.name, **rounded, **_frequencies(cells, values))


def _frequencies(cells: Cells, values: NDArray[Any]) -> dict[str, Any]:
    """Return the fractions `commonest` and `missing` of a `Column`."""
    commonest = np.unique(values, return_counts=True)[1].max() / len(values)
    return {
        "commonest": round(commonest, 4),
        "missing": round(1 - len(values) / len(cells.row_numbers), 4),
    }


def _never_repeats(values: Floats) -> bool:
    return len(np.unique(values)) == len(values) >= _MIN_ROWS_TO_TELL


def _is_whole(values: Floats) -> bool:
    return bool((values % 1 == 0).all())
