"""Reading a table file of any format into a sheet."""

from dataclasses import replace
from pathlib import Path

from fedtally.common.data.diagnostics import Diagnostics
from fedtally.common.data.tabular.delimited import read_delimited
from fedtally.common.data.tabular.frames import read_parquet
from fedtally.common.data.tabular.header import ExpectedColumns
from fedtally.common.data.tabular.sheet import Sheet
from fedtally.common.data.tabular.site_file import SiteFile
from fedtally.common.data.tabular.site_map import with_study_names
from fedtally.common.data.tabular.workbooks import read_workbook
from fedtally.common.limits import MAX_TABLE_CELLS, MAX_WORKBOOK_CELLS


def read_sheet(
    path: Path, site: SiteFile, expected: ExpectedColumns, diagnostics: Diagnostics
) -> Sheet:
    """Read a file by its suffix, or a folder as the parts of one Parquet table."""
    expected = replace(expected, names=[*expected.names, *site.columns])
    match ".parquet" if path.is_dir() else path.suffix.lower():
        case ".parquet":
            sheet = read_parquet(path, MAX_TABLE_CELLS)
        case ".xlsx":
            sheet = read_workbook(path, site, expected, MAX_WORKBOOK_CELLS, diagnostics)
        case _:
            sheet = read_delimited(path, site, expected, MAX_TABLE_CELLS, diagnostics)
    return with_study_names(replace(sheet, site=site), diagnostics)
