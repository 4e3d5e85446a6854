"""Every file that follows from the report and the settlement, by its path in the run folder."""

from pydantic import BaseModel

from fedtally.server.report import tables
from fedtally.server.report.model import Report
from fedtally.server.report.page import render_page, render_statements
from fedtally.server.report.settlement import Settlement


def views_of(report: Report, settlement: Settlement | None) -> dict[str, bytes]:
    pages = {"report.html": render_page(report, settlement)} | render_statements(report, settlement)
    views = {name: page.encode() for name, page in pages.items()}
    views["contributions.csv"] = tables.contributions(report)
    if report.training:
        views["history.csv"] = tables.history(report.training.history)
    if settlement:
        views["settlement.csv"] = tables.settlement(report, settlement)
        views["settlement.json"] = as_json(settlement)
    return views | {"report.json": as_json(report)}  # last: it marks the others complete


def as_json(content: BaseModel) -> bytes:
    return content.model_dump_json(indent=2).encode() + b"\n"
