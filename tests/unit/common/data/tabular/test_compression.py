"""Text tables that are compressed."""

import bz2
import gzip
import lzma
import zipfile

import pyarrow
import pytest

from fedtally.common.data.listing import list_sites
from fedtally.common.data.tabular import compression, delimited
from tests.support.clinic import assert_is_the_clean_table, check
from tests.unit.common.data.tabular.samples import CLEAN

PACKERS = {
    "site.csv.gz": gzip.compress,
    "SITE.TSV.GZ": gzip.compress,
    "site.gz": gzip.compress,
    "site.txt.bz2": bz2.compress,
    "site.csv.xz": lzma.compress,
    "site.csv.zst": lambda content: pyarrow.compress(content, "zstd", asbytes=True),
}


def zipped(path, *names):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in names:
            archive.writestr(name, CLEAN)
    return path


@pytest.mark.parametrize("name", PACKERS)
def test_a_compressed_table_as_a_file_or_in_a_folder_with_its_encoding(tmp_path, name):
    (tmp_path / name).write_bytes(PACKERS[name](CLEAN.encode()))
    assert_is_the_clean_table(tmp_path / name)
    (tmp_path / name).write_bytes(PACKERS[name](CLEAN.encode("utf-16")))
    (tmp_path / "site.toml").write_text('encoding = "utf-16"')
    assert_is_the_clean_table(tmp_path)


@pytest.mark.parametrize("name", PACKERS)
def test_a_download_that_broke_off_loses_no_rows_in_silence(tmp_path, name):
    (tmp_path / name).write_bytes(PACKERS[name](CLEAN.encode())[:-9])
    assert "can't read it as a ." in check(tmp_path / name).faults[0]


def test_a_zip_file_must_hold_one_table(tmp_path):
    assert_is_the_clean_table(zipped(tmp_path / "a.zip", "out/site.csv", "__MACOSX/._site.csv"))
    [fault] = check(zipped(tmp_path / "a.zip", "2023.csv", "2024.csv")).faults
    assert "it holds '2023.csv' and '2024.csv'" in fault


@pytest.mark.parametrize("name", ["site.sav.gz", "site.tar.gz", "site.parquet.zip"])
def test_other_formats_must_be_unpacked(tmp_path, name):
    (tmp_path / name).write_bytes(gzip.compress(b"anything"))
    assert "only a text table is read while compressed" in check(tmp_path / name).faults[0]


def test_the_limits_hold_for_what_is_unpacked(tmp_path, monkeypatch):
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(b"x" * 500))
    monkeypatch.setattr(delimited, "_MAX_LINE_LENGTH", 400)
    assert "line 1 has no end" in check(tmp_path / "a.csv.gz").faults[0]
    monkeypatch.setattr(compression, "MAX_UNPACKED_BYTES", 100)
    for path in (tmp_path / "a.csv.gz", zipped(tmp_path / "a.zip", "site.csv")):
        assert "unpacks to more than" in check(path).faults[0]


def test_a_members_name_has_neither_suffix(tmp_path):
    for name in ("north.csv.gz", "St. Mary.gz", "south.v2.TSV.xz", "west.sav"):
        (tmp_path / name).touch()
    assert list(list_sites(tmp_path)) == ["St. Mary", "north", "south.v2", "west"]


def test_a_plain_table_goes_before_its_source_with_a_note(tmp_path, save):
    save(CLEAN)
    for name in ("site.csv.gz", "site.sav", "backup.zip"):
        save("not read", name)
    assert_is_the_clean_table(tmp_path)
    assert check(tmp_path).notes == [
        f"{tmp_path}: site.csv is read, and not site.csv.gz and site.sav."
    ]


def test_an_archive_that_is_named_as_text_is_not_blamed_on_its_encoding(tmp_path):
    (tmp_path / "a.csv").write_bytes(gzip.compress(CLEAN.encode()))
    assert "Add .gz to its name" in check(tmp_path / "a.csv").faults[0]
    assert ".xlsx or .zip" in check(zipped(tmp_path / "b.csv", "site.csv")).faults[0]
