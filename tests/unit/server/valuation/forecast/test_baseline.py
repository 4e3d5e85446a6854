from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from fedtally.server.valuation.forecast.baseline import baseline_scores
from fedtally.server.valuation.forecast.ensemble import EnsembleForecast
from fedtally.server.valuation.forecast.method import ForecastMethod, forecast_of
from fedtally.server.valuation.game import all_coalitions
from tests.support.consortium import Consortium, fedtally
from tests.support.stored import TRUTH_DIR, load_evidence
from tests.support.task_studies import rare_outcomes, task_consortium

RARE = TRUTH_DIR / "rare-outcome-auroc"


def baseline(evidence):
    return baseline_scores(evidence, evidence.metric, np.ones((len(evidence.targets), 1)))[0]


def test_accuracy_counts_from_the_commonest_class_or_from_chance():
    evidence = load_evidence(RARE, {"valuation.metric": "accuracy"})
    commonest = np.mean(evidence.targets == 0)
    scores = ForecastMethod().value(evidence).scores(all_coalitions(5))
    assert scores[0] == scores.min() == pytest.approx(commonest)
    by_chance = {"valuation.metric": "accuracy", "valuation.baseline": "chance"}
    assert baseline(load_evidence(RARE, by_chance)) == 0.5


def test_log_loss_counts_from_the_entropy_of_the_classes():
    evidence = load_evidence(RARE, {"valuation.metric": "log-loss"})
    fractions = np.bincount(evidence.targets) / len(evidence.targets)
    assert baseline(evidence) == pytest.approx(fractions @ np.log(fractions))


def test_a_start_counts_when_its_draws_agree_and_not_by_their_luck():
    evidence = load_evidence(RARE)
    good, better = evidence.predictions[2:4]
    areas = [roc_auc_score(evidence.targets, each[:, 1]) for each in (good, better)]
    trained = replace(evidence, start_predictions=np.stack([good, better] * 4))
    assert baseline(trained) == pytest.approx(np.mean(areas))
    lucky = replace(evidence, start_predictions=np.stack([good] * 5 + [1 - good] * 3))
    assert baseline(lucky) == 0.5


def test_a_start_that_task_py_trained_is_recognised():
    evidence = load_evidence(TRUTH_DIR / "synthetic-uneven", {"valuation.baseline": "no-data"})
    warm = replace(evidence, start_predictions=evidence.predictions[2:3])
    assert isinstance(forecast_of(warm), EnsembleForecast)


@pytest.mark.slow
@pytest.mark.parametrize("metric", ["accuracy", "auroc"])
def test_ten_patients_that_make_a_trained_model_worse_earn_next_to_nothing(tmp_path, metric):
    made = Consortium(tmp_path)
    made.sites.mkdir()
    np.savez(tmp_path / "validation.npz", **rare_outcomes(1500, 1))
    data = ("--validation", tmp_path / "validation.npz", f"--set=valuation.metric={metric}")
    assert fedtally("init", made.study, *data).exit_code == 0
    recipe = {"training.rounds": 20, "training.teacher-epochs": 20}
    made.add("earlier", **rare_outcomes(100, 2))
    earlier = made.run(out="earlier", settings=recipe)
    (earlier.path / "models/all.safetensors").rename(made.study / "start.safetensors")
    (made.sites / "earlier.npz").unlink()

    for seed, name in enumerate(["ash", "beech", "cherry"], start=3):
        made.add(name, **rare_outcomes(400, seed))
    made.add("tiny", **rare_outcomes(10, 6))
    run = made.run("--report-only", settings=recipe | {"model.start": "start.safetensors"})
    start = earlier.history[-1]["score"]
    assert run.report["scoring"]["chance_score"] == pytest.approx(start)
    assert run.members["tiny"]["teacher_score"] < start
    assert run.shares["tiny"] < 0.02
    assert sum(run.shares.values()) == pytest.approx(1)


@pytest.mark.slow
def test_luck_earns_ten_patients_nothing_when_the_others_add_little_either(tmp_path):
    made = task_consortium(tmp_path, "classification")
    recipe = {"training.rounds": 30, "training.teacher-epochs": 10}
    earlier = made.run(out="earlier", settings=recipe)
    (earlier.path / "models/all.safetensors").rename(made.study / "start.safetensors")
    for seed in range(10, 16):
        made.add("tiny", **rare_outcomes(10, seed))
        settings = recipe | {"model.start": "start.safetensors"}
        assert made.run("--report-only", out=f"run-{seed}", settings=settings).shares["tiny"] < 0.02
