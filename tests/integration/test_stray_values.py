"""Codes in a validation set and at a site, from `init` to the report and the model."""

import json

import numpy as np
import pytest

import fedtally as api
from tests.support.consortium import fedtally
from tests.unit.common.data.tabular.wards import every, patients

pytestmark = pytest.mark.slow


def simulated(folder, *options, code=9999):
    """Return the output and folder of a run with a code in its validation set and 888 at a site."""
    (folder / "sites").mkdir(parents=True)
    patients(weight=every(20, code)).to_csv(folder / "validation.csv", index=False)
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


def accuracy(run):
    test = patients(1000, 3)
    [model] = (run / "models").glob("*.safetensors")
    return np.mean(api.load_model(model).predict(test) == test.outcome)


def test_codes_that_nobody_declares_are_named_and_cost_the_model_little(tmp_path):
    said, run = simulated(tmp_path / "coded")
    assert "the column 'age' has 888 in 25 rows" in said
    assert odd_columns(run) == [("coded", "age", "strays")]
    _, control = simulated(tmp_path / "blank", code=None)
    assert accuracy(run) > max(0.8, accuracy(control) - 0.02)  # the weight alone tells the outcome


def test_a_member_says_nothing_new_under_the_first_findings(tmp_path):
    said, run = simulated(tmp_path, "--set", "versions.findings=1")
    assert "the column 'age' has 888 in 25 rows" in said
    assert odd_columns(run) == []
