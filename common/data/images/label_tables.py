"""Reading image files whose labels are in a table beside them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Final

import numpy as np

from fedtally.common.data.diagnostics import Diagnostics, rows_in_words
from fedtally.common.data.examples import Description, Examples, Hints
from fedtally.common.data.images.finder import AMBIGUOUS, NOT_FOUND, ImageFinder
from fedtally.common.data.images.folders import describe_images, note_further_pages, read_images
from fedtally.common.data.labels import indices_among, label_key
from fedtally.common.data.origins import HOLDOUT_NAMES, TRAINING_NAMES
from fedtally.common.data.spec import DataSettings
from fedtally.common.data.tabular.header import ExpectedColumns
from fedtally.common.data.tabular.origins import origins_of
from fedtally.common.data.tabular.sheet import Cells, Sheet
from fedtally.common.data.tabular.site_file import SiteFile
from fedtally.common.data.tabular.table_files import read_sheet
from fedtally.common.data.tabular.tables import (
    LABEL_NAMES,
    LABEL_WORDS,
    expected_columns,
    note_lacking_identifier,
    read_targets,
    require_target_names,
    with_targets,
)
from fedtally.common.errors import InputError
from fedtally.common.util.arrays import Booleans, Integers
from fedtally.common.util.wording import counted, listing

_FILE_COLUMN_NAMES: Final = (
    "file",
    "filename",
    "file_name",
    "image",
    "image_id",
    "image_name",
    "path",
)
_FLAG_VALUES: Final = {"": False, "0": False, "false": False, "1": True, "true": True}
_NAMES_TRIED: Final = 1000


@dataclass(frozen=True)
class _Labelling:
    """A label table's column of file names and its target columns, with what reading it found."""

    sheet: Sheet
    files: Cells
    targets: Sequence[Cells]
    diagnostics: Diagnostics


def describe(
    folder: Path,
    tables: Sequence[Path],
    images: Sequence[str],
    hints: Hints,
    diagnostics: Diagnostics,
) -> Description:
    """Return the shape, targets and label column that a study of these images would have."""
    finder = ImageFinder(images)
    found = _find_labelling(folder, tables, finder, hints, ())
    diagnostics.notes += found.diagnostics.notes
    note_lacking_identifier(found.sheet, hints, diagnostics)
    indices = {finder.find(name) for name in found.files.texts}
    listed = [images[index] for index in sorted(indices) if index >= 0]
    note_further_pages(folder, listed, diagnostics)
    inputs = describe_images(folder, listed or images, ())
    return with_targets(inputs, found.sheet, found.targets, hints, diagnostics)


def read(
    folder: Path,
    tables: Sequence[Path],
    images: Sequence[str],
    spec: DataSettings,
    diagnostics: Diagnostics,
    is_part: bool = False,
) -> Examples:
    """Return the images that the label table names, as examples.

    `is_part` says that another table labels the rest of the site's images.
    """
    finder = ImageFinder(images)
    found = _find_labelling(folder, tables, finder, spec, spec.classes)
    source = found.sheet.source
    files = found.files
    diagnostics.faults += found.diagnostics.faults
    diagnostics.notes += found.diagnostics.notes
    targets = read_targets(found.sheet, found.targets, spec, diagnostics)

    # An image's index: for each distinct name in the table, and for each row.
    by_name = np.array([finder.find(name) for name in files.texts])
    is_elsewhere = _in_other_folders(found, finder, images, by_name, diagnostics)
    is_lacking = by_name == NOT_FOUND
    by_name[is_elsewhere] = NOT_FOUND
    by_row = files.per_row(by_name)
    uses = np.bincount(by_row[by_row >= 0], minlength=len(images))

    def report(at_fault: Booleans, fault: str, fix: str) -> None:
        if files.per_row(at_fault).any():
            diagnostics.faults.append(f"{source}: {fault} in {files.rows_with(at_fault)}. {fix}.")

    is_ambiguous = by_name == AMBIGUOUS
    is_repeated = (by_name >= 0) & (uses[by_name.clip(0)] > 1)
    report(is_lacking, "its folder lacks the image that is named", "Add it, or remove the row")
    report(
        is_elsewhere,
        "the only image of that name is in another folder than the one that is named",
        "Add the image or correct its folder, or remove the row",
    )
    report(
        is_ambiguous,
        "several images have the name",
        "Write its folder and extension, or add it if it is none of them",
    )
    report(is_repeated, "an image is named again", "Keep one row")
    unlisted = [images[index] for index in np.flatnonzero(uses == 0).tolist()]
    if unlisted and not is_part:
        diagnostics.notes.append(
            f"{source}: it has no label for {counted(len(unlisted), 'image')}, which won't be "
            f"used: {listing(unlisted)}."
        )
    # The rows that have an image, in the order of the images.
    order = np.argsort(by_row, kind="stable")[np.count_nonzero(by_row < 0) :]
    listed = [images[index] for index in by_row[order]]
    # A faulty row may have been left out of `files`.
    in_sheet = np.searchsorted(found.sheet.row_numbers, files.row_numbers[order])
    origins = origins_of(found.sheet, spec, diagnostics).take(in_sheet)
    if origins.is_kept_back is None and not is_part:
        origins = replace(origins, is_kept_back=_in_holdout_folder(listed))
    note_further_pages(folder, listed, diagnostics)
    return read_images(folder, listed, targets[order], spec, origins)


def _in_other_folders(
    found: _Labelling,
    finder: ImageFinder,
    images: Sequence[str],
    by_name: Integers,
    diagnostics: Diagnostics,
) -> Booleans:
    """Tell which names find a namesake of their image, as p1/scan.png finds p2/scan.png.

    If none of the table's folders are those here, the images were moved, and that gets a note.
    """
    names = found.files.texts
    agreements = [
        finder.folders_agree(name, index) if index >= 0 else None
        for name, index in zip(names, by_name.tolist(), strict=True)
    ]
    differs = np.array([agrees is False for agrees in agreements])
    if any(agreements) or not differs.any():
        return differs
    first = int(differs.argmax())
    diagnostics.notes.append(
        f"{found.sheet.source}: the folders that it names are not those here, so images are "
        f"matched by the end of their path alone: {names[first]!r} is taken for "
        f"{images[by_name[first]]!r}. If that is another image, correct the paths."
    )
    return np.zeros_like(differs)


def _in_holdout_folder(images: Sequence[str]) -> Booleans | None:
    """Tell which images are in val/, if the folder has some there and some in train/."""
    tops = np.array([image.partition("/")[0].lower() for image in images], str)
    is_kept_back = np.isin(tops, HOLDOUT_NAMES)
    return is_kept_back if is_kept_back.any() and np.isin(tops, TRAINING_NAMES).any() else None


def _find_labelling(
    folder: Path,
    tables: Sequence[Path],
    finder: ImageFinder,
    study: DataSettings | Hints,
    classes: Sequence[str],
) -> _Labelling:
    """Find the one table that labels the images. The folder may hold tables of other things."""
    names = [*study.task_type.target_columns, *LABEL_WORDS, *_FILE_COLUMN_NAMES]
    expected = ExpectedColumns(names, study.header, expected_columns(study).values)
    site = SiteFile.read(folder)
    found = []
    faults = []
    for table in tables:
        diagnostics = Diagnostics()
        try:
            sheet = read_sheet(table, site, expected, diagnostics)
            file_column = _file_column(sheet, finder, study.identifier_column)
            found.append(_labelling_of(sheet, file_column, study, classes, diagnostics))
        except InputError as error:
            faults += error.faults
    if not found:
        raise InputError(*faults)
    if len(found) > 1:
        sources = listing([each.sheet.source for each in found])
        raise InputError(f"{sources}: each could label the images. Keep one in the folder.")
    return found[0]


def _file_column(sheet: Sheet, finder: ImageFinder, identifier_column: str) -> int:
    """Return the index of the column that names the images."""

    def images_found(column: int) -> int:
        names = sheet.cells(column).texts[:_NAMES_TRIED]
        return sum(finder.find(name) != NOT_FOUND for name in names)

    def image_of_each_row(column: int) -> bytes:
        cells = sheet.cells(column)
        return bytes(cells.per_row([finder.find(name) for name in cells.texts]).tobytes())

    counts = {column: images_found(column) for column, name in enumerate(sheet.names) if name}
    most = max(counts.values(), default=0)
    if not most:
        raise InputError(
            f"{sheet.source}: none of its columns ({sheet.names_in_words}) names the images in its "
            "folder. Add a column of file names, or move this table away."
        )
    # A column of row numbers also finds 1.png, and would pair images with the wrong labels.
    likely = [column for column, count in counts.items() if 2 * count > most]
    named = [column for column in sheet.find_all(_FILE_COLUMN_NAMES) if counts[column]]
    # So does a column of patients' numbers.
    candidates = named or [c for c in likely if c != sheet.find(identifier_column)] or likely
    if len(candidates) > 1 and len({image_of_each_row(column) for column in candidates}) > 1:
        names = listing([repr(sheet.names[column]) for column in candidates])
        raise InputError(
            f"{sheet.source}: {names} could each name the images. Call the right one 'file', and "
            "the others something else."
        )
    if finder.find(sheet.names[candidates[0]]) != NOT_FOUND:
        raise InputError(f"{sheet.source}: it has no header row. Add one, such as file,label.")
    return candidates[0]


def _labelling_of(
    sheet: Sheet,
    file_column: int,
    study: DataSettings | Hints,
    classes: Sequence[str],
    diagnostics: Diagnostics,
) -> _Labelling:
    """Find a table's labels: in a named column, in one-hot columns, or in its only other column."""
    files = sheet.cells(file_column)
    if isinstance(study, Hints):
        require_target_names(sheet, study)
    task = study.task_type
    if task.target_columns != (study.label_column,):
        return _Labelling(sheet, files, _named_columns(sheet, task.target_columns), diagnostics)
    taken = [file_column, *sheet.find_all([study.identifier_column, sheet.holdout_column])]
    others = [column for column, name in enumerate(sheet.names) if name and column not in taken]
    given = sheet.find_all([study.label_column])
    if study.label_column and not given and isinstance(study, Hints):
        fault = sheet.missing_column_fault(study.label_column)
        raise InputError(f"{fault} It has {sheet.names_in_words}.")
    named = given or sheet.find_all(LABEL_NAMES)
    may_be_one_hot = task.has_classes and len(named) != 1
    if may_be_one_hot and (flags := _one_hot_columns(sheet, others, classes)):
        return _one_hot_labelling(sheet, files, flags, diagnostics)
    if study.label_column and not given and not task.has_classes:
        # Any column of numbers would pass for the target, so only its name can tell.
        raise InputError(sheet.missing_column_fault(study.label_column))
    candidates = named or others
    if len(candidates) != 1:
        fix = f"Name it {study.label_column or 'label'!r}" if classes else "Give --label-column"
        if task.has_classes:
            fix += (
                ", or have a 0/1 column for each class. If class folders give the labels, move "
                "this table away"
            )
        raise InputError(
            f"{sheet.source}: can't tell which of {sheet.names_in_words} has the labels. {fix}."
        )
    return _Labelling(sheet, files, [sheet.cells(candidates[0])], diagnostics)


def _named_columns(sheet: Sheet, names: Sequence[str]) -> list[Cells]:
    """Return the cells of a task's several target columns, which must all be named and there."""
    if not all(names):
        raise InputError(f"{sheet.source}: give --label-column. It has {sheet.names_in_words}.")
    if lacking := [name for name in names if sheet.find(name) is None]:
        raise InputError(*map(sheet.missing_column_fault, lacking))
    return [sheet.cells(index) for index in sheet.find_all(names)]


def _one_hot_columns(
    sheet: Sheet, columns: Sequence[int], classes: Sequence[str]
) -> dict[str, Booleans]:
    """Return the 0/1 columns that stand for classes, by name, if the table has any."""
    flags = {}
    for column in columns:
        cells = sheet.cells(column)
        keys = [label_key(text) for text in cells.texts]
        if all(key in _FLAG_VALUES for key in keys):
            flags[cells.name] = cells.per_row([_FLAG_VALUES[key] for key in keys])
    if not classes:
        return flags if len(flags) > 1 else {}
    indices = indices_among(flags, classes)
    known = {name: flags[name] for name, index in zip(flags, indices, strict=True) if index >= 0}
    if not known:
        return {}
    # Any other 0/1 column counts as a class only in rows that mark none of the study's classes.
    unmarked = ~np.any(list(known.values()), axis=0)
    return {name: known.get(name, flag & unmarked) for name, flag in flags.items()}


def _one_hot_labelling(
    sheet: Sheet, files: Cells, flags: dict[str, Booleans], diagnostics: Diagnostics
) -> _Labelling:
    """Label each row by its one marked column. A row with none, or several, is a fault."""
    names = list(flags)
    marked = np.array(list(flags.values()))  # (columns, rows)
    is_valid = marked.sum(axis=0) == 1
    if not is_valid.all():
        diagnostics.faults.append(
            f"{sheet.source}: exactly one of {listing(names, most=10)} must be 1, and that is not "
            f"so in {rows_in_words(files.row_numbers[~is_valid])}. Give each image one class. If "
            "an image can have several, start the study with --task multi-label."
        )
    if not is_valid.any():
        raise InputError(*diagnostics.faults)
    used, codes = np.unique(marked.argmax(axis=0)[is_valid], return_inverse=True)
    files = replace(files, codes=files.codes[is_valid], row_numbers=files.row_numbers[is_valid])
    labels = Cells("", [names[index] for index in used], codes, files.row_numbers)
    return _Labelling(sheet, files, [labels], diagnostics)
