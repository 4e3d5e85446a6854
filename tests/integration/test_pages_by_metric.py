"""Under every task and metric, the pages speak of that metric, and `verify` checks them."""

import html
import re
import shutil
from decimal import Decimal
from functools import cache

import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

import fedtally as api
from fedtally.server.report.grave_warnings import grave_warnings
from fedtally.server.report.views import render_files
from fedtally.server.results.schema import PAGE_LAYOUT, Report
from fedtally.server.results.settlement import settle
from fedtally.server.run.folder import RunFolder
from fedtally.server.verify.pages import LAYOUTS
from tests.support.consortium import Run, fedtally, read_csv
from tests.support.tampering import change, remake_checksums, verify
from tests.support.task_studies import DRAWS, rare_outcomes, shuffled, task_consortium

OWN_METRIC = """
def minus_l1(targets, predictions):
    return -float(abs(predictions[:, 0] - targets).mean())
"""
NAMES = {
    "auroc": "AUROC",
    "average-precision": "average precision",
    "log-loss": "log loss",
    "r2": "R2",
    "c-index": "C-index",
    "dice": "Dice",
    "task:minus_l1": "minus_l1",
}
AUROC = ("classification", "auroc")
LOG_LOSS = ("classification", "log-loss")
REGRESSION = ("regression", "r2")
OTHERS = [
    LOG_LOSS,
    ("classification", "average-precision"),
    ("regression", "task:minus_l1"),
    ("multi-label", "auroc"),
    ("multi-label", "average-precision"),
    ("multi-label", "log-loss"),
    ("survival", "c-index"),
    ("segmentation", "dice"),
]
STUDIES = [
    AUROC,
    REGRESSION,
    *(pytest.param(*study, marks=pytest.mark.slow) for study in OTHERS),
]


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """A function from a task and a metric to its settled run, and what the terminal showed."""

    @cache
    def finish(task, metric):
        made = task_consortium(tmp_path_factory.mktemp(task), task)
        made.add("muddled", **shuffled(DRAWS[task](200, 9)))
        if metric.startswith("task:"):
            made.write_task(OWN_METRIC)
        settings = {"valuation.metric": metric, "training.teacher-epochs": 10}
        ran = made.attempt(settings=settings | {"training.groups": "each"})
        settled = fedtally("settle", made.root / "run", "--pool", 1000, "--cost", 90)
        assert (ran.exit_code, settled.exit_code) == (0, 0), ran.output
        return Run(made.root / "run"), ran.stdout + settled.output

    return finish


def text_of(page):
    """Return what a reader sees and hears of a page, without the rules that --set changed."""
    page = re.sub(r"(?s)<style.*?</style>", "", page.read_text("utf-8"))
    spoken = re.findall(r'aria-label="([^"]*)"', page)
    return without_changes(html.unescape(" ".join([re.sub(r"<[^>]*>", " ", page), *spoken])))


def without_changes(text):
    return re.sub(r"\(agreed: [^)]*\)", "", " ".join(text.split()))


@pytest.mark.parametrize(("task", "metric"), STUDIES)
def test_no_page_speaks_of_what_the_study_does_not_have(finished, task, metric):
    run, terminal = finished(task, metric)
    texts = {page.name: text_of(page) for page in run.path.rglob("*.html")}
    texts["terminal"] = without_changes(terminal.replace(str(run.path), ""))
    assert len(texts) == 6
    untrue = r"[Aa]ccura|is right|% right|\bNone\b|\b[Nn]a[Nn]\b|\binf\b"
    if task in ("regression", "survival"):
        untrue += r"|\b[Ll]abels?\b"
    for name, text in texts.items():
        assert NAMES[metric].lower() in text.lower(), name
        assert re.findall(f".{{0,40}}(?:{untrue}).{{0,40}}", text) == [], name
        if task != "classification":
            assert text.count("SPACE") == (name == "report.html"), name
    assert ("only for classification" in texts["report.html"]) == (task != "classification")
    assert "which a member could keep instead" in texts["report.html"]
    for name in ("report.html", "ash.html"):
        assert ("a sample of the validation set's pixels" in texts[name]) == (
            task == "segmentation"
        )
    assert ("positive class is “ 1 ”" in texts["report.html"]) == (task == "classification")


@pytest.mark.parametrize(("task", "metric"), STUDIES)
def test_the_pages_show_the_figures_of_their_layout(finished, task, metric):
    report = RunFolder(finished(task, metric)[0].path).report()
    untrained = report.model_copy(update={"training": None})
    settlement = settle(report, Decimal(1000), Decimal(90), report.plan)
    for shown, settled in ((report, settlement), (untrained, None)):
        files = render_files(shown, settled)
        pages = LAYOUTS[PAGE_LAYOUT](shown).figures_by_page(settled)
        faults = {name: page.fault_in(files[name].decode()) for name, page in pages.items()}
        assert faults == dict.fromkeys(pages)


@pytest.mark.slow
def test_a_log_loss_is_shown_positive_and_stored_negated(finished):
    run, terminal = finished(*LOG_LOSS)
    last = read_csv(run.path / "history.csv")[-len(run.report["groups"])]
    assert float(last["score"]) == pytest.approx(-float(last["loss"]), rel=1e-4)
    assert f"reaches log loss {float(last['loss']):.3f} on" in text_of(run.path / "report.html")
    assert f"reaches log loss {float(last['loss']):.3f} on" in " ".join(terminal.split())
    assert f" {-run.members['ash']['teacher_score']:.3f} " in text_of(run.path / "report.html")
    assert "your data lowers the log loss by" in text_of(run.path / "statements/beech.html")


def test_csv_columns_that_are_named_for_accuracy_hold_it_or_nothing(finished):
    for study, has_classes in ((AUROC, True), (REGRESSION, False)):
        run, _ = finished(*study)
        ash = read_csv(run.path / "contributions.csv")[0]
        last = read_csv(run.path / "history.csv")[-1]
        assert (list(ash)[-6:-3], list(last)[-2:]) == (
            ["findings", "teacher_score", "recused_share"],
            ["missed", "score"],
        )
        assert float(ash["teacher_score"]) == run.members["ash"]["teacher_score"]
        assert float(last["score"]) == run.history[-1]["score"]
        assert bool(ash["teacher_accuracy"]) == bool(last["accuracy"]) == has_classes
        assert ash["teacher_accuracy"] != ash["teacher_score"]


@pytest.mark.parametrize(
    ("task", "metric"), [AUROC, REGRESSION, pytest.param(*LOG_LOSS, marks=pytest.mark.slow)]
)
def test_only_a_gain_that_chance_could_give_is_warned_of(finished, task, metric):
    report = finished(task, metric)[0].report
    assert list(grave_warnings(Report.model_validate(report))) == []
    report["against_chance"]["gain_p_value"] = 0.02
    [warning] = grave_warnings(Report.model_validate(report))
    assert f"reaches {NAMES[metric]} {abs(report['against_chance']['score']):.3f}, and" in warning


def test_a_member_that_is_left_out_is_told_why_in_points(finished):
    run, _ = finished(*REGRESSION)
    [group] = [group for group in run.report["groups"] if group["members"] == ["muddled"]]
    theirs = group["separation"]["theirs"]
    figures = f"{100 * theirs['gain']:+.2f} ± {200 * theirs['error']:.2f}"
    statement = text_of(run.path / "statements/muddled.html")
    assert f"and they gain {figures} points, judged on pooled data" in statement
    assert f"group 1 gains {figures}" in text_of(run.path / "report.html")
    # To the others, the same figures would be one member's own, and so would its finding.
    ours = f"{100 * group['separation']['ours']['gain']:+.2f}"
    for said in (ours, "looks wrong, so"):
        assert said in statement
        assert said not in text_of(run.path / "statements/beech.html")


def test_each_groups_curves_are_of_its_model_on_the_test_set(finished):
    run, _ = finished(*AUROC)
    test = rare_outcomes(400, 2)
    training = run.report["training"]
    assert list(training["curves"]) == list(training["models"])
    page = text_of(run.path / "report.html")
    for label, curves in training["curves"].items():
        model = api.load_model(run.path / training["models"][label])
        risks = model.probabilities(test["features"])[:, 1]
        areas = (
            roc_auc_score(test["labels"], risks),
            average_precision_score(test["labels"], risks),
        )
        assert (curves["auroc"], curves["average_precision"]) == pytest.approx(areas, abs=1e-4)
        assert f"{curves['auroc']:.3f} {curves['average_precision']:.3f}" in page
    assert f"test set's 400 examples, {test['labels'].sum()} are positive" in page
    assert finished(*REGRESSION)[0].report["training"]["curves"] == {}


@pytest.mark.parametrize(
    ("study", "name", "pattern", "new"),
    [
        (AUROC, "report.html", r'(AUROC alone">0\.)', r"\g<1>9"),
        (AUROC, "report.html", r'("Average precision">0\.)', r"\g<1>9"),
        (AUROC, "report.html", r"(?s)(ROC curve.*?)</svg>", r"\1"),
        (AUROC, "report.html", r"the dashed line is chance", "the dashed line is the best"),
        (AUROC, "report.html", r"<figcaption>", '<figcaption><svg xmlns=""><text>1</text></svg>'),
        (AUROC, "report.json", r'"auroc": 0\.', '"auroc": 0.0'),
        (AUROC, "report.json", r'"positives": ', '"positives": 1'),
        (AUROC, "contributions.csv", r"\r\nbeech", "1\r\nbeech"),
        (REGRESSION, "report.html", r"reaches R2 ", "reaches R2 1"),
        (REGRESSION, "report.json", r'"teacher_score": 0\.', '"teacher_score": 0.0'),
        (REGRESSION, "statements/ash.html", r"your data adds ", "your data adds 1"),
        (REGRESSION, "history.csv", r"\r\n2,", "1\r\n2,"),
    ],
)
def test_one_change_fails_whatever_the_checksums(finished, tmp_path, study, name, pattern, new):
    run = shutil.copytree(finished(*study)[0].path, tmp_path / "run")
    change(run / name, pattern, new)
    remake_checksums(run)
    assert name in verify(run, code=1)


def test_charts_that_another_matplotlib_drew_still_verify(finished, tmp_path):
    run = shutil.copytree(finished(*AUROC)[0].path, tmp_path / "run")
    page, count = re.subn(r'id="figure_1"', 'id="figure"', (run / "report.html").read_text("utf-8"))
    assert count == 4
    (run / "report.html").write_text(page, "utf-8")
    remake_checksums(run)
    verify(run)


@pytest.mark.parametrize("study", [AUROC, REGRESSION])
def test_no_decimal_figure_can_be_changed_on_a_page_by_another_fedtally(finished, study):
    folder = RunFolder(finished(*study)[0].path)
    pages = LAYOUTS[PAGE_LAYOUT](folder.report(), folder.title()).figures_by_page(
        folder.settlement()
    )
    for name in ("report.html", "statements/ash.html"):
        page = re.sub(r"(?s)<(svg|style).*?</\1>", "", (folder.path / name).read_text("utf-8"))
        page = re.sub(r' (class|scope|style|data-label)="[^"]*"|\s+(?=\s)', "", page)
        assert pages[name].fault_in(page) is None
        in_text = [found.end() for found in re.finditer(r"\d\.\d+(?=[^<>]*<)", page)]
        assert len(in_text) > 15
        passed = [at for at in in_text if not pages[name].fault_in(f"{page[:at]}7{page[at:]}")]
        assert [page[at - 40 : at] for at in passed] == []
