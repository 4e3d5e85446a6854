"""The segmentation example, run by the commands in its README."""

import re

import pytest

from tests.system.test_examples import follow


@pytest.mark.slow
@pytest.mark.patient
def test_the_segmentation_example(tmp_path):
    run, said = follow("segmentation", tmp_path)
    assert run.report["metric"] == "dice"
    assert run.shares["West"] < 0.05
    assert min(run.shares[name] for name in ("North", "South", "East")) > 0.15
    assert "label-noise" in run.findings["West"]
    assert run.history[-1]["score"] > 0.75
    marked = re.fullmatch(r"80 masks of shape \(32, 32\), with (.*)% .*", said.splitlines()[-1])
    assert 2 < float(marked[1]) < 4
