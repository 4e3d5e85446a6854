"""Following a run in the terminal, and summing it up there."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rich import box
from rich.table import Table
from rich.text import Text

from fedtally.cli.terminal import numbers_table
from fedtally.common.errors import RunError
from fedtally.common.util.console import show, showing_progress, stdout
from fedtally.common.util.wording import percent, span
from fedtally.server.report.gains import how_known, points, points_span
from fedtally.server.report.reuse import reuse_in_words
from fedtally.server.report.scores import ScoreWords
from fedtally.server.report.task_words import TaskWords
from fedtally.server.report.verdict import verdict
from fedtally.server.results.schema import Report
from fedtally.server.run.folder import RunFolder


@contextmanager
def showing_run(out: Path) -> Iterator[None]:
    """Show the progress of the run inside this context, and then its verdict and shares."""
    folder = RunFolder(out)
    try:
        with showing_progress():
            yield
    except RunError as error:
        raise RunError(f"{error}\nThe run's logs are in {folder.events.parent}.") from error

    report = folder.report()
    stdout.print()
    for answer in verdict(report, folder.settlement()):
        style = "red" if answer.is_warning else ""
        stdout.print(Text.assemble((answer.question, "bold"), " ", answer.text, style=style))
    scores = ScoreWords.of(report.settings, has_validation=report.validation_examples > 0)
    if report.metric != "accuracy":
        stdout.print(Text(scores.definition))
    stdout.print(_members_table(report, scores))
    if report.owners:
        stdout.print(_owners_table(report))
    if any(member.own for member in report.ranked):
        stdout.print(_gains_table(report, scores))
    if sentences := reuse_in_words(report):
        show(" ".join(sentences))
    show(f"Report:     {folder.page}\nStatements: {out / 'statements'}")
    if report.training:
        for model in report.training.models.values():
            show(f"Model:      {out / model}")


def _members_table(report: Report, scores: ScoreWords) -> Table:
    alone = "Alone" if scores.metric.is_accuracy else "\n".join([*scores.heading.split(), "alone"])
    number_columns = ("Share", "Range", "Examples", alone, "Group")
    table = Table(box=box.SIMPLE_HEAD, collapse_padding=True, pad_edge=False)
    table.add_column("Member", overflow="fold")
    for heading in number_columns:
        table.add_column(heading, justify="right", no_wrap=True)
    table.add_column("Notes", no_wrap=True)
    findings = TaskWords.of(report.settings).findings
    notes = {kind: words.title.lower().replace(" ", "-") for kind, words in findings.items()}
    for member in report.ranked:
        table.add_row(
            member.name,
            percent(member.share),
            span(member.interval),
            f"{member.examples:,}",
            scores.show(member.teacher_score),
            str(member.group).removeprefix("group-"),
            "\n".join(notes[finding.kind] for finding in member.findings),
        )
    no_values = [percent(None)] * len(number_columns)
    for member in report.unscored:
        table.add_row(member.name, *no_values, member.status)
    return table


def _owners_table(report: Report) -> Table:
    table = numbers_table("Owner", "Members", "Share", "Range")
    for owner in report.owners:
        table.add_row(
            owner.name, str(len(owner.members)), percent(owner.share), span(owner.interval)
        )
    return table


def _gains_table(report: Report, scores: ScoreWords) -> Table:
    table = numbers_table("Own holdout", "Alone", "With everyone", "Points", "Range", "Basis")
    for member in report.ranked:
        if own := member.own:
            gain = own.gain_with_everyone
            shown = (scores.show(each.score) for each in (own.alone, own.with_everyone))
            table.add_row(
                member.name, *shown, points(gain.gain), points_span(gain.interval), how_known(gain)
            )
    return table
