"""Reports whose gain is chance, or whose trained model falls short, and what they then say."""

import html
import re

import numpy as np
import pytest
from scipy.stats import binomtest

from fedtally.server.report.grave_warnings import grave_warnings
from fedtally.server.run.folder import RunFolder
from fedtally.server.valuation.chance import _p_values
from tests.support.consortium import fedtally
from tests.support.task_studies import DRAWS, SIZES, shuffled, task_consortium

AUROC = {"valuation.metric": "auroc"}


def words(text):
    return " ".join(text.split())


def text_of(page):
    return words(html.unescape(re.sub(r"<[^>]*>", " ", page.read_text())))


def warnings_of(run):
    return list(grave_warnings(RunFolder(run.path).report()))


def shuffle_every_site(made, task, seed):
    for index, (name, size) in enumerate(SIZES.items()):
        made.add(name, **shuffled(DRAWS[task](size, 100 + 10 * seed + index), seed))


def test_a_gain_in_accuracy_has_about_the_binomial_p_value():
    rng = np.random.default_rng(0)
    hits = np.arange(400) < 222
    resamples = rng.multinomial(400, np.full(400, 1 / 400), 4000) @ hits
    gains = np.array([[hits.sum(), *resamples]]) / 400 - 0.5
    exact = binomtest(222, 400, alternative="greater").pvalue
    assert _p_values(gains, 400) == pytest.approx([exact], rel=0.25)


def test_a_perfect_score_on_four_examples_can_be_chance():
    assert _p_values(np.full((1, 101), 0.5), 4)[0] > 0.02


def test_every_page_and_settle_repeat_the_warning_and_none_says_to_settle(tmp_path):
    made = task_consortium(tmp_path, "classification")
    shuffle_every_site(made, "classification", 0)
    said = made.attempt("--report-only", settings=AUROC).output
    path = made.root / "run"
    [warning] = grave_warnings(RunFolder(path).report())
    assert "there may be nothing to pay for" in warning
    pages = [path / "report.html", *path.glob("statements/*.html")]
    for text in (words(said).replace(str(tmp_path), ""), *map(text_of, pages)):
        assert re.search(rf"(Warning|Don't pay by these shares)\W+{re.escape(warning)}", text)
        assert "settle" not in text.lower()

    assert warning in words(fedtally("settle", path, "--pool", "100").output)
    assert all(warning in text_of(page) for page in pages)
    assert fedtally("verify", path).exit_code == 0


def test_a_model_far_short_of_its_forecast_is_warned_of(tmp_path):
    made = task_consortium(tmp_path, "regression")
    # Teachers train 40 times as long as the model does.
    settings = {"training.teacher-epochs": 40, "training.rounds": 1, "training.learning-rate": 0.01}
    assert not warnings_of(made.run("--report-only", settings=settings))
    run = made.run("--resume", settings=settings)
    [warning] = warnings_of(run)
    assert f"reaches R2 {run.history[-1]['score']:.3f} on the test set, far short" in warning
    assert warning in text_of(run.path / "statements/ash.html")


@pytest.mark.slow
@pytest.mark.parametrize("task", ["classification", "regression", "multi-label", "survival"])
def test_shuffled_targets_are_warned_of_even_where_they_score_by_luck(tmp_path, task):
    made = task_consortium(tmp_path, task)
    settings = {"training.teacher-epochs": 20} | (AUROC if task == "classification" else {})
    assert not warnings_of(made.run("--report-only", settings=settings))
    reports = []
    for seed in range(8):
        shuffle_every_site(made, task, seed)
        run = made.run("--report-only", out=f"run-{seed}", settings=settings)
        reports.append(RunFolder(run.path).report())
    # The tests' level lets one report in fifty through.
    assert sum(any(grave_warnings(report)) for report in reports) >= 7
    if task != "regression":  # R2 punishes a random function, and a ranking doesn't
        assert not all(each.against_chance.gain_can_be_chance for each in reports)
