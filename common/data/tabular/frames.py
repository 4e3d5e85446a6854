"""Reading a DataFrame or a Parquet file into a sheet."""

from pathlib import Path
from typing import Final

import numpy as np
import pandas as pd
import pyarrow

from fedtally.common.data.diagnostics import no_examples_error
from fedtally.common.data.listing import PARQUET_PARTS
from fedtally.common.data.tabular.file_errors import (
    reading_as,
    too_large_error,
    unpacked_size_error,
)
from fedtally.common.data.tabular.sheet import Sheet, column_names
from fedtally.common.limits import MAX_UNPACKED_BYTES
from fedtally.common.util.memory import require_memory

_BYTES_PER_CELL: Final = 20  # Arrow's copy, pandas' copy, and the model's input


def sheet_of_frame(source: object, frame: pd.DataFrame, keep_empty_rows: bool = False) -> Sheet:
    """Return a DataFrame as a sheet, by default without its empty rows."""
    kept = np.flatnonzero(keep_empty_rows | frame.notna().any(axis=1).to_numpy())
    if not len(kept):
        raise no_examples_error(source)
    names = column_names(frame.columns)
    return Sheet(str(source), names, kept + 1, lambda column: frame.iloc[kept, column])


def read_parquet(path: Path, max_cells: int) -> Sheet:
    """Read a Parquet file or a folder of parts, once their metadata shows that they fit."""
    from pyarrow import parquet

    parts = sorted(path.glob(PARQUET_PARTS)) if path.is_dir() else [path]
    with reading_as(path, "Parquet"):
        footers = list(map(parquet.read_metadata, parts))
        groups = (footer.row_group(n) for footer in footers for n in range(footer.num_row_groups))
        if sum(group.total_byte_size for group in groups) > MAX_UNPACKED_BYTES:
            raise unpacked_size_error(path, MAX_UNPACKED_BYTES)
        cells = sum(footer.num_rows * footer.num_columns for footer in footers)
        if cells > max_cells:
            raise too_large_error(path, f"has more than {max_cells:,} cells")
        require_memory(cells * _BYTES_PER_CELL)
        table = pyarrow.concat_tables([parquet.ParquetFile(part).read() for part in parts])
        # pandas stores its row labels as a column, which would make an empty row look filled.
        labels = [name for name in table.column_names if name.startswith("__index_level_")]
        return sheet_of_frame(path, table.drop_columns(labels).to_pandas(ignore_metadata=True))
