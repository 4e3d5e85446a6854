"""Checking a run's pages and tables against report.json and the settlement."""

import re
from collections.abc import Iterator
from typing import Final

from fedtally.common.errors import NewerFormatError, RunError
from fedtally.server.report import tables
from fedtally.server.report.views import render_files
from fedtally.server.results.schema import Report
from fedtally.server.results.settlement import Settlement
from fedtally.server.results.title import Title
from fedtally.server.results.usage import Usage
from fedtally.server.run.folder import RunFolder
from fedtally.server.run.signed_pages import without_signature
from fedtally.server.verify.layout_1 import Layout1
from fedtally.server.verify.layout_2 import Layout2
from fedtally.server.verify.layout_3 import Layout3
from fedtally.server.verify.receipts import usage_in_statement
from fedtally.server.verify.tables import has_the_same_cells
from fedtally.server.verify.writers import Writers

LAYOUTS: Final[dict[int, type[Layout1]]] = {1: Layout1, 2: Layout2, 3: Layout3}
"""For each layout that pages have had, the figures that they show."""

# How matplotlib lays a chart out depends on its version and the machine's fonts. Each chart is
# matched by itself, so their number and all the text between them are still compared.
_CHART: Final = re.compile(rb"<svg [^>]*xmlns.*?</svg>", re.DOTALL)
_DIFFERS: Final = "it is not what report.json and the settlement give"


def check_pages(folder: RunFolder, report: Report, writers: Writers) -> Iterator[str]:
    """Describe each page or table that doesn't follow from report.json and the settlement.

    This fedtally's own files must match byte for byte. In another's, the figures must.
    """
    settlement = folder.settlement()
    title = folder.title()
    rendered = render_files(report, settlement, title)
    if "history.csv" in rendered:
        rendered["history.csv"] = _history_so_far(folder, rendered["history.csv"])
    for name in sorted(folder.results().difference(rendered)):
        if name.startswith(("statements/", "settlement.")):
            yield f"{name}: nothing in report.json accounts for it."
    stated = {}
    for name in rendered:
        if (folder.path / name).is_file():
            content = (folder.path / name).read_bytes()
            stated[name] = without_signature(content) if name.endswith(".html") else content
        else:
            yield f"{name}: it is missing."

    if writers.can_check_pages_text:
        for name, content in stated.items():
            if _without_charts(name, content) != _without_charts(name, rendered[name]):
                yield f"{name}: {_DIFFERS}."
        return
    for name, content in stated.items():
        if name.endswith(".csv") and not has_the_same_cells(content, rendered[name]):
            yield f"{name}: {_DIFFERS}."
    yield from _check_figures(stated, report, settlement, title)


def _check_figures(
    stated: dict[str, bytes], report: Report, settlement: Settlement | None, title: Title
) -> Iterator[str]:
    layout = report.pages.layout if report.pages else 1
    if layout not in LAYOUTS:
        raise NewerFormatError("report.html: a newer fedtally laid it out. Upgrade fedtally.")
    pages = {name: content.decode(errors="replace") for name, content in stated.items()}
    for name, figures in LAYOUTS[layout](report, title).figures_by_page(settlement).items():
        fault = figures.fault_in(pages[name]) if name in pages else None
        if fault:
            yield f"{name}: {_DIFFERS}: {fault}."
    for member in report.members:
        page = pages.get(member.statement)
        if page is not None and not _carries(page, Usage.of(member, report)):
            yield f"{member.statement}: what it holds for a receipt is not what the run used."


def _carries(statement: str, usage: Usage) -> bool:
    try:
        return usage_in_statement(statement) == usage
    except (RunError, ValueError):
        return False


def _history_so_far(folder: RunFolder, finished: bytes) -> bytes:
    """Return what history.csv should hold, if further rounds were begun and have not finished."""
    path = folder.path / "history.csv"
    is_longer = path.is_file() and len(path.read_bytes().splitlines()) > len(finished.splitlines())
    checkpoint = folder.checkpoint() if is_longer else None
    longer = tables.history(checkpoint.state.history) if checkpoint else finished
    return longer if longer.startswith(finished) else finished


def _without_charts(name: str, content: bytes) -> bytes:
    return _CHART.sub(b"<svg/>", content) if name == "report.html" else content
