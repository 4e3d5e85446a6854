"""The comparisons of all cases, averaged into a table and a plot."""

import math
from collections.abc import Sequence
from dataclasses import astuple, dataclass, fields
from itertools import groupby
from pathlib import Path
from statistics import fmean, stdev
from typing import Final

import numpy as np

from fedtally.bench.budgets.comparison import (
    ALL_TRAINED,
    SAME_SCORES,
    SHAPIQ,
    Comparison,
    available_rivals,
    compare,
)
from fedtally.bench.budgets.truths import share_error
from fedtally.bench.case import Case
from fedtally.bench.plots import Panel, error_against_trainings
from fedtally.bench.workers import Workers
from fedtally.common.util.files import write_atomically
from fedtally.server.report.tables import as_csv
from fedtally.server.valuation.shapley.exact import shares_from_values

SHAPIQS_BEST: Final = "shapiq's best"


@dataclass(frozen=True)
class Point:
    """A row of trainings.csv: one estimator's error at one budget, against one truth."""

    setting: str
    members: int
    truth: str
    truth_error: float
    """The mean standard error of a true share. 0 if every coalition was trained."""
    method: str
    budget: int | None
    """The trainings that it could pay for. None for a flat line."""
    trainings: float
    """The mean of those that it did pay for."""
    misallocated: float
    standard_error: float | None
    """Of that mean. None if there is one draw."""
    draws: int


def compare_budgets(
    cases: Sequence[Case], draws: int, repeats: int, out: Path, workers: Workers
) -> list[Point]:
    """Compare the estimators on each case, and write the table and the plot to `out`."""
    rivals = available_rivals()
    comparisons = [compare(case, rivals, draws, repeats, out, workers) for case in cases]
    points = []
    for _, same_setting in groupby(comparisons, lambda each: each.case.setting):
        points += points_of(list(same_setting))
    columns = [field.name for field in fields(Point)]
    write_atomically(out / "trainings.csv", as_csv(columns, map(astuple, points)))
    panels = [_panel(same) for same in by_setting_and_truth(points)]
    write_atomically(out / "trainings.png", error_against_trainings(panels))
    return points


def points_of(comparisons: Sequence[Comparison]) -> list[Point]:
    """Average each estimator's error over its draws, and over the cases of one setting."""
    first = comparisons[0]
    points = []
    for truth in first.truths:
        for (method, budget), first_draws in first.estimates.items():
            if (method, truth) == (ALL_TRAINED, SAME_SCORES):  # it is that truth
                continue
            errors = [_misallocated(each, truth, method, budget) for each in comparisons]
            # Draws on one case share its luck, so several cases are judged by their means.
            samples = errors[0] if len(errors) == 1 else list(map(fmean, errors))
            spread = stdev(samples) / math.sqrt(len(samples)) if len(samples) > 1 else None
            paid = [
                draw.trainings for each in comparisons for draw in each.estimates[method, budget]
            ]
            point = Point(
                setting=first.case.setting,
                members=len(first.case.sites),
                truth=truth,
                truth_error=fmean(share_error(each.truths[truth]) for each in comparisons),
                method=method,
                budget=budget,
                trainings=fmean(paid),
                misallocated=fmean(samples),
                standard_error=spread,
                draws=len(first_draws) * len(comparisons),
            )
            points.append(point)
    return points


def by_setting_and_truth(points: Sequence[Point]) -> list[list[Point]]:
    """Cut the points into those of each table or panel."""
    return [list(same) for _, same in groupby(points, lambda point: (point.setting, point.truth))]


def curves_of(points: Sequence[Point]) -> dict[str, list[Point]]:
    """Return each estimator's points by rising budget. Of shapiq's, each budget keeps its best."""
    curves: dict[str, dict[int, Point]] = {}
    for point in points:
        if point.budget is not None:
            name = SHAPIQS_BEST if point.method.startswith(SHAPIQ) else point.method
            curve = curves.setdefault(name, {})
            if point.misallocated <= curve.get(point.budget, point).misallocated:
                curve[point.budget] = point
    return {name: [curve[budget] for budget in sorted(curve)] for name, curve in curves.items()}


def title_of(point: Point) -> str:
    """Say which federation and which truth a point is about."""
    truth = "the same validation scores" if point.truth == SAME_SCORES else "retraining afresh"
    return f"{point.setting}, against {truth}"


def _misallocated(
    comparison: Comparison, truth: str, method: str, budget: int | None
) -> list[float]:
    """Return the fraction that each of an estimator's draws misallocates."""
    true_shares = comparison.truths[truth].shares
    draws = comparison.estimates[method, budget]
    shares = np.array([shares_from_values(np.array(draw.values)) for draw in draws])
    fractions: list[float] = (np.abs(shares - true_shares).sum(axis=1) / 2).tolist()
    return fractions


def _panel(points: Sequence[Point]) -> Panel:
    curves = curves_of(points)
    return Panel(
        title=title_of(points[0]),
        budgets=sorted({point.budget for point in points if point.budget is not None}),
        curves={
            name: [(point.misallocated, point.standard_error or 0) for point in curve]
            for name, curve in curves.items()
        },
        levels={point.method: point.misallocated for point in points if point.budget is None},
    )
