"""Reading a table file of any format into a sheet."""

from dataclasses import replace
from pathlib import Path

from fedtally.common.data.diagnostics import Diagnostics
from fedtally.common.data.file_names import (
    DELIMITED_SUFFIXES,
    STATISTICAL_SUFFIXES,
    WORKBOOK_SUFFIXES,
    format_suffix,
    is_compressed,
    is_table,
)
from fedtally.common.data.tabular.compression import require_sound_archive
from fedtally.common.data.tabular.delimited import read_delimited
from fedtally.common.data.tabular.frames import read_parquet
from fedtally.common.data.tabular.header import ExpectedColumns
from fedtally.common.data.tabular.sheet import Sheet
from fedtally.common.data.tabular.site_file import SiteFile
from fedtally.common.data.tabular.site_map import as_site_names, with_study_names
from fedtally.common.data.tabular.statistical import read_statistical
from fedtally.common.data.tabular.totals import captioned_totals, without_totals
from fedtally.common.errors import InputError
from fedtally.common.limits import MAX_TABLE_CELLS, MAX_WORKBOOK_CELLS


def read_sheet(
    path: Path, site: SiteFile, expected: ExpectedColumns, diagnostics: Diagnostics
) -> Sheet:
    """Read a file by its suffix, or a folder as the parts of one Parquet table."""
    expected = as_site_names(expected, site)
    suffix = ".parquet" if path.is_dir() else format_suffix(path)
    if path.is_file() and is_compressed(path):
        if suffix in (".tar", ".npz") or (is_table(path) and suffix not in DELIMITED_SUFFIXES):
            raise InputError(f"{path}: only a text table is read while compressed. Unpack it.")
        require_sound_archive(path)
    if suffix == ".parquet":
        sheet = read_parquet(path, MAX_TABLE_CELLS)
    elif suffix in WORKBOOK_SUFFIXES:
        # Late, since its libraries are slow to import.
        from fedtally.common.data.tabular.workbooks.reading import read_workbook

        sheet = read_workbook(path, site, expected, MAX_WORKBOOK_CELLS, diagnostics)
    elif suffix in STATISTICAL_SUFFIXES:
        sheet = read_statistical(path, site, expected, MAX_TABLE_CELLS, diagnostics)
    else:
        sheet = read_delimited(path, site, expected, MAX_TABLE_CELLS, diagnostics)
    sheet = with_study_names(replace(sheet, site=site), diagnostics)
    return without_totals(sheet, captioned_totals(sheet), diagnostics)
