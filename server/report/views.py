"""Every file that follows from the report and the settlement, by its path in the run folder."""

from fedtally.common.util.models import as_json
from fedtally.server.report import tables
from fedtally.server.report.page import render_page, render_statements
from fedtally.server.results.schema import Report
from fedtally.server.results.settlement import Settlement


def render_files(report: Report, settlement: Settlement | None) -> dict[str, bytes]:
    pages = {"report.html": render_page(report, settlement)} | render_statements(report, settlement)
    views = {name: page.encode() for name, page in pages.items()}
    views["contributions.csv"] = tables.contributions(report)
    if report.training:
        views["history.csv"] = tables.history(report.training.history)
    if settlement:
        views["settlement.csv"] = tables.settlement(report, settlement)
        views["settlement.json"] = as_json(settlement)
    return views | {"report.json": as_json(report)}  # last: it marks the others complete
