"""Renders report.html and the statements, as pages that need no other file and run no script."""

from html import escape

from jinja2 import Environment, PackageLoader, StrictUndefined

from fedtally.common.util import wording
from fedtally.server.report import formation
from fedtally.server.report.chart import training_curve, two_class_charts
from fedtally.server.report.recipe import model_in_words, recipe_in_words
from fedtally.server.report.scores import ScoreWords
from fedtally.server.report.statement import advice_for, answers_for
from fedtally.server.report.task_words import TaskWords
from fedtally.server.report.verdict import verdict
from fedtally.server.results.schema import Report
from fedtally.server.results.settlement import Settlement
from fedtally.server.results.usage import Usage
from fedtally.server.valuation.registry import METHODS

_templates = Environment(
    loader=PackageLoader("fedtally.server.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters |= {
    "counted": wording.counted,
    "number": wording.number,
    "group_title": wording.group_title,
    "listing": wording.listing,
    "money": wording.money,
    "payers": wording.payers,
    "percent": wording.percent,
    "signed": wording.signed,
    "span": wording.span,
    "model_in_words": model_in_words,
    "recipe_in_words": recipe_in_words,
    "move_in_words": formation.move_in_words,
    "optimality_gap_in_words": formation.optimality_gap_in_words,
    "worth_joining": formation.worth_joining,
}


def render_page(report: Report, settlement: Settlement | None) -> str:
    """Return the HTML of report.html."""
    settings = report.settings
    scores = ScoreWords.of(settings)
    training = report.training
    return _templates.get_template("report.html").render(
        report=report,
        method=METHODS[report.method],
        settings=settings,
        trained_by=report.final_settings.training,
        scores=scores,
        task=TaskWords.of(settings),
        settlement=settlement,
        class_index={name: index for index, name in enumerate(report.classes)},
        verdict=verdict(report, settlement),
        curve=training_curve(training, scores) if training else None,
        charts=two_class_charts(training) if training else None,
    )


def render_frame(report: Report) -> str:
    """Return the report, without its settlement, as a sandboxed iframe for a notebook."""
    return (
        f'<iframe sandbox title="Contribution report" srcdoc="{escape(render_page(report, None))}" '
        'style="width: 100%; height: 900px; border: 0; background: white"></iframe>'
    )


def render_statements(report: Report, settlement: Settlement | None) -> dict[str, str]:
    """Return the HTML of each member's statement, by its path in the run folder."""
    settings = report.settings
    return {
        member.statement: _templates.get_template("statement.html").render(
            report=report,
            member=member,
            scores=ScoreWords.of(settings),
            task=TaskWords.of(settings),
            answers=answers_for(member, report, settlement),
            advice=advice_for(member, report),
            usage=Usage.of(member, report),
        )
        for member in report.members
    }
