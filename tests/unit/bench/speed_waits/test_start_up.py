"""`bench speed --wait start-up`."""

import pytest

from fedtally.bench.speed.waits import start_up
from tests.support.consortium import fedtally, read_csv


@pytest.mark.slow
def test_both_commands_are_timed_beside_the_other_release(tmp_path, monkeypatch):
    monkeypatch.setattr(start_up, "_REPEATS", 1)
    other = tmp_path / "other"
    other.write_text(f'#!/bin/sh\necho "$1 $2" >>{tmp_path}/asked\n')
    other.chmod(0o755)
    done = fedtally("bench", "speed", "--wait=start-up", "--beside", other, "--out", tmp_path)
    assert done.exit_code == 0, done.output
    rows = read_csv(tmp_path / "waits.csv")
    assert [(row["what"], row["peer"]) for row in rows] == [
        ("init on a table", "the other release"),
        ("check on a table", "the other release"),
    ]
    assert (tmp_path / "asked").read_text() == "init study-0\ncheck study-0\n"
