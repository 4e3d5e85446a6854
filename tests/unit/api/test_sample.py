"""`simulate(sample=...)`."""

import numpy as np
import pytest

import fedtally
from tests.support import consortium as cli
from tests.support.consortium import QUICK, Consortium, blobs
from tests.unit.api.test_api import SITES, arrays


def test_a_sample_in_memory_gives_what_the_commands_give(tmp_path):
    sites = {name: arrays(*size) for name, size in SITES.items()}
    report = fedtally.simulate(
        sites, sample=arrays(12, 1), settings=QUICK, report_only=True, out=tmp_path / "api"
    )
    made = Consortium(tmp_path)
    made.sites.mkdir()
    for name, size in SITES.items():
        made.add(name, **blobs(*size))
    np.savez(tmp_path / "sample.npz", **blobs(12, 1))
    assert cli.fedtally("init", made.study, "--sample", tmp_path / "sample.npz").exit_code == 0
    assert report.judged_on == "holdouts"
    assert {m.name: m.share for m in report.members} == made.run("--report-only").shares
    assert cli.fedtally("verify", tmp_path / "api").exit_code == 0


def test_a_sample_and_a_validation_set_exclude_each_other():
    with pytest.raises(fedtally.InputError, match="sample= in place of validation="):
        fedtally.simulate({"ash": arrays(30, 3)}, sample=arrays(12, 1), validation=arrays(12, 1))
