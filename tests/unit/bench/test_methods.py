"""`bench methods` on a study of one's own."""

import numpy as np
import pytest
from PIL import Image

from fedtally.bench import retraining
from fedtally.bench.methods import errors_of
from fedtally.client import training
from fedtally.common.seeds import derive_seed
from tests.support.consortium import QUICK, fedtally, read_csv
from tests.support.town import RECIPE

pytestmark = pytest.mark.patient

ABLATIONS = ("--group-size", 2, "--validation-size", 100, "--no-labels", "--linear")


def bench(made, *flags):
    sets = [f"--set={key}={value}" for key, value in (QUICK | RECIPE).items()]
    where = ("--sites", made.sites, "--out", made.root / "bench", "--workers", 1)
    return fedtally("bench", "methods", made.study, *where, *sets, *flags)


@pytest.fixture(scope="module")
def rows(made):
    result = bench(made, "--retrainings", 2, *ABLATIONS, "--prune-below", 0.5)
    assert result.exit_code == 0, result.output
    table = read_csv(made.root / "bench/methods.csv")
    return {
        row["method"]: {key: float(row[key] or "nan") for key in list(row)[2:]} for row in table
    }


def test_the_errors_by_hand():
    pearson, misallocated = errors_of([np.array([1.0, 1, 2])], [np.array([-1.0, 1, 3])])
    assert (pearson, misallocated) == pytest.approx((3**0.5 / 2, 0.25))
    assert errors_of([np.ones(2)], [np.array([1.0, 3])]) == (None, 0.25)
    # Pooled, the shares are 0.5, 0.5, 0, 1 against 0.5, 0.5, 0.25, 0.75.
    pooled = errors_of([np.ones(2), np.array([-1.0, 7])], [np.ones(2), np.array([1.0, 3])])
    assert pooled == pytest.approx((1, 0.125))


@pytest.mark.slow
def test_every_method_but_size_finds_the_noisy_member(made, rows):
    assert rows["retraining"]["misallocated"] == 0
    for method in ("gtg", "dig-fl", "alone", "space-avg", "space", "forecast", "one retraining"):
        assert rows[method]["pearson"] > 0.85, method
    assert rows["forecast"]["misallocated"] < 0.08 < rows["size"]["misallocated"]
    shares = read_csv(made.root / "bench/shares.csv")
    assert min(shares, key=lambda row: float(row["tmc"]))["name"] == "noisy"
    for picture in ("methods.png", "shares.png"):
        Image.open(made.root / "bench" / picture).verify()


@pytest.mark.slow
def test_rounds_and_bytes_by_hand(experiment, rows):
    rounds, model = experiment.settings.training.rounds, 4 * experiment.task.weight_count / 1e6
    # Each of three members is in four of the seven coalitions.
    assert rows["retraining"]["rounds"] == 7 * rounds
    assert rows["retraining"]["megabytes"] == pytest.approx(2 * 12 * rounds * model)
    for method in ("gtg", "dig-fl"):
        assert rows[method]["rounds"] == rounds
        assert rows[method]["megabytes"] == pytest.approx(2 * 3 * rounds * model)
    assert rows["space"]["rounds"] == rows["forecast"]["rounds"] == 1
    more = rows["space-avg"]["megabytes"] - rows["space"]["megabytes"]
    assert more == pytest.approx(2 * 3 * (rounds - 1) * model)


@pytest.mark.slow
def test_each_ablation_is_a_row_of_its_own(rows):
    varied = {name: row["misallocated"] for name, row in rows.items() if ", " in name}
    assert sorted(varied) == [
        *("forecast, 100 to validate", "forecast, no labels", "forecast, pruned at 0.5"),
        *("space, 100 to validate", "space, groups of 2", "space, linear", "space, no labels"),
        "space, pruned at 0.5",
    ]
    for name, misallocated in varied.items():
        assert "pruned" in name or misallocated != rows[name.partition(",")[0]]["misallocated"]


@pytest.mark.slow
def test_the_bench_runs_what_the_product_runs(made, experiment, rows):
    run = made.run(settings=RECIPE | {"seed": derive_seed(0, "retraining", 1)})
    assert (
        retraining.retrained(experiment, 1, made.root / "bench")[0, -1]
        == run.history[-1]["accuracy"]
    )
    members = made.run("--report-only", out="own", settings=RECIPE).members
    for row in read_csv(made.root / "bench/shares.csv"):
        assert float(row["forecast"]) == pytest.approx(members[row["name"]]["share"], abs=1e-3)
        assert float(row["space"]) == pytest.approx(members[row["name"]]["space_share"], abs=1e-2)


@pytest.mark.slow
def test_nothing_is_trained_twice_and_nothing_is_reused_for_another_recipe(made, rows, monkeypatch):
    monkeypatch.delattr(training, "train")
    options, before = ("--retrainings", 2, "--method", "space"), rows["space"]["pearson"]
    assert f"{before:.3f}" in bench(made, *options).stdout
    for change in ("training.rounds=9", "seed=1"):
        with pytest.raises(AttributeError, match="train"):
            bench(made, *options, "--set", change)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--method", "digfl"], "Did you mean 'dig-fl'"),
        (["--validation-size", 1], "--validation-size: give"),
        (["--prune-below", 2], "Invalid value for '--prune-below'"),
        (["--paper", "mnist"], "Give either STUDY and --sites, or --paper and --data"),
    ],
)
def test_bad_options_are_refused_before_anything_trains(made, monkeypatch, flags, message):
    monkeypatch.delattr(training, "train")
    refused = bench(made, *flags)
    assert (refused.exit_code, message in refused.output) == (2, True)


@pytest.mark.slow
def test_the_linear_row_is_linear_where_the_study_is_too(made, rows):
    flags = ("--retrainings", 2, "--method", "space", "--linear", "--set=valuation.utility=linear")
    assert bench(made, *flags).exit_code == 0
    again = {row["method"]: row for row in read_csv(made.root / "bench/methods.csv")}
    for method in ("space", "space, linear"):
        assert float(again[method]["misallocated"]) == pytest.approx(rows[method]["misallocated"])


def test_a_training_that_diverges_is_no_truth(made):
    result = bench(made, "--method", "size", "--set=training.learning-rate=1e9")
    assert (result.exit_code, "diverged" in result.output) == (1, True)


def test_too_many_sites_are_refused(consortium):
    for number in range(10):
        (consortium.sites / f"{number}.npz").touch()
    refused = bench(consortium)
    assert (refused.exit_code, "2 to 12 sites, and there are 13" in refused.output) == (2, True)
