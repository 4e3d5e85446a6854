"""Pages are checked by their figures alone: an honest one passes, and no changed figure does."""

import re
from decimal import Decimal

import pytest

from fedtally.server.report.views import render_files
from fedtally.server.results.schema import PAGE_LAYOUT
from fedtally.server.results.settlement import settle
from fedtally.server.run.folder import RunFolder
from fedtally.server.verify.figures import Name, PageFigures, unfounded_figures
from fedtally.server.verify.pages import LAYOUTS
from tests.compat.frozen import RELEASE
from tests.support.stored import stored_report
from tests.support.stored.scenarios import EVIDENCE

SHARE_THEN_MONEY = PageFigures([Name("lab 7"), "12.5%", "1,000.00"], ["3"], frozenset(["lab 7"]))


@pytest.mark.parametrize(
    ("page", "fault"),
    [
        ("<bdi>lab 7</bdi> has 12.5%, and gets 1,000.00.", None),
        ("<style>p{top:9px}</style><bdi>lab 7</bdi><td>12.5%</td><td>3</td><td>1,000.00", None),
        ("<bdi>lab 7</bdi> gets 1,000.00 for 12.5%", "it doesn't show 1,000.00 where it should"),
        ("<bdi>lab 7</bdi> 12.5%", "it doesn't show 1,000.00 where it should"),
        ("<bdi>lab</bdi> 12.5% 1,000.00", "it doesn't show lab 7 where it should"),
        ("<bdi>lab 7</bdi> 12.5% <b>3</b>1,000.00", "it shows 31,000.00"),
        ("<bdi>lab 7</bdi> 12.5% -1,000.00", "it shows -1,000.00"),
        ("<bdi>lab 7</bdi> 12.5% 1,000.00 <p>and &#52;", "it shows 4"),
        ("<bdi>lab 7</bdi> 12.5% 1,000.00 and 1,000.00", "it shows 1,000.00"),
    ],
)
def test_figures_are_read_as_a_browser_shows_them(page, fault):
    assert SHARE_THEN_MONEY.fault_in(page) == fault


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *((name, {}) for name in EVIDENCE if name != "odd-names"),
        ("odd-names", {"valuation.exact-up-to": 0, "valuation.max-coalitions": 200}),
        ("narrow-and-wrong", {"valuation.method": "space", "groups.benefit": "quality"}),
        ("narrow-and-wrong", {"valuation.utility": "logistic", "valuation.prune-below": 0.1}),
        ("narrow-and-wrong", {"groups.exact-up-to": 0, "groups.pair-cost": 3.0}),
        ("rare-class", {"settlement.base-fee": 2.5, "settlement.currency": "H2O"}),
        ("rare-class", {"valuation.method": "space", "valuation.metric": "log-loss"}),
        ("rare-class", {"training.optimizer": "adamw", "training.learning-rate": 1e-5}),
        ("rare-class", {"training.proximal": 0.3, "training.server-optimizer": "yogi"}),
        ("rare-class", {"training.weight-decay": 0.02, "model.start": "v2.5.safetensors"}),
    ],
)
def test_todays_pages_show_the_figures_of_the_layout_that_they_name(tmp_path, name, settings):
    """If this fails after a change to the pages, they are a new layout."""
    report = RunFolder(stored_report(name, tmp_path, settings).path).report()
    for settlement in (None, settle(report, Decimal(100_000), Decimal(900), report.plan)):
        files = render_files(report, settlement)
        pages = LAYOUTS[PAGE_LAYOUT](report).figures_by_page(settlement)
        assert set(pages) == {name for name in files if name.endswith(".html")}
        faults = {name: page.fault_in(files[name].decode()) for name, page in pages.items()}
        assert faults == dict.fromkeys(pages)
    for finding in (finding for member in report.members for finding in member.findings):
        assert unfounded_figures(finding.message, finding.observations, report) == []


@pytest.mark.parametrize(
    ("run", "name"),
    [
        ("forecast-settled", "statements/noisy.html"),
        ("space-reported", "report.html"),
        pytest.param("forecast-settled", "report.html", marks=pytest.mark.slow),
    ],
)
def test_no_decimal_figure_of_an_old_page_can_be_changed(run, name):
    folder = RunFolder(RELEASE / "runs" / run)
    figures = LAYOUTS[1](folder.report()).figures_by_page(folder.settlement())[name]
    page = re.sub(r"(?s)<(svg|style).*?</\1>", "", (folder.path / name).read_text("utf-8"))
    assert figures.fault_in(page) is None
    in_text = [found.end() for found in re.finditer(r"\d\.\d+(?=[^<>]*<)", page)]
    assert len(in_text) > 15
    passed = [at for at in in_text if not figures.fault_in(f"{page[:at]}7{page[at:]}")]
    assert [page[at - 40 : at] for at in passed] == []
