"""report.html and the statements: pages that need no other file and run no script."""

from html import escape

from jinja2 import Environment, PackageLoader, StrictUndefined

from fedtally.common.util import wording
from fedtally.server.report import formation
from fedtally.server.report.chart import training_curve
from fedtally.server.report.statement import advice_for, answers_for
from fedtally.server.report.verdict import verdict
from fedtally.server.results.schema import Report
from fedtally.server.results.settlement import Settlement
from fedtally.server.results.usage import Usage

_templates = Environment(
    loader=PackageLoader("fedtally.server.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters |= {
    function.__name__: function
    for function in (
        *(wording.counted, wording.figure, wording.group_title, wording.listing, wording.money),
        *(wording.payers, wording.percent, wording.signed, wording.span),
        *(formation.distance_in_words, formation.move_in_words, formation.worth_joining),
    )
}


def render_page(report: Report, settlement: Settlement | None) -> str:
    return _templates.get_template("report.html").render(
        report=report,
        settings=report.settings,
        settlement=settlement,
        place={name: number for number, name in enumerate(report.classes)},
        verdict=verdict(report, settlement),
        curve=training_curve(report.training, report.metric) if report.training else None,
    )


def render_frame(report: Report) -> str:
    return (
        f'<iframe sandbox title="Contribution report" srcdoc="{escape(render_page(report, None))}" '
        'style="width: 100%; height: 900px; border: 0; background: white"></iframe>'
    )


def render_statements(report: Report, settlement: Settlement | None) -> dict[str, str]:
    return {
        member.statement: _templates.get_template("statement.html").render(
            report=report,
            member=member,
            answers=answers_for(member, report, settlement),
            advice=advice_for(member, report),
            usage=Usage.of(member, report),
        )
        for member in report.members
    }
