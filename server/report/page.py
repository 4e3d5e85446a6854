"""report.html: one page that needs no other file and runs no script."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from fedtally.server.report import wording
from fedtally.server.report.chart import training_curve
from fedtally.server.report.model import Report
from fedtally.server.report.verdict import verdict

_templates = Environment(
    loader=PackageLoader("fedtally.server.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters |= {
    "counted": wording.counted,
    "group_title": wording.group_title,
    "listing": wording.listing,
    "percent": wording.percent,
    "span": wording.span,
}


def render_page(report: Report) -> str:
    return _templates.get_template("report.html").render(
        report=report,
        place={name: number for number, name in enumerate(report.classes)},
        verdict=verdict(report),
        curve=training_curve(report.training) if report.training else None,
    )
