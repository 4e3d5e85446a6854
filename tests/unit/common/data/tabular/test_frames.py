"""DataFrames and Parquet files."""

from decimal import Decimal

import pandas as pd

from fedtally.common.data.examples import InMemoryData
from fedtally.common.data.listing import list_sites
from tests.support.clinic import (
    HEADER,
    ROWS,
    assert_is_the_clean_table,
    check,
)
from tests.unit.common.data.tabular.samples import TYPED


def test_parquet_and_dataframes(tmp_path):
    frame = pd.DataFrame(
        {
            "Diagnosis": pd.Categorical([row[3] for row in ROWS]),
            "age": pd.array([40, None, 62.5, 50, 45], "Float32"),
            "Dose (µg)": [Decimal(row[1]) if row[1] else None for row in ROWS],
            "Smoker": [row[2] or None for row in ROWS],
            "tags": [[1], [], [2, 3], None, [4]],
        },
        index=list("vwxyz"),
    )
    assert_is_the_clean_table(InMemoryData("frame", frame))
    frame.reindex(list("vw-xyz")).to_parquet(tmp_path / "site.parquet")
    assert_is_the_clean_table(tmp_path / "site.parquet")
    assert_is_the_clean_table(InMemoryData("frame", pd.DataFrame(TYPED, columns=HEADER)))


def test_parquet_in_parts_and_with_text_as_bytes(tmp_path):
    (folder := tmp_path / "North.parquet").mkdir()
    frame = pd.DataFrame(ROWS, columns=HEADER).map(str.encode)
    frame[:2].to_parquet(folder / "part-00000-c000.snappy.parquet")
    frame[2:].to_parquet(folder / "part-00001-c000.snappy.parquet")
    for marker in ("_SUCCESS", "._SUCCESS.crc"):
        (folder / marker).touch()
    assert list_sites(tmp_path) == {"North": folder}
    assert_is_the_clean_table(folder)
    frame.to_parquet(folder / "test.parquet")
    assert "a site is one table" in check(folder).faults[0]
