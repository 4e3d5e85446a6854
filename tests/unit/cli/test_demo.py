"""`fedtally demo`."""

import pytest

from fedtally.cli.demo import MISLABELLED, SOUND, SPECIALIST
from tests.support.consortium import Run, fedtally
from tests.unit.cli.refusals import assert_refused


@pytest.mark.slow
def test_the_demo_finds_its_two_faulty_members(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "fedtally-demo").mkdir()
    result = fedtally("demo", "--runtime", "inline")
    run = Run(tmp_path / "fedtally-demo-2")
    assert result.exit_code == 0
    assert all(name in result.stdout for name in run.members)
    assert run.shares[MISLABELLED] + run.shares[SPECIALIST] < min(run.shares[n] for n in SOUND)
    assert run.findings == {MISLABELLED: ["label-noise"], SPECIALIST: ["missing-classes"]}
    assert run.report["groups"][-1]["members"] == [MISLABELLED]
    assert run.history[-1]["accuracy"] > 0.85
    assert_refused(fedtally("demo", "--out", run.path), "already holds a run")
