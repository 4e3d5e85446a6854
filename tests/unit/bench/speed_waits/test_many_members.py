"""`bench speed --wait many-members`."""

import json

import pytest

from fedtally.bench.speed.waits.many_members import sampling_errors
from tests.support.consortium import fedtally, read_csv


def test_sampling_errors_are_relative_to_the_mean_absolute_value(tmp_path):
    members = [
        {"status": "scored", "value": 3.0, "value_error": 0.02},
        {"status": "scored", "value": -1.0, "value_error": 0.14},
        {"status": "absent", "value": None, "value_error": None},
    ]
    (tmp_path / "report.json").write_text(json.dumps({"members": members}))
    assert sampling_errors(tmp_path / "report.json") == pytest.approx((5, 7))


@pytest.mark.slow
def test_a_sampled_report_is_made_and_verified(tmp_path):
    sizes = ("--members=4", "--examples=50", "--validation=100")
    quick = ("--set=valuation.exact-up-to=0", "--set=amalgamation.min-steps=5")
    done = fedtally("bench", "speed", "--wait=many-members", *sizes, *quick, "--out", tmp_path)
    assert done.exit_code == 0, done.output
    assert [row["what"] for row in read_csv(tmp_path / "waits.csv")] == [
        "The report, 4 members with tables",
        "verify",
        "Sampling error, root mean square",
        "Sampling error, the largest",
    ]
