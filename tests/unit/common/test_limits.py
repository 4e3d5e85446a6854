"""Inputs past the limits are refused before they take memory, and large ones within them stream."""

import struct
import subprocess
import sys
import tracemalloc
import zipfile
import zlib

import numpy as np
import pandas as pd
import pytest
from openpyxl import Workbook
from PIL import Image

from fedtally.common.data import npz
from fedtally.common.data.spec import DataSettings
from fedtally.common.data.tabular import table_files
from fedtally.common.errors import InputError
from fedtally.common.model.task import load_task
from fedtally.common.study.study import Study
from fedtally.common.util import memory
from tests.support.clinic import HEADER, ROWS, as_text, check, contents
from tests.support.consortium import SCRIPTS, fedtally

CAPPED = (
    "import os, resource, sys; resource.setrlimit(resource.RLIMIT_AS, (4 * 10**9,) * 2); "
    "os.execv(sys.argv[1], sys.argv[1:])"
)


def bomb(path, name, gibibytes):
    """An archive whose entry is one deflated block of zeros, over and over."""
    packer = zlib.compressobj(wbits=-15)
    block = packer.compress(bytes(2**24)) + packer.flush(zlib.Z_FULL_FLUSH)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("labels.npy", "")
        archive.writestr(name, block * 64 * gibibytes + packer.flush())
        entry = archive.getinfo(name)
        entry.compress_type, entry.file_size = zipfile.ZIP_DEFLATED, gibibytes * 2**30


def vast_png(path):
    def chunk(kind, content):
        return struct.pack(
            f">I4s{len(content)}sI", len(content), kind, content, zlib.crc32(kind + content)
        )

    header = struct.pack(">IIBBBBB", 50_000, 50_000, 8, 2, 0, 0, 0)
    rows = zlib.compress(bytes(150_001 * 100))
    path.parent.mkdir(parents=True)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows))


@pytest.fixture(scope="module")
def bombs(tmp_path_factory):
    root = tmp_path_factory.mktemp("bombs")
    np.savez(root / "validation.npz", images=np.zeros((2, 4, 4), np.uint8), labels=[0, 1])
    fedtally("init", root / "study", "--validation", root / "validation.npz")
    vast_png(root / "png" / "site" / "0" / "scan.png")
    for kind, entry, size in (("npz", "images.npy", 17), ("xlsx", "xl/sharedStrings.xml", 5)):
        (root / kind).mkdir()
        bomb(root / kind / f"site.{kind}", entry, size)
    return root


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "kind", "message"),
    [
        *((command, "png", "more than 80,000,000 pixels") for command in ("check", "init")),
        *((command, "npz", "than 16 GiB") for command in ("check", "init", "simulate")),
        *((command, "xlsx", "than 1 GiB") for command in ("check", "init")),
    ],
)
def test_what_would_unpack_past_a_limit_is_refused_within_4_gb(bombs, command, kind, message):
    [site] = (bombs / kind).iterdir()
    words = {
        "check": [bombs / "study", site],
        "init": [bombs / "new", "--validation", site],
        "simulate": [bombs / "study", "--sites", site.parent, "--out", bombs / "run"],
    }[command]
    done = subprocess.run(
        [sys.executable, "-c", CAPPED, SCRIPTS / "fedtally", command, *words],
        capture_output=True,
        text=True,
    )
    assert (done.returncode, message in done.stdout + done.stderr) == (2, True), done.stderr


def test_a_model_past_the_limit_is_refused_before_it_is_filled(consortium):
    consortium.write_task(
        "from torch import nn\n"
        "class Vast(nn.Linear):\n"
        "    def reset_parameters(self): raise AssertionError\n"
        "def net(): return Vast(2**15, 2**14 + 1)\n"
    )
    with pytest.raises(InputError, match="its weights take more than 2 GiB"):
        load_task(Study.load(consortium.study))


def test_too_many_classes(tmp_path):
    np.savez(tmp_path / "validation.npz", features=np.zeros((1001, 2)), labels=np.arange(1001))
    result = fedtally("init", tmp_path / "study", "--validation", tmp_path / "validation.npz")
    assert "2 to 1,000 classes, and its labels make 1,001" in result.output


def test_too_many_cells(tmp_path, monkeypatch):
    monkeypatch.setattr(table_files, "MAX_TABLE_CELLS", 19)
    monkeypatch.setattr(table_files, "MAX_WORKBOOK_CELLS", 1000)
    (tmp_path / "site.csv").write_text(as_text([HEADER, *ROWS]), encoding="utf-8")
    pd.DataFrame(ROWS, columns=HEADER).to_parquet(tmp_path / "site.parquet")
    (book := Workbook()).active.append(HEADER)
    book.active["XFD2"] = "far to the right"
    book.save(tmp_path / "site.xlsx")
    for path in tmp_path.iterdir():
        assert "cells. Export fewer rows" in check(path).faults[0]


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_large_archive_is_read_from_disk_a_batch_at_a_time(tmp_path, monkeypatch, save):
    pixels = np.random.default_rng(0).integers(256, size=(6, 5, 4, 3), dtype=np.uint8)
    save(tmp_path / "site.npz", images=pixels, labels=np.arange(6) % 2)
    spec = DataSettings(classes=("0", "1"), input="images", shape=(3, 5, 4))
    monkeypatch.setattr(npz, "_BYTES_IN_MEMORY", 0)
    monkeypatch.setattr(npz, "_whole", lambda packed: np.load(packed)[:6].reshape(6))
    assert contents(tmp_path / "site.npz", spec)[0] == pytest.approx(
        pixels.transpose(0, 3, 1, 2) / 255
    )


@pytest.mark.slow
def test_class_folders_keep_only_names_in_memory(tmp_path):
    (tmp_path / "0").mkdir()
    Image.new("L", (32, 32)).save(first := tmp_path / "0" / "0.png")
    for number in range(1, 2000):
        first.with_stem(str(number)).hardlink_to(first)
    tracemalloc.start()
    data_check = check(
        tmp_path, DataSettings(classes=("0", "1"), input="images", shape=(1, 32, 32))
    )
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(data_check.passed()) == 2000
    assert kept < 2000 * 32 * 32 / 2


def test_a_folder_that_links_to_itself(tmp_path):
    (tmp_path / "0").mkdir()
    (tmp_path / "0" / "again").symlink_to(tmp_path)
    assert "links to a folder that it is in" in check(tmp_path).faults[0]


@pytest.mark.parametrize("name", ["site.csv", "site.parquet", "site.dta"])
def test_a_table_past_a_containers_memory_is_refused_before_the_kernel_ends_it(
    tmp_path, monkeypatch, name
):
    frame = pd.DataFrame({"Age": np.arange(70_000) % 90, "a": 1, "b": 1, "Diagnosis": 1})
    write = {"csv": frame.to_csv, "parquet": frame.to_parquet, "dta": frame.to_stata}
    write[name.partition(".")[2]](tmp_path / name)
    (tmp_path / "memory.max").write_text("1000000\n")
    monkeypatch.setattr(memory, "_CONTAINER_LIMITS", [tmp_path / "memory.max"])
    [fault] = check(tmp_path / name).faults
    assert f"{name}: it doesn't fit in the memory that is free" in fault
    (tmp_path / "memory.max").write_text("max\n")
    assert memory.free_bytes() > 2**20
