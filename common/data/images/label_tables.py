"""Examples as image files, with a table that gives each its label."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Final

import numpy as np

from fedtally.common.data.diagnostics import Diagnostics, rows_in_words
from fedtally.common.data.examples import Description, Examples, Hints
from fedtally.common.data.images.folders import describe_images, read_images
from fedtally.common.data.labels import indices_among, label_key
from fedtally.common.data.spec import DataSettings
from fedtally.common.data.tabular.header import ExpectedColumns
from fedtally.common.data.tabular.sheet import Cells, Sheet
from fedtally.common.data.tabular.site_file import SiteFile
from fedtally.common.data.tabular.table_files import read_sheet
from fedtally.common.data.tabular.tables import LABEL_NAMES, LABEL_WORDS, labels_in, spellings_in
from fedtally.common.errors import InputError
from fedtally.common.util.arrays import Booleans
from fedtally.common.util.wording import counted, listing

_FILE_NAMES: Final = ("file", "filename", "file_name", "image", "image_id", "image_name", "path")
_FLAGS: Final = {"": False, "0": False, "false": False, "1": True, "true": True}
_NONE, _SEVERAL = -1, -2
_NAMES_TRIED: Final = 1000


class _Index:
    """Finds an image by its path or its name, with or without the extension."""

    def __init__(self, images: Sequence[str]) -> None:
        self._places: dict[str, int] = {}
        for place, image in enumerate(images):
            for end in _ends(image):
                for key in {end, end.rpartition(".")[0]}:
                    self._places[key] = _SEVERAL if key in self._places else place
        self._places |= {_ends(image)[0]: place for place, image in enumerate(images)}

    def find(self, written: str) -> int:
        """A path from another machine counts by its longest end that is here."""
        return next((self._places[end] for end in _ends(written) if end in self._places), _NONE)


@dataclass(frozen=True)
class _Labelling:
    source: str
    files: Cells
    labels: Cells
    diagnostics: Diagnostics


def describe(
    folder: Path, tables: Sequence[Path], images: Sequence[str], hints: Hints
) -> Description:
    index = _Index(images)
    found = _the_labelling(folder, tables, index, hints, ())
    listed = [images[p] for p in sorted(set(map(index.find, found.files.texts))) if p >= 0]
    description = describe_images(folder, listed or images, spellings_in(found.labels))
    return replace(description, label_column=found.labels.name)


def read(
    folder: Path,
    tables: Sequence[Path],
    images: Sequence[str],
    spec: DataSettings,
    diagnostics: Diagnostics,
) -> Examples:
    index = _Index(images)
    found = _the_labelling(folder, tables, index, spec, spec.classes)
    source, files = found.source, found.files
    diagnostics.faults += found.diagnostics.faults
    diagnostics.notes += found.diagnostics.notes
    labels = labels_in(source, found.labels, spec, diagnostics)

    by_name = np.array([index.find(name) for name in files.texts])
    places = files.each_row(by_name)
    uses = np.bincount(places[places >= 0], minlength=len(images))
    for names, fault, fix in (
        (by_name == _NONE, "its folder lacks the image that is named", "Add it, or remove the row"),
        (by_name == _SEVERAL, "several images have the name", "Write its folder and extension"),
        ((by_name >= 0) & (uses[by_name.clip(0)] > 1), "an image is named again", "Keep one row"),
    ):
        if files.each_row(names).any():
            diagnostics.faults.append(f"{source}: {fault} in {files.where(names)}. {fix}.")
    if unlisted := [images[place] for place in np.flatnonzero(uses == 0).tolist()]:
        diagnostics.notes.append(
            f"{source}: it has no label for {counted(len(unlisted), 'image')}, which won't be "
            f"used: {listing(unlisted)}."
        )
    order = np.argsort(places, kind="stable")[np.count_nonzero(places < 0) :]
    return read_images(folder, [images[place] for place in places[order]], labels[order], spec)


def _the_labelling(
    folder: Path,
    tables: Sequence[Path],
    index: _Index,
    study: DataSettings | Hints,
    classes: Sequence[str],
) -> _Labelling:
    """An archive may come with tables of other things too."""
    wanted = ExpectedColumns([study.label_column, *LABEL_WORDS, *_FILE_NAMES], study.header)
    site, found, faults = SiteFile.read(folder), [], []
    for table in tables:
        try:
            sheet = read_sheet(table, site, wanted, diagnostics := Diagnostics())
            file = _file_place(sheet, index)
            found.append(_labelling(sheet, file, study, classes, diagnostics))
        except InputError as error:
            faults += error.faults
    if not found:
        raise InputError(*faults)
    if len(found) > 1:
        sources = listing([each.source for each in found])
        raise InputError(f"{sources}: each could label the images. Keep one in the folder.")
    return found[0]


def _file_place(sheet: Sheet, index: _Index) -> int:
    def found_by(place: int) -> int:
        return sum(index.find(name) != _NONE for name in sheet.cells(place).texts[:_NAMES_TRIED])

    counts = {place: found_by(place) for place, name in enumerate(sheet.names) if name}
    if not (most := max(counts.values(), default=0)):
        raise InputError(
            f"{sheet.source}: none of its columns ({sheet.listed}) names the images in its "
            "folder. Add a column of file names, or move this table away."
        )
    # A column of row numbers also finds 1.png, and would pair images with the wrong labels.
    likely = [place for place, count in counts.items() if 2 * count > most]
    named = [place for place in sheet.find_all(_FILE_NAMES) if counts[place]]
    if len(places := named or likely) > 1:
        pairings = (
            cells.each_row(list(map(index.find, cells.texts))) for cells in map(sheet.cells, places)
        )
        if len({pairing.tobytes() for pairing in pairings}) > 1:
            raise InputError(
                f"{sheet.source}: {listing([repr(sheet.names[p]) for p in places])} could each "
                "name the images. Call the right one 'file', and the others something else."
            )
    if index.find(sheet.names[places[0]]) != _NONE:
        raise InputError(f"{sheet.source}: it has no header row. Add one, such as file,label.")
    return places[0]


def _labelling(
    sheet: Sheet,
    file: int,
    study: DataSettings | Hints,
    classes: Sequence[str],
    diagnostics: Diagnostics,
) -> _Labelling:
    others = [place for place, name in enumerate(sheet.names) if name and place != file]
    files, given = sheet.cells(file), sheet.find_all([study.label_column])
    if study.label_column and not given and isinstance(study, Hints):
        raise InputError(f"{sheet.lacks(study.label_column)} It has {sheet.listed}.")
    named = given or sheet.find_all(LABEL_NAMES)
    if len(named) != 1 and (flags := _flags(sheet, others, classes)):
        return _by_flags(sheet.source, files, flags, diagnostics)
    if len(places := named or others) != 1:
        fix = f"Name it {study.label_column or 'label'!r}" if classes else "Give --label-column"
        raise InputError(
            f"{sheet.source}: can't tell which of {sheet.listed} has the labels. {fix}, or have "
            "a 0/1 column for each class. If class folders give the labels, move this table away."
        )
    return _Labelling(sheet.source, files, sheet.cells(places[0]), diagnostics)


def _flags(sheet: Sheet, places: Sequence[int], classes: Sequence[str]) -> dict[str, Booleans]:
    """The 0/1 columns that stand for classes, if the table has such."""
    flags = {}
    for cells in map(sheet.cells, places):
        if _FLAGS.keys() >= set(keys := list(map(label_key, cells.texts))):
            flags[cells.name] = cells.each_row([_FLAGS[key] for key in keys])
    if not classes:
        return flags if len(flags) > 1 else {}
    own = {n: flags[n] for n, p in zip(flags, indices_among(flags, classes), strict=True) if p >= 0}
    # Another 0/1 column is a class that the study lacks only where none of its own is marked.
    unmarked = ~np.any(list(own.values()), axis=0)
    return {name: flag & unmarked for name, flag in flags.items()} | own if own else {}


def _by_flags(
    source: str, files: Cells, flags: dict[str, Booleans], diagnostics: Diagnostics
) -> _Labelling:
    names, marked = list(flags), np.array(list(flags.values()))
    if not (sound := marked.sum(axis=0) == 1).all():
        diagnostics.faults.append(
            f"{source}: exactly one of {listing(names, most=10)} must be 1, and that is not so in "
            f"{rows_in_words(files.rows[~sound])}. Give each image one class."
        )
    if not sound.any():
        raise InputError(*diagnostics.faults)
    used, positions = np.unique(marked.argmax(axis=0)[sound], return_inverse=True)
    files = replace(files, positions=files.positions[sound], rows=files.rows[sound])
    return _Labelling(
        source, files, Cells("", [names[n] for n in used], positions, files.rows), diagnostics
    )


def _ends(path: str) -> list[str]:
    """The whole path, and then each shorter end of it."""
    parts = unicodedata.normalize("NFC", path).replace("\\", "/").casefold().split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]
