"""Putting a table into the study's words, by the map in its site.toml."""

from collections.abc import Sequence
from dataclasses import replace

from fedtally.common.data.diagnostics import Diagnostics
from fedtally.common.data.labels import column_key
from fedtally.common.data.missing import column_and_code
from fedtally.common.data.tabular.header import ExpectedColumns, ExpectedValues
from fedtally.common.data.tabular.sheet import Cells, Sheet
from fedtally.common.data.tabular.site_file import SITE_FILE, Codes, SiteFile, translated
from fedtally.common.errors import suggest


def as_site_names(expected: ExpectedColumns, site: SiteFile) -> ExpectedColumns:
    """Return what to expect in the site's file, which has its own names and codes."""
    values = dict(expected.values)
    labels = {key: site.labels for key, known in values.items() if known.are_labels}
    for name, codes in (*site.values.items(), *labels.items()):
        known = values.get(column_key(name), ExpectedValues())
        values[column_key(name)] = known._replace(spellings=[*known.spellings, *codes])
    renames = {column_key(own): column_key(name) for own, name in site.columns.items()}
    values |= {own: values[name] for own, name in renames.items() if name in values}
    return replace(expected, names=[*expected.names, *site.columns], values=values)


def with_study_names(sheet: Sheet, diagnostics: Diagnostics) -> Sheet:
    """Return the sheet with its columns renamed, and with the values of `[values]` replaced."""
    site = sheet.site
    renames = {}
    for name, study_name in site.columns.items():
        index = sheet.find(name)
        if index is None:
            diagnostics.notes.append(_unused_entry_note(sheet, name, "[columns]"))
        else:
            renames[index] = study_name
    taken = {column_key(name) for name in renames.values()}
    # A site may well have a column of the study's name that means something else.
    names = [f"{name} (replaced)" if column_key(name) in taken else name for name in sheet.names]
    renamed = replace(sheet, names=[renames.get(index, name) for index, name in enumerate(names)])
    translations: dict[int, Codes] = {}
    for name, values in site.values.items():
        index = renamed.find(name)
        if index is None:
            index = sheet.find(name)
        if index is None:
            diagnostics.notes.append(_unused_entry_note(renamed, name, "[values]"))
        else:
            translations[index] = values
    missing = []
    for declared in site.missing:
        name, code = column_and_code(declared)
        if name and renamed.find(name) is None:
            index = sheet.find(name)
            if index is None:
                diagnostics.notes.append(_unused_entry_note(renamed, name, "missing"))
            else:
                missing.append(f"{renamed.names[index]}={code}")
        else:
            missing.append(declared)
    site = site.model_copy(update={"missing": tuple(missing)})
    return replace(renamed, site=site, translations=translations)


def with_study_labels(sheet: Sheet, targets: Sequence[Cells], time_column: str) -> list[Cells]:
    """Return the target columns with the labels of `[labels]` replaced. A time is no label."""
    return [
        cells
        if time_column and column_key(cells.name) == column_key(time_column)
        else replace(cells, distinct=translated(cells.distinct, sheet.site.labels))
        for cells in targets
    ]


def _unused_entry_note(sheet: Sheet, name: str, table: str) -> str:
    return (
        f"{sheet.source}: it has no column {name!r}, which {SITE_FILE} names under {table}."
        f"{suggest(name, sheet.names, key=column_key)}"
    )
