"""A run that release 0.1.0 began is finished by a coordinator and kits that sign."""

import pytest

from fedtally.deploy.services.coordinator import run_deployed
from fedtally.server.run.setup import RunOptions
from tests.compat.frozen import receipts_of
from tests.support.consortium import Consortium
from tests.support.kits_inline import InlineKits
from tests.support.tampering import change_json, verify


def as_if_deployed(manifest):
    """A deployment's run.json has no hashes of members' data."""
    digests = manifest["digests"]
    manifest["digests"] = {k: v for k, v in digests.items() if not k.startswith("the data of")}


@pytest.mark.slow
def test_its_first_answers_and_report_stay_unsigned_and_it_verifies(old):
    run = old / "runs/forecast-settled"
    change_json(run / "run.json", as_if_deployed)
    kits = InlineKits.deploy(Consortium(old / "inputs/table"))
    with kits.connected():
        options = RunOptions(run, {"valuation.retrain": 2}, resume=True)
        run_deployed(kits.deployment.coordinator, options)

    assert (run / "signature.json").exists()
    assert not (run / "earlier/1/signature.json").exists()
    assert "did not sign its answers" in verify(run)
    assert "give its --receipt" in verify(run, "--keys", kits.folder, code=1)
    assert "The coordinator (pinned" in verify(run, "--keys", kits.folder, *receipts_of(run))
