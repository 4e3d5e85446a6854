"""`fedtally init --sample`, and what a study with no validation set refuses."""

import tomllib

import numpy as np
import pytest

from fedtally.common.model.task import load_task
from fedtally.common.study.study import Study
from tests.support.consortium import blobs, fedtally
from tests.support.judges import judging_consortium
from tests.unit.cli.refusals import assert_refused


def test_a_sample_gives_the_form_and_the_scaling_and_is_not_needed_again(tmp_path):
    sample = blobs(12, 1)
    path = tmp_path / "sample.npz"
    np.savez(path, **sample)
    said = fedtally("init", tmp_path / "study", "--sample", path, "--set=data.holdout=0.3").output
    assert "keeps back 30%" in said
    assert "privacy.models-travel = true" in said
    text = (tmp_path / "study/study.toml").read_text()
    written = tomllib.loads(text)
    assert (written["data"]["holdout"], written["privacy"]["models-travel"]) == (0.3, True)
    assert (written["data"]["classes"], written["data"]["shape"]) == (["0", "1", "2"], [6])
    assert "sample.npz" not in text

    path.unlink()
    initial = load_task(Study.load(tmp_path / "study")).initial_weights(0, None)
    scale = {key.rpartition(".")[2]: array.ravel() for key, array in initial.items()}
    assert scale["mean"] == pytest.approx(sample["features"].mean(axis=0), abs=1e-5)
    assert scale["deviation"] == pytest.approx(sample["features"].std(axis=0), abs=1e-5)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ((), "Give --validation DATA, or --sample DATA"),
        (("--sample", "given.npz", "--validation", "given.npz"), "and not both"),
        (("--sample", "one-class.npz"), "examples of every class"),
        (("--sample", "given.npz", "--set=privacy.models-travel=false"), "judge each other's"),
        (("--sample", "given.npz", "--set=training.weights=fitted"), "needs a validation set"),
        (("--sample", "given.npz", "--set=valuation.method=space"), "needs inputs"),
        (("--sample", "given.npz", "--set=data.input-mean=[0.0]"), "each need 6 numbers"),
    ],
)
def test_init_refuses_a_study_that_could_not_be_judged(tmp_path, monkeypatch, words, message):
    monkeypatch.chdir(tmp_path)
    np.savez("given.npz", **blobs(12, 1))
    np.savez("one-class.npz", **blobs(12, 1, classes=(0,)))
    assert_refused(fedtally("init", "study", *words), message)
    assert not (tmp_path / "study/study.toml").exists()


def test_a_run_and_a_benchmark_are_refused_before_anyone_trains(tmp_path):
    made = judging_consortium(tmp_path)
    assert_refused(made.attempt(settings={"training.start": "student"}), "needs inputs")
    assert not (tmp_path / "run").exists()
    words = [made.study, "--sites", made.sites, "--out", tmp_path / "bench"]
    assert_refused(fedtally("bench", "methods", *words), "this study has none")
