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
from fedtally.common.data.tabular.numbers import MISSING, Numbers, read_numbers
from fedtally.common.data.tabular.sheet import Cells, Sheet
from fedtally.common.limits import MAX_CATEGORIES
from fedtally.common.util.arrays import Floats

_IDENTIFIER_WORDS: Final = {"id", "uid", "uuid", "guid", "mrn", "ssn", "iban", "identifier"}
# These name measures too, so they count only if no value repeats.
_SERIAL_WORDS: Final = {"no", "nr", "num", "number", "index", "key", "code", "row", "accession"}
_DATE: Final = re.compile(r"\d{1,4}[-/.]\w{1,3}[-/.]\d{1,4}([ T].*)?")
# Among fewer rows, any measure may happen to have no value twice.
_ROWS_TO_TELL: Final = 20


def choose_columns(
    sheet: Sheet, places: Iterable[int], kinds: Mapping[int, ColumnKind], diagnostics: Diagnostics
) -> tuple[Column, ...]:
    """`kinds` are the user's own decisions. Any other column that is left out gets a note."""
    columns = {}
    for place, cells, numbers in read_numbers(
        sheet, (p for p in places if kinds.get(p) != "ignore")
    ):
        kind = kinds.get(place) or ("number" if numbers.is_mostly_numbers else "category")
        known = (text for text in cells.texts if text.lower() not in MISSING)
        categories = class_names(known) if kind == "category" else ()
        values = _known_values(cells, numbers, categories if kind == "category" else None)
        doubt = _doubt_by_name(cells.name) or (
            _doubt_of_numbers(cells.name, values, numbers)
            if kind == "number"
            else _doubt_of_categories(categories, len(values))
        )
        if doubt and place not in kinds:
            if cells.name:
                diagnostics.notes.append(
                    f"The column {cells.name!r} is left out: it {doubt}. To keep it, give its "
                    f"kind: --column NAME={kind}."
                )
            elif len(values):
                diagnostics.notes.append(f"Column {place + 1} is left out: it {doubt}.")
        elif kind == "number":
            columns[place] = _of_numbers(cells, values)
            otherwise = ". If these are categories, say so: --column NAME=category"
            diagnostics.faults += numbers.faults(sheet.source, otherwise)
            if place not in kinds and _never_repeats(values) and _is_whole(values):
                diagnostics.notes.append(
                    f"The column {cells.name!r} is used, but no two rows share its whole number. "
                    "If it is an identifier, leave it out: --column NAME=ignore."
                )
        elif 0 < len(categories) <= MAX_CATEGORIES:
            columns[place] = Column(name=cells.name, categories=categories, **_parts(cells, values))
        else:
            diagnostics.faults.append(
                f"{sheet.source}: the column {cells.name!r} has {len(categories):,} categories, "
                f"and may have 1 to {MAX_CATEGORIES:,}. Leave it out."
            )
    sheet.find_all(column.name for column in columns.values())  # refuses a name that two have
    return tuple(columns[place] for place in sorted(columns))


def _known_values(cells: Cells, numbers: Numbers, categories: tuple[str, ...] | None) -> Floats:
    """For each row that has one: its number, or its category's place."""
    if categories is None:
        return (values := numbers.values)[~np.isnan(values)]
    places: Floats = cells.each_row(indices_among(cells.texts, categories))
    return places[places >= 0]


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)] or [""]


def _doubt_by_name(name: str) -> str | None:
    if not name or name.startswith("Unnamed: "):
        return "has no name, like a column of row numbers"
    first, last = _words(name)[0], _words(name)[-1]
    return "is named like an identifier" if {first, last} & _IDENTIFIER_WORDS else None


def _doubt_of_numbers(name: str, values: Floats, numbers: Numbers) -> str | None:
    if numbers.is_unsettled:
        return None
    if (distinct := len(np.unique(values))) < 2:
        return _uniform(distinct)
    is_named_so = distinct == len(values) and _words(name)[-1] in _SERIAL_WORDS
    counts_rows = _never_repeats(values) and (
        (np.diff(values) > 0).all() or np.ptp(values) < 1.5 * len(values)
    )
    return (
        "looks like an identifier" if _is_whole(values) and (is_named_so or counts_rows) else None
    )


def _doubt_of_categories(categories: tuple[str, ...], rows: int) -> str | None:
    if len(categories) < 2:
        return _uniform(len(categories))
    if all(map(_DATE.fullmatch, categories)):
        return "holds dates, which are better turned into numbers such as ages"
    if len(categories) > min(MAX_CATEGORIES, rows - 1, max(10, rows / 2)):
        return "looks like an identifier or free text, since its values hardly repeat"
    return None


def _uniform(distinct: int) -> str:
    return f"{'has one value' if distinct else 'is empty'} throughout the validation set"


def _of_numbers(cells: Cells, values: Floats) -> Column:
    if not len(values):
        return Column(name=cells.name)
    fill = np.median(values)
    filled = np.r_[values, np.full(len(cells.rows) - len(values), fill)]
    deviation = float(filled.std() if np.ptp(filled) else max(1.0, abs(float(fill))))
    # Rounded, so that the order of the rows leaves no trace in the study's hash.
    scaling = {"mean": filled.mean(), "deviation": deviation, "fill": fill}
    digits = 6 - int(np.floor(np.log10(deviation)))
    rounded = {key: round(float(figure), digits) for key, figure in scaling.items()}
    return Column(name=cells.name, **rounded, **_parts(cells, values))


def _parts(cells: Cells, values: NDArray[Any]) -> dict[str, Any]:
    commonest = np.unique(values, return_counts=True)[1].max() / len(values)
    return {
        "commonest": round(commonest, 4),
        "missing": round(1 - len(values) / len(cells.rows), 4),
    }


def _never_repeats(values: Floats) -> bool:
    return len(np.unique(values)) == len(values) >= _ROWS_TO_TELL


def _is_whole(values: Floats) -> bool:
    return bool((values % 1 == 0).all())
