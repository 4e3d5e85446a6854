"""Codes in a validation set and at a site, from `init` to the report and the model."""

import json

import numpy as np
import pytest

import fedtally as api
from tests.support.consortium import fedtally
from tests.unit.common.data.tabular.wards import every, patients

pytestmark = pytest.mark.slow


def simulated(folder, *options):
    """Return the output and folder of a run with 9999 in its validation set, and 888 at a site."""
    (folder / "sites").mkdir()
    patients(weight=every(20, 9999)).to_csv(folder / "validation.csv", index=False)
    patients(150, 1, age=every(6, 888)).to_csv(folder / "sites/coded.csv", index=False)
    patients(150, 2).to_csv(folder / "sites/sound.csv", index=False)
    study = folder / "study"
    given = ("--validation", folder / "validation.csv", "--label-column", "outcome")
    quick = ("--model", "linear", "--set", "valuation.retrain=0", "--set", "training.rounds=5")
    assert fedtally("init", study, *given, *quick, *options).exit_code == 0
    places = ("--sites", folder / "sites", "--out", folder / "run")
    result = fedtally("simulate", study, *places, "--runtime", "inline")
    assert result.exit_code == 0
    return result.output, folder / "run"


def odd_columns(run):
    members = json.loads((run / "report.json").read_text())["members"]
    return [
        (member["name"], seen["parameters"]["column"], seen["parameters"]["anomaly"])
        for member in members
        for finding in member["findings"]
        for seen in finding["observations"]
        if seen["code"] == "odd-column"
    ]


def test_codes_that_nobody_declares_are_named_and_cost_the_model_little(tmp_path):
    said, run = simulated(tmp_path)
    assert "the column 'age' has 888 in 25 rows" in said
    assert odd_columns(run) == [("coded", "age", "strays")]
    test = patients(1000, 3)
    [model] = (run / "models").glob("*.safetensors")
    accuracy = np.mean(api.load_model(model).predict(test) == test.outcome)
    best = np.mean((test.weight > 78) == (test.outcome == "ill"))  # the rule behind the labels
    assert accuracy > best - 0.04


def test_a_member_says_nothing_new_under_the_first_findings(tmp_path):
    said, run = simulated(tmp_path, "--set", "versions.findings=1")
    assert "the column 'age' has 888 in 25 rows" in said
    assert odd_columns(run) == []
