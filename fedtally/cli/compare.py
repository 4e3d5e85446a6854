"""`fedtally compare`: showing how two runs differ."""

from collections.abc import Iterator
from pathlib import Path
from typing import Final

from rich import box
from rich.table import Table

from fedtally.common.study.rules import TASK, VALIDATION, as_text
from fedtally.common.util.console import show, stdout
from fedtally.common.util.wording import counted, listing, percent, span
from fedtally.server.comparison import Cause, Comparison, RuleChange, compare_runs
from fedtally.server.run.folder import RunFolder

_CAUSES: Final[dict[Cause, str]] = {
    "joined": "joined",
    "left": "left",
    "scored-again": "now scored",
    "not-scored": "not scored",
    "changed-data": "changed data",
    "maybe-changed-data": "data may differ",
    "changed-rules": "changed rules",
    "others": "others' changes",
    "measuring": "measuring",
    "unexplained": "unexplained",
}
_EVENTS: Final[dict[Cause, str]] = {
    "joined": "Joined: {}.",
    "left": "Left: {}.",
    "scored-again": "Scored only in the second run: {}.",
    "not-scored": "Absent or rejected in the second run: {}.",
    "changed-data": "Changed data: {}.",
    "maybe-changed-data": "Data that may differ, though the runs can't show it: {}.",
    "unexplained": "Nothing that the runs record explains the move of {}. Another machine or "
    "release can train or read a little differently.",
}
_LONGEST_VALUE: Final = 60


def show_comparison(first: Path, second: Path) -> None:
    """Show whose share moved from the first run to the second, and why."""
    comparison = compare_runs(RunFolder(first), RunFolder(second))
    stdout.print(_table(comparison))
    for sentence in _sentences(comparison):
        show(sentence)


def _table(comparison: Comparison) -> Table:
    table = Table(box=box.SIMPLE_HEAD, collapse_padding=True, pad_edge=False)
    table.add_column("Member", overflow="fold")
    for heading in ("Before", "Range", "After", "Points", "Beyond\nrange"):
        table.add_column(heading, justify="right", no_wrap=True)
    table.add_column("Why", no_wrap=True)
    for member in comparison.members:
        table.add_row(
            member.name,
            percent(member.before),
            span(member.interval_before),
            percent(member.after),
            f"{100 * member.moved:+z.1f}",
            {True: "yes", False: "no", None: percent(None)}[member.is_beyond_interval],
            "\n".join(_CAUSES[cause] for cause in member.causes),
        )
    return table


def _sentences(comparison: Comparison) -> Iterator[str]:
    yield f"{percent(comparison.moved)} of the pool changed hands."
    for cause, words in _EVENTS.items():
        if names := comparison.with_cause(cause):
            yield words.format(listing(names, most=len(names)))
    if comparison.judges_differ:
        yield "Other members' holdouts judged the second run."
    if comparison.with_cause("measuring"):
        first, second = map(_basis, comparison.retrained)
        yield f"Measuring: the first run's shares are {first}, and the second's are {second}."
    if not comparison.is_same_study:
        yield "The runs are of different studies."
    for change in comparison.rules:
        note = "" if change.bears_on_shares else " (not in round one's shares)"
        yield f"Changed rule: {_in_words(change)}{note}"


def _basis(retrained: int) -> str:
    if retrained:
        return f"measured by {counted(retrained, 'retrained coalition')}"
    return "round one's forecast"


def _in_words(change: RuleChange) -> str:
    if change.key == TASK:
        return f"another {TASK} or model file"
    if change.key == VALIDATION:
        return f"another {VALIDATION}"
    before, after = as_text(change.before), as_text(change.after)
    if max(len(before), len(after)) > _LONGEST_VALUE:
        return f"another {change.key}"
    return f"{change.key} was {before} and is now {after}"
