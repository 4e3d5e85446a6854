"""Reading a file of SPSS, Stata or SAS into a sheet, with its value labels and missing values."""

from itertools import compress
from pathlib import Path
from typing import Any, Final

import pandas as pd

from fedtally.common.data.diagnostics import Diagnostics
from fedtally.common.data.labels import column_key, flag_key, label_key, label_text
from fedtally.common.data.tabular.file_errors import reading_as, too_large_error
from fedtally.common.data.tabular.frames import sheet_of_frame
from fedtally.common.data.tabular.header import ExpectedColumns, ExpectedValues
from fedtally.common.data.tabular.sheet import Sheet
from fedtally.common.data.tabular.site_file import SiteFile
from fedtally.common.util.memory import require_memory
from fedtally.common.util.wording import counted, listing

# By suffix: what messages call the format, and pyreadstat's reader.
_FORMATS: Final = {
    ".sav": ("an SPSS file", "read_sav"),
    ".zsav": ("an SPSS file", "read_sav"),
    ".dta": ("a Stata file", "read_dta"),
    ".sas7bdat": ("a SAS file", "read_sas7bdat"),
    ".xpt": ("a SAS transport file", "read_xport"),
}
_BYTES_PER_CELL: Final = 32  # pyreadstat's arrays, and pandas' copies of them
_SPSS_FILTER: Final = "filter_$"

_ValueLabels = dict[Any, str]


def read_statistical(
    path: Path, site: SiteFile, expected: ExpectedColumns, max_cells: int, diagnostics: Diagnostics
) -> Sheet:
    """Read the file, with its own missing values. A code may become its label."""
    import pyreadstat

    kind, reader = _FORMATS[path.suffix.lower()]
    read = getattr(pyreadstat, reader)
    # These files state their encoding, except for the oldest.
    encoding = site.encoding if "encoding" in site.model_fields_set else None
    with reading_as(path, kind):
        _, metadata = read(path, metadataonly=True, encoding=encoding)
        rows = metadata.number_rows
        cells = path.stat().st_size // 8 if rows is None else rows * metadata.number_columns
        if cells > max_cells:
            raise too_large_error(path, f"has more than {max_cells:,} cells")
        require_memory(cells * _BYTES_PER_CELL)
        frame, metadata = read(path, encoding=encoding)
    frame = pd.DataFrame({name: _as_typed(column) for name, column in frame.items()})
    label_sets = metadata.value_labels | _catalog_labels(path, encoding)
    for name, label_set in metadata.variable_to_label.items():
        if label_set in label_sets and expected.uses(name):
            wanted = expected.values.get(column_key(name))
            frame[name] = _codes_or_labels(
                path, frame[name], label_sets[label_set], wanted, diagnostics
            )
    if _SPSS_FILTER in frame and (unselected := int((frame[_SPSS_FILTER] != 1).fillna(True).sum())):
        diagnostics.notes.append(
            f"{path}: SPSS's {_SPSS_FILTER} leaves out {counted(unselected, 'row')}, and all rows "
            "are used. To leave them out, save only the selected cases."
        )
    return sheet_of_frame(path, frame)


def _catalog_labels(path: Path, encoding: str | None) -> dict[str, _ValueLabels]:
    """Return the sets of value labels that SAS keeps in a catalog beside a data file."""
    import pyreadstat

    catalogs = (path.with_suffix(".sas7bcat"), path.with_name("formats.sas7bcat"))
    catalog = next((file for file in catalogs if file.exists()), None)
    if catalog is None or path.suffix.lower() != ".sas7bdat":
        return {}
    with reading_as(catalog, "a SAS catalog"):
        return dict(pyreadstat.read_sas7bcat(catalog, encoding=encoding)[1].value_labels)


def _as_typed(column: "pd.Series[Any]") -> "pd.Series[Any]":
    """Return a column with whole numbers as integers, and with empty text as missing."""
    if column.dtype.kind != "f":
        return column.mask(column == "")
    known = column.dropna()
    return column.astype("Int64") if ((known % 1 == 0) & (known.abs() < 2**53)).all() else column


def _codes_or_labels(
    path: Path,
    codes: "pd.Series[Any]",
    labels: _ValueLabels,
    wanted: ExpectedValues | None,
    diagnostics: Diagnostics,
) -> "pd.Series[Any]":
    """Return a column as its codes or as their labels, whichever the study has, and say which."""
    counts = codes.value_counts().sort_index().to_dict()
    labels = {code: labels[code] for code in counts if labels.get(code, "").strip()}
    if not labels:
        return codes
    pairs = listing([f"{label_text(str(code))} is {label!r}" for code, label in labels.items()])
    column = f"{path}: the column {codes.name!r} is read by its"
    if _takes_labels(counts, labels, wanted):
        diagnostics.notes.append(f"{column} value labels, where {pairs}.")
        return codes.astype(object).map(lambda code: labels.get(code, code))
    diagnostics.notes.append(
        f"{column} codes, and not its value labels, where {pairs}. Check that the study means the "
        "same by them, and that none stands for a missing value."
    )
    return codes


def _takes_labels(
    counts: dict[Any, int], labels: _ValueLabels, wanted: ExpectedValues | None
) -> bool:
    """Tell whether to read the labels. `counts` has the number of rows with each code."""
    if wanted is None:  # a quantity may have labels for a few values, such as the ends of a scale
        return len(labels) == len(counts)

    def rows_known(spellings: _ValueLabels) -> list[int]:
        # Yes and No for the codes 1 and 2 fit a study's 1 and 0 better than those codes do.
        rows = []
        for key in (flag_key, label_key):
            known = set(map(key, wanted.spellings))
            is_known = [key(str(spellings.get(code, code))) in known for code in counts]
            rows.append(sum(compress(counts.values(), is_known)))
        return rows

    by_labels = rows_known(labels)
    by_codes = rows_known({})
    return by_labels > by_codes if wanted.are_numbers else by_labels >= by_codes
