"""Runs by release 0.1.0 can be compared, and named by `--from`."""

import numpy as np

import fedtally
from tests.compat.frozen import RELEASE, receipts_of, resume_words, succeed
from tests.support.consortium import Run
from tests.support.tampering import verify


def test_two_old_runs_are_compared_by_their_rules_and_data():
    runs = RELEASE / "runs"
    same = fedtally.compare(runs / "forecast-settled", runs / "forecast-settled")
    assert (same.moved, same.rules, {member.causes for member in same.members}) == (0, (), {()})
    shown = succeed("compare", runs / "space-avg-training", runs / "python-reported")
    assert 'valuation.method was "space-avg"' in shown


def test_an_old_run_has_nothing_to_reuse_and_says_why(old):
    earlier = old / "runs/space-avg-training"
    site = min((old / "inputs/features/sites").iterdir())
    np.savez(site, **{key: array[::2] for key, array in np.load(site).items()})
    words = resume_words(old, "space-avg-training")[:-1]
    run = Run(old / "new")
    succeed(*words, "--out", run.path, "--from", earlier, "--report-only")
    assert set(run.report["reuse"]["why_not_teachers"].values()) == {
        "release 0.1.0 gives no fingerprint of its data"
    }
    verify(run.path, *receipts_of(run.path))
    assert fedtally.compare(earlier, run.path).with_cause("changed-data") == (site.stem,)
