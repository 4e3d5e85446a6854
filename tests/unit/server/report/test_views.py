from pathlib import Path

import pytest

from fedtally.server.report.views import render_files
from fedtally.server.run.folder import RunFolder
from fedtally.server.valuation.registry import METHODS

RUNS = Path(__file__).parents[3] / "compat" / "release-0.1.0" / "runs"
PHRASES = {
    "forecast-settled": "A published method, shown for comparison.",
    "space-reported": "Its score is not an accuracy",
    "space-avg-training": "All members trained one model together.",
}


def pages_of(report):
    files = render_files(report, None)
    return {name: page.decode() for name, page in files.items() if name.endswith(".html")}


@pytest.mark.parametrize("run", PHRASES)
def test_the_pages_go_by_what_a_method_does_and_not_by_its_name(run, monkeypatch):
    report = RunFolder(RUNS / run).report()
    monkeypatch.setitem(METHODS, "another-name", METHODS[report.method])
    renamed = pages_of(report.model_copy(update={"method": "another-name"}))
    assert PHRASES[run] in renamed["report.html"]
    named_back = {
        name: page.replace("another-name", report.method) for name, page in renamed.items()
    }
    assert named_back == pages_of(report)
