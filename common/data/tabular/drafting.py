"""Drafting a site's map from the columns and values that the study doesn't know."""

from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Final

from fedtally.common.data.labels import column_key, indices_among
from fedtally.common.data.site_draft import SiteDraft, likely_meaning
from fedtally.common.data.spec import DataSettings
from fedtally.common.data.tabular.categories import is_missing_category, plain_meanings
from fedtally.common.data.tabular.sheet import Sheet
from fedtally.common.limits import MAX_CATEGORIES

_MAX_COLUMNS: Final = 200


def draft_map(
    sheet: Sheet,
    spec: DataSettings,
    lacking: Sequence[str],
    unused: Sequence[int],
    draft: SiteDraft,
) -> None:
    """Add to the draft the `unused` columns that may be the `lacking` ones, and unknown values."""
    categories = {column.name: column.categories for column in spec.columns if column.categories}
    if spec.task_type.has_classes:
        categories[spec.label_column] = spec.classes
    indices = {name: sheet.find(name) for name in categories}
    if lacking:
        unused = unused[:_MAX_COLUMNS]
        likely = [
            _likely_name(sheet, index, lacking[:_MAX_COLUMNS], categories) for index in unused
        ]
        open_names = [name for name in lacking if likely.count(name) != 1]
        for index, name in zip(unused, likely, strict=True):
            if name is not None and name not in open_names:
                draft.add_column(sheet.names[index], name, ())
                indices[name] = index
            elif open_names:
                draft.add_column(sheet.names[index], None, open_names)
    for name, known in categories.items():
        found = indices[name]
        if found is None:
            continue
        if name != spec.label_column:
            values = _values_in(sheet, found)
            plain = plain_meanings(values, known)
            draft.add_values(name, [value for value in values if value not in plain], known)
        elif name in lacking:  # otherwise, reading the labels adds them
            draft.add_labels(_values_in(sheet, found), known)


def _likely_name(
    sheet: Sheet, index: int, lacking: Sequence[str], categories: Mapping[str, Sequence[str]]
) -> str | None:
    """Return the study's column that one of the site's may be, by its name or else its values."""
    by_key = {column_key(name): name for name in lacking}
    if key := likely_meaning(column_key(sheet.names[index]), list(by_key)):
        return by_key[key]
    values = _values_in(sheet, index)
    alike = [
        name
        for name in lacking
        if len(values) > 1 and min(indices_among(values, categories.get(name, ()))) >= 0
    ]
    return alike[0] if len(alike) == 1 else None


def _values_in(sheet: Sheet, index: int) -> list[str]:
    """Return the first of a column's distinct values that are not missing."""
    cells = sheet.cells(index)
    return list(compress(cells.texts, ~is_missing_category(sheet, cells)))[:MAX_CATEGORIES]
