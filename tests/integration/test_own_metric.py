"""The user's own metric, from `init` to `verify`."""

import shutil

import numpy as np
import pytest

from fedtally.server.evidence.store import OWN_SCORES_FILE
from tests.support.consortium import Run
from tests.support.tampering import ARRAYS, change_array, republish, verify
from tests.support.task_studies import task_consortium

# R2 by hand, so that the built-in metric is the answer to compare with.
TASK = """
import os
import numpy as np

def explained(targets, predictions):
    assert not os.environ.get("METRIC_MAY_NOT_RUN")
    return 1 - np.square(predictions[:, 0] - targets).mean() / targets.var()

def broken(targets, predictions):
    return float("nan")
"""


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    made = task_consortium(tmp_path_factory.mktemp("own"), "regression")
    made.write_task(TASK)
    made.run(settings={"valuation.metric": "task:explained", "training.weights": "fitted"})
    return made


@pytest.fixture
def run(made, tmp_path):
    return shutil.copytree(made.root / "run", tmp_path / "run")


def test_it_pays_as_the_built_in_metric_that_it_equals(made, run):
    built_in = made.run(out="r2", settings={"training.weights": "fitted"})
    assert Run(run).shares == pytest.approx(built_in.shares, abs=1e-9)
    assert Run(run).history[-1]["score"] == pytest.approx(built_in.history[-1]["score"])


def test_plain_verify_runs_none_of_the_studys_code_and_says_so(made, run, monkeypatch):
    assert "taken as the evidence" not in verify(run, "--study", made.study)
    monkeypatch.setenv("METRIC_MAY_NOT_RUN", "1")
    assert "taken as the evidence records them" in verify(run)


def test_only_the_study_shows_that_recorded_scores_were_forged(made, run):
    change_array(run / OWN_SCORES_FILE, "plain-scores", lambda scores: 0.999 * scores)
    republish(run)
    verify(run)
    assert "not what the study's metric gives" in verify(run, "--study", made.study, code=1)


def test_the_study_shows_that_the_baseline_was_forged(made, run):
    change_array(run / ARRAYS, "start-predictions", lambda rows: np.ascontiguousarray(rows + 5))
    republish(run)
    assert "not the starting model's" in verify(run, "--study", made.study, code=1)


def test_a_metric_that_gives_no_number_is_refused_before_anyone_trains(made):
    result = made.attempt(out="broken", settings={"valuation.metric": "task:broken"})
    assert (result.exit_code, "gave NaN" in result.output) == (2, True), result.output
    assert not (made.root / "broken/evidence").exists()
