"""Renders the run's CSV files. docs/outputs.md and docs/money.md describe their columns."""

import csv
import io
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Final

from fedtally.server.results.joining import Joining
from fedtally.server.results.schema import Member, Report, RoundResult
from fedtally.server.results.settlement import Settlement
from fedtally.server.valuation.game import Game, all_coalitions

MAX_MEMBERS_IN_COALITIONS: Final = 12
"""With more members than this, a run has no coalitions.csv."""

_FIELDS_BEFORE_INTERVAL: Final = ("name", "status", "examples", "value", "share")
_FIELDS_AFTER_INTERVAL: Final = (
    "space_share",
    "forecast_share",
    "value_error",
    "score_alone",
    "teacher_accuracy",
    "group",
    "reason",
)
_JOINING_COLUMNS: Final = ("gain_points", "gain_judged_on", "gain_worth", "break_even_price")


def contributions(report: Report) -> bytes:
    """Return contributions.csv, with a row for each member."""
    rows = (
        [
            *(getattr(member, column) for column in _FIELDS_BEFORE_INTERVAL),
            *(member.interval or (None, None)),
            *(getattr(member, column) for column in _FIELDS_AFTER_INTERVAL),
            " ".join(finding.kind for finding in member.findings),
            member.teacher_score,
            member.recused_share,
            member.own_gain,
            *(member.own_gain_interval or (None, None)),
        ]
        for member in report.members
    )
    header = [
        *_FIELDS_BEFORE_INTERVAL,
        "share_low",
        "share_high",
        *_FIELDS_AFTER_INTERVAL,
        "findings",
        "teacher_score",
        "recused_share",
        "own_gain",
        "own_gain_low",
        "own_gain_high",
    ]
    return _with_owners(report, header, rows)


def settlement(report: Report, settled: Settlement) -> bytes:
    """Return settlement.csv, with a row for each member."""
    rows = (
        [
            member.name,
            account.payout,
            account.cost,
            account.net,
            member.status,
            member.share,
            account.fee,
            account.cost_part,
            member.statement,
            *_joining(member, report, settled),
        ]
        for member, account in zip(report.members, settled.accounts, strict=True)
    )
    header = ["name", "payout", "cost", "net", "status", "share", "fee", "cost_part", "statement"]
    return _with_owners(report, [*header, *_JOINING_COLUMNS], rows)


def _joining(member: Member, report: Report, settled: Settlement) -> list[object]:
    case = Joining.of(member, report, settled)
    if case is None:
        return [None] * len(_JOINING_COLUMNS)
    worth = None if case.price is None else case.worth(case.points)
    return [case.points, "own" if case.is_own else "pooled", worth, case.break_even(case.points)]


def _with_owners(report: Report, header: Sequence[str], rows: Iterable[Sequence[object]]) -> bytes:
    """Return a table with a row for each member, and its owner last if the study has owners."""
    if not report.owners:
        return as_csv(header, rows)
    owned = ([*row, member.owner] for row, member in zip(rows, report.members, strict=True))
    return as_csv([*header, "owner"], owned)


def coalitions(names: Sequence[str], scores: Game) -> bytes:
    """Return coalitions.csv, with a row for each coalition: a 0 or 1 a member, then its score."""
    membership = all_coalitions(len(names))  # coalitions x members
    rows = zip(membership.astype(int).tolist(), scores(membership).tolist(), strict=True)
    # A member that is called "score" must not be mistaken for the last column.
    columns = [f"'{name}" if name == "score" else name for name in names]
    return as_csv([*columns, "score"], ([*flags, score] for flags, score in rows))


def history(results: Iterable[RoundResult]) -> bytes:
    """Return history.csv, with a row for each round of each group."""
    rows = (
        [r.round, r.group, r.accuracy, r.loss, len(r.weights), len(r.missed), r.score]
        for r in results
    )
    return as_csv(["round", "group", "accuracy", "loss", "members", "missed", "score"], rows)


def as_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> bytes:
    """Return a CSV file that is safe to open in a spreadsheet."""
    buffer = io.StringIO()
    csv.writer(buffer).writerows([_safe_cell(cell) for cell in row] for row in (header, *rows))
    text = buffer.getvalue()
    # Excel misreads accents without a byte-order mark, and scripts trip on a needless one.
    return text.encode("ascii" if text.isascii() else "utf-8-sig")


def _safe_cell(cell: object) -> object:
    """Stop a spreadsheet from running a name as a formula, and keep exponents out of money."""
    if isinstance(cell, Decimal):
        return f"{cell:f}"
    if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@")):
        return f"'{cell}"
    return cell
