"""`fedtally demo`."""

import pytest

from fedtally.cli.demo import MEMBERS, MISLABELLED
from tests.support.consortium import Run, fedtally
from tests.unit.cli.refusals import assert_refused


@pytest.mark.slow
def test_the_demo_ranks_its_sound_members_and_finds_the_broken_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "fedtally-demo").mkdir()
    result = fedtally("demo", "--runtime", "inline")
    run = Run(tmp_path / "fedtally-demo-2")
    assert result.exit_code == 0
    assert all(name in result.stdout for name in run.members)
    assert "These shares are fit to pay by" in result.stdout
    assert run.report["retraining"]["complete"]
    assert all(each["own"]["gain_with_everyone"]["is_measured"] for each in run.members.values())

    # More digits are worth more, and then more examples. Wrong labels undo both.
    sound = sorted(set(MEMBERS) - {MISLABELLED}, key=run.shares.get)
    holdings = [(len(MEMBERS[name][1]), MEMBERS[name][0]) for name in sound]
    assert holdings == sorted(holdings)
    assert run.shares[MISLABELLED] < run.shares[sound[1]]
    lacking = {name: ["missing-classes"] for name in sound[:3]}
    assert run.findings == {MISLABELLED: ["label-noise"], **lacking}
    assert run.report["groups"][-1]["members"] == [MISLABELLED]
    assert run.history[-1]["accuracy"] > 0.85
    assert_refused(fedtally("demo", "--out", run.path), "already holds a run")
