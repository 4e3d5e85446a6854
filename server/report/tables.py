"""The run's CSV files."""

import csv
import io
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Final

from fedtally.server.results.schema import Report, RoundResult
from fedtally.server.results.settlement import Settlement
from fedtally.server.valuation.game import Game, all_coalitions

MAX_MEMBERS_IN_COALITIONS: Final = 12

_FIRST_COLUMNS: Final = ("name", "status", "examples", "value", "share")
_LATER_COLUMNS: Final = (
    *("space_share", "forecast_share", "value_error"),
    *("score_alone", "teacher_accuracy", "group", "reason"),
)


def contributions(report: Report) -> bytes:
    rows = (
        [
            *(getattr(member, column) for column in _FIRST_COLUMNS),
            *(member.interval or (None, None)),
            *(getattr(member, column) for column in _LATER_COLUMNS),
            " ".join(finding.kind for finding in member.findings),
        ]
        for member in report.members
    )
    return as_csv([*_FIRST_COLUMNS, "share_low", "share_high", *_LATER_COLUMNS, "findings"], rows)


def settlement(report: Report, settled: Settlement) -> bytes:
    rows = (
        [m.name, a.payout, a.cost, a.net, m.status, m.share, a.fee, a.cost_part, m.statement]
        for m, a in zip(report.members, settled.accounts, strict=True)
    )
    columns = ["name", "payout", "cost", "net", "status", "share", "fee", "cost_part", "statement"]
    return as_csv(columns, rows)


def coalitions(names: Sequence[str], scores: Game) -> bytes:
    inside = all_coalitions(len(names))
    rows = zip(inside.astype(int).tolist(), scores(inside).tolist(), strict=True)
    columns = [f"'{name}" if name == "score" else name for name in names]
    return as_csv([*columns, "score"], ([*flags, score] for flags, score in rows))


def history(results: Iterable[RoundResult]) -> bytes:
    rows = ([r.round, r.group, r.accuracy, r.loss, len(r.weights), len(r.missed)] for r in results)
    return as_csv(["round", "group", "accuracy", "loss", "members", "missed"], rows)


def as_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows([_inert(cell) for cell in row] for row in (header, *rows))
    # Excel misreads accents without a byte-order mark, and scripts trip on a needless one.
    return text.getvalue().encode("ascii" if text.getvalue().isascii() else "utf-8-sig")


def _inert(cell: object) -> object:
    """Stop a spreadsheet from running a name as a formula, and keep exponents out of money."""
    if isinstance(cell, Decimal):
        return f"{cell:f}"
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@")) else cell
