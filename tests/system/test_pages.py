"""The report and the statements, in a real browser."""

import re
from contextlib import contextmanager
from decimal import Decimal

import numpy as np
import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import sync_playwright

from fedtally.server.findings.observations import finding_of
from fedtally.server.results.settlement import settle
from fedtally.server.run.folder import RunFolder
from tests.support.consortium import Consortium, blobs, fedtally, read_csv
from tests.support.machine import program
from tests.support.measured import ODD, crowded, measured_run
from tests.support.odd import CLASSES, ODD_NAMES, odd_consortium, odd_tables
from tests.support.two_classes import cases, clinics
from tests.unit.server.findings.test_messages import EXAMPLES

pytestmark = pytest.mark.slow

LONG = "Universitätsklinikum_der_Freien_und_Hansestadt_Abteilung_für_Radiologie_und_Nuklearmedizin"
POSITIVE = "<b>$ill^$</b></svg>"
# Paper is A4 less its margins.
VIEWS = {"desk": (1366, 768), "phone": (375, 667), "paper": (680, 1009)}
CLIPPED = """() => [...document.querySelectorAll('main *:not(svg *)')].filter(element => {
    const box = element.getBoundingClientRect()
    const spills = element.clientWidth && element.scrollWidth > element.clientWidth + 1
    const isOutside = box.left < 0 || box.right > innerWidth + 0.5
    return box.width && (isOutside || spills && element.innerText)
}).map(element => element.outerHTML.slice(0, 120))"""


def settled(made, *flags, **settings):
    run = made.run(*flags, settings={"settlement.currency": "EUR"} | settings)
    assert fedtally("settle", run.path, "--pool=123456789.01", "--cost=7654321").exit_code == 0
    return run


@pytest.fixture(scope="module")
def odd(tmp_path_factory):
    return settled(odd_consortium(tmp_path_factory.mktemp("odd")), **{"training.groups": "each"})


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    return settled(odd_tables(tmp_path_factory.mktemp("tables")))


@pytest.fixture(scope="module")
def three(tmp_path_factory):
    made = Consortium.create(tmp_path_factory.mktemp("three"))
    (made.sites / "cherry.npz").unlink()
    made.add(LONG, **blobs(60, 6, wrong=0.9))
    return settled(made)


@pytest.fixture(scope="module")
def hundred(tmp_path_factory):
    made = Consortium.create(tmp_path_factory.mktemp("hundred"))
    for seed in range(10, 106):
        made.add(f"General Hospital {seed}", **blobs(30 + seed, seed, wrong=0.9 * (seed % 9 == 0)))
    made.add(LONG, **blobs(60, 6, wrong=0.9))
    return settled(made, "--report-only", **{"valuation.max-coalitions": 1})


@pytest.fixture(scope="module")
def two_classes(tmp_path_factory):
    def draw(count, seed, **options):
        data = cases(count, seed, ill=0.2, **options)
        return data | {"labels": np.where(data["labels"] == "ill", POSITIVE, "well")}

    members = {"a": draw(200, 1), "b": draw(200, 2), "flipped": draw(200, 3, flipped=1)}
    made = clinics(tmp_path_factory.mktemp("two"), draw(300, 0), **members)
    settings = {"valuation.metric": "auroc", "data.positive": POSITIVE, "training.groups": "each"}
    return settled(made, **settings)


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    return RunFolder(measured_run(tmp_path_factory.mktemp("measured"))[0])


@pytest.fixture(scope="module", params=[3, 10, 100])
def crowd(measured, tmp_path_factory, request):
    report = crowded(measured.report(), request.param, trainings=4 * request.param)
    folder = RunFolder(tmp_path_factory.mktemp("crowd"))
    folder.publish(report, settle(report, Decimal(10**9), Decimal(10**8), "one"))
    return folder


@pytest.fixture(params=["three", "odd", "hundred"])
def run(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def tab():
    """One tab for every page, since a new one costs Chromium more than laying a page out."""
    executable = program("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable).new_page(offline=True)


@contextmanager
def opened(tab, path, view):
    """Load a page, and check that it fetches nothing, logs nothing, and fits the view."""
    requests, complaints = [], []
    listeners = {
        "request": lambda request: requests.append(request.url),
        "console": lambda message: complaints.append(message.text),
    }
    width, height = VIEWS[view]
    tab.goto("about:blank")  # or the last page would be laid out again for this view
    tab.set_viewport_size({"width": width, "height": height})
    tab.emulate_media(media="print" if view == "paper" else "screen")
    for event, listener in listeners.items():
        tab.on(event, listener)
    try:
        tab.goto(path.as_uri())
        assert (requests, complaints, tab.evaluate(CLIPPED)) == ([path.as_uri()], [], [])
        assert tab.locator("img, b, script").count() == 0
        yield tab
    finally:
        for event, listener in listeners.items():
            tab.remove_listener(event, listener)


@pytest.mark.parametrize("view", VIEWS)
def test_the_report_shows_everyone_and_opens_with_the_answers(run, tab, view):
    with opened(tab, run.path / "report.html", view) as page:
        assert set(page.locator("#shares tbody th").all_inner_texts()) == set(run.members)
        best = max(run.shares, key=lambda name: run.shares[name] or 0)
        assert page.locator("#most tbody bdi").first.inner_text() == best
        assert "Check before you pay" in page.locator("#banner").inner_text()
        assert re.search("swapped|wrong", page.locator("#broken").inner_text())
        assert "check the data" in page.locator("#next").inner_text()
        # On a phone, the chart follows the answers.
        last = page.locator("#broken" if view == "phone" else ".first").bounding_box()
        assert last["y"] + last["height"] <= VIEWS[view][1]


def test_a_bar_and_its_range_are_drawn_to_scale(odd, tab):
    with opened(tab, odd.path / "report.html", "desk") as page:
        drawn, true = [], []
        for name in ("ash", "beech", "narrow"):
            row = page.locator("#most tr", has_text=name)
            bar, whisker = (row.locator(part).bounding_box() for part in (".fill", ".whisker"))
            low = whisker["x"] - bar["x"]
            drawn += [bar["width"], low, low + whisker["width"]]
            true += [odd.members[name]["share"], *odd.members[name]["interval"]]
        assert drawn == pytest.approx(np.array(true) * max(drawn) / max(true), abs=1)
        assert page.locator("#most tr:has(.mark) bdi").all_inner_texts() == ["wrong"]


@pytest.mark.parametrize(
    ("banner", "view"),
    [("fit", "desk"), ("check", "desk"), ("unfit", "desk"), ("check", "phone")],
)
def test_the_pages_pass_an_accessibility_check(two_classes, measured, tab, tmp_path, banner, view):
    folder = measured if banner == "check" else RunFolder(two_classes.path)
    report = folder.report()
    if banner != "check":
        report = report.model_copy(update={"changes": (), "validation_labelled": banner == "fit"})
    RunFolder(tmp_path).publish(report, folder.settlement())
    for name, kind in (("report.html", banner), (report.ranked[-1].statement, "statement")):
        with opened(tab, tmp_path / name, view) as page:
            assert page.locator(f"main.{kind}").count() == 1
            found = Axe().run(page)
            assert found.violations_count == 0, found.generate_report()
            assert "color-contrast" in {rule["id"] for rule in found.response["passes"]}


@pytest.mark.parametrize("view", VIEWS)
def test_a_statement_shows_its_money_and_prints_on_one_sheet(run, tab, view):
    fullest = sorted(run.members.values(), key=lambda m: len(m["findings"]))
    accounts = {row["name"].removeprefix("'"): row for row in read_csv(run.path / "settlement.csv")}
    for member in (*fullest[:1], *fullest[-2:], fullest[0] | run.members.get("raises", {})):
        with opened(tab, run.path / member["statement"], view) as page:
            assert page.locator("h1").inner_text() == member["name"]
            payout = float(accounts[member["name"]]["payout"])
            assert f"{payout:,.2f}" in page.locator("#money").inner_text()
            if view == "paper":
                assert len(re.findall(rb"/Type /Page\b", page.pdf(format="A4"))) == 1


def test_what_a_bar_or_a_shade_shows_is_also_written(odd, tab):
    with opened(tab, odd.path / "report.html", "desk") as page:
        sections = page.locator("section").evaluate_all("all => all.map(section => section.id)")
        assert " ".join(sections) == (
            "banner most broken next gain why data together model sure "
            "answers shares additions money findings classes groups costs training rules guide"
        )
        member, row = odd.members["Zürich"], page.locator("#shares tr", has_text="Zürich")
        assert row.locator(".share").inner_text() == f"{member['share']:.1%}"
        assert f"{member['interval'][1]:.1%}" in row.inner_text()
        assert page.locator("#classes thead th").all_inner_texts() == CLASSES.tolist()
        counts = page.locator("#classes tr", has_text="Zürich").locator("td").all_inner_texts()
        assert list(map(int, counts)) == member["class_counts"]
        markers = page.locator("#training [id^=legend] use").evaluate_all(
            "all => all.map(use => document.querySelector(use.href.baseVal).getAttribute('d'))"
        )
        assert len(set(markers)) == len(odd.report["groups"]) > 1


@pytest.mark.parametrize("view", VIEWS)
def test_odd_classes_and_columns_stay_text(tables, tab, view):
    names = ODD_NAMES[:4]
    with opened(tab, tables.path / "report.html", view) as page:
        assert set(page.locator("#shares tbody th").all_inner_texts()) == set(ODD_NAMES)
        assert sorted(page.locator("#classes thead th").all_text_contents()) == sorted(names)
        findings = page.locator("#findings").inner_text()
        assert all(f"column {name!r} is 0 throughout" in findings for name in names)
    for name in names:
        with opened(tab, tables.path / tables.members[name]["statement"], view) as page:
            assert page.locator("h1").inner_text() == name
            assert f"column {name!r} is 0 throughout" in page.locator("main").inner_text()


@pytest.mark.parametrize("view", VIEWS)
def test_the_curves_of_two_classes_fit_and_their_class_stays_text(two_classes, tab, view):
    with opened(tab, two_classes.path / "report.html", view) as page:
        assert f"“{POSITIVE}”" in page.locator("#training h3").inner_text()
        widths = [chart.bounding_box()["width"] for chart in page.locator(".curves svg").all()]
        assert (len(widths), min(widths) > 200) == (3, True)
    with opened(tab, two_classes.path / "statements/flipped.html", view) as page:
        assert f"The positive class is “{POSITIVE}”." in page.locator("#gain").inner_text()
        if view == "paper":
            assert len(re.findall(rb"/Type /Page\b", page.pdf(format="A4"))) == 1


@pytest.mark.parametrize("view", VIEWS)
def test_own_gains_and_trainings_fit_and_names_stay_text(crowd, tab, view):
    with opened(tab, crowd.page, view) as page:
        for section in ("#gains", "#retraining", "#sites"):
            assert ODD in page.locator(section).inner_text()
        last = page.locator("#retraining tbody tr").last
        assert not last.is_visible()
        page.locator("#retraining summary").click()
        assert (last.is_visible(), page.evaluate(CLIPPED)) == (True, [])


@pytest.mark.parametrize("view", VIEWS)
def test_a_statement_with_own_gains_leads_with_them_on_one_sheet(measured, tab, view):
    # The holdout of dogwood can't judge, so its gain is not its own.
    for name, heading in (("ash", "Your own gain"), ("dogwood", "Your gain")):
        with opened(tab, measured.path / f"statements/{name}.html", view) as page:
            assert page.locator("h2").first.inner_text() == heading
            if view == "paper":
                assert len(re.findall(rb"/Type /Page\b", page.pdf(format="A4"))) == 1


@pytest.mark.parametrize("findings", [0, 4, 9, 20])
def test_a_statement_with_everything_to_say_keeps_to_one_sheet(measured, tab, tmp_path, findings):
    report = measured.report()
    said = [finding_of("shift", (), seen) for seen, _ in EXAMPLES]
    longest = sorted(said, key=lambda finding: -len(finding.message))[:findings]
    ash = report.members[0].model_copy(update={"findings": tuple(longest)})
    chance = report.against_chance.model_copy(update={"gain_p_value": 1})
    changes = {"members": (ash, *report.members[1:]), "against_chance": chance}
    RunFolder(tmp_path).publish(report.model_copy(update=changes), measured.settlement())
    with opened(tab, tmp_path / ash.statement, "paper") as page:
        assert page.locator("h2").all_inner_texts()[:2] == ["Warning", "Your own gain"]
        assert page.locator("#findings strong").count() >= findings
        assert len(re.findall(rb"/Type /Page\b", page.pdf(format="A4"))) == 1
        size = page.locator("#findings p").first.evaluate("p => getComputedStyle(p).fontSize")
        assert float(size.removesuffix("px")) >= (9 if findings <= 4 else 7)


def test_odd_names_match_between_the_sites_the_report_and_its_cells(tables):
    assert sorted(tables.members) == sorted(ODD_NAMES)
    swap = tables.members["<img src=x>"]["findings"][0]
    assert (swap["kind"], sorted(swap["classes"])) == ("swapped-classes", sorted(ODD_NAMES[:2]))
    for file in ("contributions.csv", "settlement.csv"):
        cells = [row["name"] for row in read_csv(tables.path / file)]
        assert sorted(cells) == sorted(name.replace("=S", "'=S") for name in ODD_NAMES)
    for path in tables.path.rglob("*.csv"):
        cells = [cell for row in read_csv(path) for cell in (*row, *row.values())]
        assert [cell for cell in cells if cell.startswith(("=", "@"))] == []
