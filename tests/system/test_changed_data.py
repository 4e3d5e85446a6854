"""Members of a real deployment change their data in the middle of a run."""

import pytest

from tests.support.consortium import FAULTY_TASK, Consortium, Run, blobs
from tests.support.loopback import deployed_on_loopback
from tests.support.tampering import verify

pytestmark = [pytest.mark.slow, pytest.mark.alone]

UNANIMOUS = {"federation.quorum": 2}


def test_changed_data_is_never_valued_or_weighted_as_the_old(tmp_path):
    made = Consortium.create(tmp_path, FAULTY_TASK)
    (made.sites / "cherry.npz").unlink()
    clean = made.run("--report-only", out="clean")
    sound = blobs(90, 4)
    made.add("beech", **sound | {"labels": (sound["labels"] + 1) % 3})  # with the same counts
    made.add_marked("ash", 1001)  # it raises, so round one stops with beech's teacher kept
    run = Run(tmp_path / "run")

    with deployed_on_loopback(made) as deployed:
        assert deployed.run(run.path, settings=UNANIMOUS).wait() == 1
        assert len(list(run.path.glob("evidence/teachers/*"))) == 1
        made.add("ash", **blobs(60, 3))
        made.add("beech", **sound)
        for name in ("ash", "beech"):
            deployed.members[name].stop()
            deployed.start_member(name)
        deployed.wait_until_connected("ash", "beech")
        resumed = deployed.run(run.path, "--resume", "--report-only")
        assert resumed.wait() == 0, resumed.output
        assert run.shares == pytest.approx(clean.shares, abs=1e-6)
        verify(run.path, f"--receipt={deployed.kit('beech')}/records/receipt.json")

        made.add("beech", **blobs(45, 4))  # under the running member
        refused = deployed.run(run.path, "--resume")
        assert refused.wait() == 2, refused.output
        assert "the data of beech has changed since round one" in refused.output
        assert f"--from {run.path}" in refused.output
        assert run.report["training"] is None

    # The coordinator has the code and can guess the data, but it lacks the salt.
    assert run.members["beech"]["fingerprint"] != clean.members["beech"]["fingerprint"]
