"""Release 0.1.0's studies, models and benchmark cache open, and mean what they did."""

import sqlite3
from contextlib import closing

import numpy as np
import pytest

import fedtally as api
from fedtally.common.study.study import Study
from tests.compat.frozen import INPUTS, RELEASE, model_function, read_json, succeed
from tests.support.consortium import read_csv

PREDICTIONS = read_json(RELEASE / "predictions.json")


@pytest.mark.parametrize("name", ["forecast-settled", "space-reported", "space-avg-training"])
def test_a_study_keeps_its_hash(name):
    study = Study.load(RELEASE / "inputs" / INPUTS[name] / "study")
    assert study.digest == read_json(RELEASE / "runs" / name / "report.json")["study_hash"]


@pytest.mark.parametrize("path", PREDICTIONS)
def test_a_model_predicts_what_it_did(path):
    is_own = "forecast-settled" in path
    function = model_function(RELEASE / "inputs/table/study") if is_own else None
    model = api.load_model(RELEASE / path, function)
    probabilities = model.probabilities(RELEASE / PREDICTIONS[path]["data"])
    np.testing.assert_allclose(probabilities[:4], PREDICTIONS[path]["first"], atol=1e-5)


@pytest.mark.parametrize("name", ["mlp", "cnn", pytest.param("resnet18", marks=pytest.mark.slow)])
def test_a_preset_keeps_its_layers(name):
    weights = api.preset(name, (3, 32, 32), 10).state_dict()
    shapes = {key: list(tensor.shape) for key, tensor in weights.items()}
    assert shapes == read_json(RELEASE / "presets.json")[name]


def test_a_benchmark_continues_from_its_cache_and_computes_nothing_again(old):
    def cached():
        with closing(sqlite3.connect(old / "bench/ledger.sqlite")) as database:
            return dict(database.execute("SELECT key, value FROM results"))

    before, inputs = cached(), old / "inputs/features"
    where = ["--sites", inputs / "sites", "--out", old / "bench", "--workers=1"]
    methods = [f"--method={method}" for method in ("forecast", "space", "size", "gtg")]
    succeed("bench", "methods", inputs / "study", *where, *methods)
    assert cached() == before
    for table in ("shares.csv", "retrained.csv"):
        assert read_csv(old / "bench" / table) == read_csv(RELEASE / "bench" / table)
