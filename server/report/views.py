"""Renders every file that follows from the report and the settlement."""

from fedtally.common.util.models import as_json
from fedtally.server.report import tables
from fedtally.server.report.page import render_page, render_statements
from fedtally.server.results.schema import Report
from fedtally.server.results.settlement import Settlement
from fedtally.server.results.title import UNTITLED, Title


def render_files(
    report: Report, settlement: Settlement | None, title: Title = UNTITLED
) -> dict[str, bytes]:
    """Return each file's content by its path in the run folder, in the order to write them."""
    pages = {"report.html": render_page(report, settlement, title)}
    pages |= render_statements(report, settlement, title)
    files = {name: page.encode() for name, page in pages.items()}
    files["contributions.csv"] = tables.contributions(report)
    if report.training:
        files["history.csv"] = tables.history(report.training.history)
    if settlement:
        files["settlement.csv"] = tables.settlement(report, settlement)
        files["settlement.json"] = as_json(settlement)
    return files | {"report.json": as_json(report)}  # last: it marks the others complete
