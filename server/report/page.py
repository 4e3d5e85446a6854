"""Renders report.html and the statements, as pages that need no other file and run no script."""

from html import escape

from jinja2 import Environment, PackageLoader, StrictUndefined

from fedtally.common.util import wording
from fedtally.server.report import faults, formation, gains, retraining
from fedtally.server.report.answers import answers_in_full
from fedtally.server.report.bars import Scale
from fedtally.server.report.basis import Basis
from fedtally.server.report.caveats import before_paying
from fedtally.server.report.cross_site import Matrix, SiteCurve
from fedtally.server.report.joining import how_joining_is_priced, joining_table
from fedtally.server.report.label_check import limit_of_check, wrong_labels
from fedtally.server.report.leads import Leads
from fedtally.server.report.privacy import PrivacyWords
from fedtally.server.report.recipe import model_in_words, recipe_in_words
from fedtally.server.report.reuse import reuse_in_words
from fedtally.server.report.scores import ScoreWords
from fedtally.server.report.statement import Statement
from fedtally.server.report.task_words import TaskWords
from fedtally.server.report.verdict import Verdict, amounts_of, money_headings
from fedtally.server.report.why import WhyWords
from fedtally.server.results.schema import Report
from fedtally.server.results.settlement import Settlement
from fedtally.server.results.title import UNTITLED, Title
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
    "reason_apart": gains.reason_apart,
    "how_joining_is_priced": how_joining_is_priced,
    "before_paying": before_paying,
    "points": gains.points,
    "points_span": gains.points_span,
    "with_margin": gains.with_margin,
    "wrong_labels": wrong_labels,
    "limit_of_check": limit_of_check,
    "how_known": gains.how_known,
    "why_no_own_gain": gains.why_no_own_gain,
    "amounts_of": amounts_of,
    "money_headings": money_headings,
    "faults_of": faults.faults_of,
    "mark_of": faults.mark_of,
    "checks_of": faults.checks_of,
    "by_miss": retraining.by_miss,
    "doubts": retraining.doubts,
    "coalition_in_words": retraining.coalition_in_words,
}
_templates.globals |= {
    "JUDGED_BY": gains.JUDGED_BY,
    "Scale": Scale,
    "SIGNS": gains.SIGNS,
    "MAX_NAMED_MEMBERS": retraining.MAX_NAMED_MEMBERS,
}


def render_page(report: Report, settlement: Settlement | None, title: Title = UNTITLED) -> str:
    """Return the HTML of report.html."""
    from fedtally.server.report import chart  # late, so that reading a run needs no matplotlib

    settings = report.settings
    scores = ScoreWords.of(settings, has_validation=report.validation_examples > 0)
    training = report.training
    matrix = Matrix.of(report)
    verdict = Verdict.of(report, settlement)
    with_curves = [] if report.privacy else report.ranked  # a budget pays for only the last point
    return _templates.get_template("report.html").render(
        report=report,
        method=METHODS[report.method],
        basis=Basis.of(report),
        settings=settings,
        trained_by=report.final_settings.training,
        scores=scores,
        task=TaskWords.of(settings),
        settlement=settlement,
        class_index={name: index for index, name in enumerate(report.classes)},
        reuse=reuse_in_words(report),
        privacy=PrivacyWords.of(report),
        title=title,
        verdict=verdict,
        why=WhyWords(report, verdict.is_unfit),
        leads=Leads(report, verdict, scores),
        broken=faults.broken_members(report),
        answers=answers_in_full(report),
        curve=chart.training_curve(training, scores) if training else None,
        charts=chart.two_class_charts(training) if training else None,
        forecast_chart=chart.forecast_chart(report.retraining, scores)
        if report.retraining
        else None,
        numbers={member.name: number for number, member in enumerate(report.ranked, 1)},
        falling_back=[m.name for m in report.ranked if gains.falls_back(m, report)],
        has_holdouts=gains.has_holdouts(report),
        joining=joining_table(report, settlement) if settlement else None,
        matrix=matrix,
        matrix_picture=chart.matrix_picture(matrix) if matrix and matrix.is_large else None,
        site_curves=[each for m in with_curves if (each := SiteCurve.of(m, report, scores))],
    )


def render_frame(report: Report, title: Title) -> str:
    """Return the report, without its settlement, as a sandboxed iframe for a notebook."""
    page = escape(render_page(report, None, title))
    return (
        f'<iframe sandbox title="Contribution report" srcdoc="{page}" '
        'style="width: 100%; height: 900px; border: 0; background: white"></iframe>'
    )


def render_statements(
    report: Report, settlement: Settlement | None, title: Title
) -> dict[str, str]:
    """Return the HTML of each member's statement, by its path in the run folder."""
    settings = report.settings
    scores = ScoreWords.of(settings, has_validation=report.validation_examples > 0)
    return {
        member.statement: _templates.get_template("statement.html").render(
            report=report,
            member=member,
            basis=Basis.of(report),
            scores=scores,
            title=title,
            task=TaskWords.of(settings),
            statement=Statement(member, report, settlement),
            privacy=PrivacyWords.of(report),
            usage=Usage.of(member, report),
        )
        for member in report.members
    }
