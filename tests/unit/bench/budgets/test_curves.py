"""`bench methods --method measured`."""

import numpy as np
import pytest
from PIL import Image

from fedtally.bench.budgets import comparison, truths
from fedtally.bench.budgets.comparison import RETRAINED, Comparison, budgets_for
from fedtally.bench.budgets.curves import SHAPIQS_BEST, curves_of, points_of
from fedtally.bench.budgets.rivals import Estimate
from fedtally.bench.budgets.truths import share_error, true_values
from fedtally.bench.case import Case, cases_of_study
from fedtally.bench.experiment import Experiment
from fedtally.client import training
from fedtally.server.valuation.shapley.exact import Valuation, shapley_from_table
from tests.support.consortium import QUICK, fedtally, read_csv
from tests.support.task_studies import quantities, shuffled, task_consortium

pytestmark = pytest.mark.patient

# A teacher is then its member training alone for all the rounds.
RECIPE = {"training.rounds": 3, "training.teacher-epochs": 3}


def bench(made, *flags, out="bench"):
    sets = [f"--set={key}={value}" for key, value in (QUICK | RECIPE).items()]
    where = ("--sites", made.sites, "--out", made.root / out, "--workers", 1)
    return fedtally("bench", "methods", made.study, *where, "--draws", 2, *sets, *flags)


def rows_of(made, *flags, out="bench"):
    """Run it, and return the rows of trainings.csv by truth, method and budget."""
    result = bench(made, "--method=measured", *flags, out=out)
    assert result.exit_code == 0, result.output
    table = read_csv(made.root / out / "trainings.csv")
    return {(row["truth"], row["method"], row["budget"]): row for row in table}


@pytest.fixture(autouse=True)
def without_shapiq(monkeypatch):
    monkeypatch.setattr(comparison, "find_spec", lambda _: None)


@pytest.fixture(scope="module")
def five(tmp_path_factory):
    made = task_consortium(tmp_path_factory.mktemp("five"), "regression")
    made.add("shuffled", **shuffled(quantities(80, 6)))
    for number in range(5 - len(list(made.sites.iterdir()))):
        made.add(f"small-{number}", **quantities(20 + 10 * number, 7 + number))
    return made


def test_budgets_stop_short_of_training_everything():
    assert [budgets_for(n) for n in (3, 4, 6, 20)] == [[3], [4, 8], [6, 12, 24, 48], [20, 40, 80]]


def test_owners_and_a_budget_in_the_study_are_ignored(five):
    own = {"owners": {"trust": ["shuffled", "small-0"]}, "valuation.retrain": "all"}
    [case] = cases_of_study(five.study, five.sites, 1, own)
    assert case.settings().owners
    settings = Experiment(case).settings
    assert (bool(settings.owners), settings.valuation.retrain) == (False, 0)


def test_a_benchmark_has_a_student_though_the_study_turns_space_off(five):
    [case] = cases_of_study(five.study, five.sites, 1, {"valuation.space": False})
    assert Experiment(case).settings.valuation.space


def test_errors_and_shapiqs_best_by_hand():
    case = Case("two", 0, "", None, (("a", None), ("b", None)), {})
    true = {RETRAINED: Valuation.of_table(np.array([0.0, 1, 3, 4]))}  # a quarter goes to a
    estimates = {
        ("shapiq: one", 2): [Estimate([1, 3], 2), Estimate([1, 1], 1)],
        ("shapiq: other", 2): [Estimate([3, 1], 2), Estimate([3, 1], 2)],
        ("shapiq: one", 4): [Estimate([1, -1], 4)],
        ("shapiq: other", 4): [Estimate([2, 6], 4)],
    }
    [curve] = curves_of(points_of([Comparison(case, true, estimates)])).items()
    assert curve[0] == SHAPIQS_BEST
    assert [(p.method, p.trainings, p.misallocated, p.standard_error) for p in curve[1]] == [
        ("shapiq: one", 1.5, 0.125, pytest.approx(0.125)),
        ("shapiq: other", 4, 0, None),
    ]


def test_a_sampled_truth_is_as_near_the_exact_one_as_it_says():
    sizes = np.arange(1.0, 15)

    def game(coalitions):
        return 1 - np.exp(-(coalitions @ sizes) / 20)

    sampled = true_values(game, len(sizes), seed=0)
    exact = shapley_from_table(game(np.arange(2**14)[:, None] >> np.arange(14) & 1))
    error = np.sqrt(np.mean((sampled.shares - exact / exact.sum()) ** 2))
    assert share_error(sampled) / 3 < error < 2 * share_error(sampled) < 0.002


@pytest.mark.slow
def test_the_curve_is_what_a_run_with_that_budget_reports(five):
    rows = rows_of(five)
    Image.open(five.root / "bench/trainings.png").verify()
    true = {
        row["name"]: float(row["retraining"]) for row in read_csv(five.root / "bench/shares.csv")
    }
    run = five.run(settings=RECIPE | {"valuation.retrain": 10})
    everything = five.run(out="all", settings=RECIPE | {"valuation.retrain": "all"})
    for truth, shares in (("retraining", true), ("validation", everything.shares)):
        row = rows[truth, "measured", "10"]
        by_hand = sum(abs(run.shares[name] - shares[name]) for name in shares) / 2
        assert float(row["misallocated"]) == pytest.approx(by_hand, abs=1e-4), truth
        assert float(row["trainings"]) == 10
    for rival in ("tmc", "group-testing"):
        ours, theirs = (rows["validation", name, "10"] for name in ("measured", rival))
        assert float(ours["misallocated"]) < float(theirs["misallocated"]) / 2


@pytest.mark.slow
def test_a_second_call_trains_nothing(five, monkeypatch):
    before = rows_of(five)
    assert before["validation", "tmc", "5"]["draws"] == "2"
    monkeypatch.delattr(training, "train")
    assert rows_of(five) == before


@pytest.mark.slow
def test_with_too_many_members_to_train_all_the_truth_is_sampled(five, monkeypatch):
    exact = rows_of(five)
    monkeypatch.setattr(truths, "MAX_EXACT", 4)
    sampled = rows_of(five, "--stack", out="sampled")
    assert not (five.root / "sampled/methods.csv").exists()
    # Of five members, the sample is every coalition.
    assert {key: float(row["misallocated"]) for key, row in sampled.items()} == pytest.approx(
        {key: float(row["misallocated"]) for key, row in exact.items()}, abs=1e-4
    )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--method=measured", "--truth=logistic"], "doesn't go with --truth logistic"),
        (["--method=mesured"], "Did you mean 'measured'"),
    ],
)
def test_bad_options_are_refused(five, flags, message):
    refused = bench(five, *flags)
    assert (refused.exit_code, message in refused.output) == (2, True), refused.output
