"""`bench speed --wait report` and `growth`, for the commands that they time. Never for times."""

import sys
from pathlib import Path

import pytest

from fedtally.bench.speed.waits import growth, report
from fedtally.bench.speed.waits.timing import Cost, run_timed
from fedtally.common.errors import RunError
from fedtally.common.study.study import Study
from tests.support.consortium import fedtally, read_csv

SMALL = ("--members=2", "--examples=50", "--validation=50", "--set=valuation.retrain=0")


@pytest.fixture
def runs(monkeypatch):
    """Run each timed command in this process, and note what every simulation was of."""
    seen = []

    def run_here(program, *words, cwd):
        monkeypatch.chdir(cwd)
        result = fedtally(*words)
        assert result.exit_code == 0, result.output
        if words[0] == "simulate":
            study = Study.load(cwd / "study")
            members = len(read_csv(cwd / "run/contributions.csv"))
            seen.append((members, len(study.validation_set()), study.settings.training.rounds))
        return Cost(len(seen), len(seen), 100)

    for wait in (growth, report):
        monkeypatch.setattr(wait, "run_timed", run_here)
    return seen


@pytest.mark.slow
def test_growth_makes_one_size_tenfold_at_a_time(tmp_path, runs):
    result = fedtally("bench", "speed", "--wait=growth", "--out", tmp_path, *SMALL)
    assert result.exit_code == 0, result.output
    assert runs == [(2, 50, 20), (20, 50, 20), (2, 50, 20), (2, 500, 20), (2, 50, 200)]
    ratios = [float(row["ratio"]) for row in read_csv(tmp_path / "waits.csv")]
    assert ratios == [2, 1, 3, 1, 4, 1, 5, 1]


@pytest.mark.slow
def test_the_report_is_timed_for_each_release(tmp_path, runs):
    options = ("--model=mlp", "--beside", sys.executable, "--out", tmp_path, *SMALL)
    result = fedtally("bench", "speed", "--wait=report", *options)
    assert result.exit_code == 0, result.output
    assert runs == [(2, 50, 20)] * 2
    [row] = read_csv(tmp_path / "waits.csv")
    assert float(row["ratio"]) == 0.5


def test_a_command_that_fails_shows_its_last_lines(tmp_path):
    with pytest.raises(RunError, match="no room"):
        run_timed(Path("/bin/sh"), "-c", "echo no room >&2; exit 3", cwd=tmp_path)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--wait=nothing"], "--wait nothing: use"),
        (["--beside=fedtally"], "--beside needs --wait"),
        (["--wait=report", "--beside=./absent"], "there is no such program"),
        (["--wait=report", "--members=2", "--members=3"], "takes one --members"),
    ],
)
def test_bad_options_are_refused(tmp_path, words, message):
    result = fedtally("bench", "speed", "--out", tmp_path, *words)
    assert result.exit_code == 2
    assert message in result.output
