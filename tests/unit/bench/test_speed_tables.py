"""The generated tables that the waits are timed on."""

import csv
from collections import Counter
from pathlib import Path

from fedtally.bench.speed.tables import LABEL_COLUMN, write_tables


def labels_in(path: Path) -> list[str]:
    with path.open(newline="") as file:
        return [row[LABEL_COLUMN] for row in csv.DictReader(file)]


def test_members_differ_in_size_and_keep_their_files_in_a_larger_federation(tmp_path: Path) -> None:
    few = write_tables(tmp_path / "few", 4, 40, 30)
    more = write_tables(tmp_path / "more", 6, 40, 30)
    sizes = [len(labels_in(path)) for _, path in more]
    assert 20 <= min(sizes) < max(sizes) <= 60
    assert [path.read_bytes() for _, path in few] == [path.read_bytes() for _, path in more[:4]]
    assert len(labels_in(tmp_path / "few" / "validation.csv")) == 30


def test_an_outcome_may_be_rare_or_a_number(tmp_path: Path) -> None:
    write_tables(tmp_path, 0, 0, 400, "rare")
    counts = Counter(labels_in(tmp_path / "validation.csv"))
    assert 0 < counts["yes"] < 0.2 * counts["no"]
    write_tables(tmp_path, 0, 0, 400, "number")
    assert len({float(label) for label in labels_in(tmp_path / "validation.csv")}) > 300
