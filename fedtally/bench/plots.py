"""Plotting the benchmarks' results as PNG. No member's name is ever drawn."""

import io
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import (
    FuncFormatter,
    LogLocator,
    MaxNLocator,
    NullFormatter,
    PercentFormatter,
)

from fedtally.common.util.arrays import Floats

_MARKERS = "osD^vP*Xhp<>"
_MIN_COST = 1e-2
# On a logarithmic axis, a smaller error is drawn as this.
_MIN_ERROR = 1e-3


@dataclass(frozen=True)
class Panel:
    """The fractions that estimators misallocate in one setting, against one truth."""

    title: str
    budgets: Sequence[int]
    curves: Mapping[str, Sequence[tuple[float, float]]]
    """By name, the error and its standard error at each budget."""
    levels: Mapping[str, float]
    """The errors that don't depend on a budget."""


def as_png(figure: Figure) -> bytes:
    """Render a figure, without matplotlib's version in the file."""
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=110, metadata={"Software": None})
    return picture.getvalue()


def error_against_cost(points: Mapping[tuple[str, str], tuple[float, float, float]]) -> bytes:
    """Plot each method's error against its CPU time and against its traffic.

    `points` maps a setting and a method to its fraction misallocated, seconds and megabytes.
    """
    settings = list(dict.fromkeys(setting for setting, _ in points))
    methods = list(dict.fromkeys(method for _, method in points))
    figure = Figure(figsize=(max(8, 3.2 * len(settings)), 6.6), layout="constrained")
    grid = figure.subplots(2, len(settings), squeeze=False, sharey="col")
    for (setting, method), (error, *costs) in points.items():
        column = settings.index(setting)
        style = methods.index(method)
        for axes, cost, unit in zip(
            grid[:, column], costs, ("CPU seconds", "Megabytes sent"), strict=True
        ):
            if cost < _MIN_COST:  # free, and so off a logarithmic axis
                axes.axhline(error, color=f"C{style}", linestyle=":", label=method)
            else:
                axes.plot(cost, error, _MARKERS[style], color=f"C{style}", label=method, ms=8)
            axes.set(xscale="log", xlabel=unit)
            axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
            axes.yaxis.set_major_locator(MaxNLocator(steps=[1, 2, 5]))
        grid[0, column].set_title(setting)
    figure.supylabel("Fraction of the pool misallocated")
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=5)
    return as_png(figure)


def error_against_trainings(panels: Sequence[Panel]) -> bytes:
    """Plot error against the number of trainings, two panels to a row."""
    rows = math.ceil(len(panels) / 2)
    figure = Figure(figsize=(11, 1 + 4 * rows), layout="constrained")
    grid = figure.subplots(rows, 2, squeeze=False, sharey="row")
    for axes, panel in zip(grid.flat, panels, strict=False):
        _draw_panel(axes, panel)
    figure.supylabel("Fraction of the pool misallocated")
    figure.legend(*grid[0, 1].get_legend_handles_labels(), loc="outside lower center", ncols=7)
    return as_png(figure)


def _draw_panel(axes: Axes, panel: Panel) -> None:
    for style, (name, curve) in enumerate(panel.curves.items()):
        errors = [max(error, _MIN_ERROR) for error, _ in curve]
        bars = [bar for _, bar in curve]
        axes.errorbar(
            panel.budgets, errors, bars, marker=_MARKERS[style], color=f"C{style}", label=name
        )
    for (name, error), dashes in zip(panel.levels.items(), ("--", ":", "-."), strict=False):
        axes.axhline(max(error, _MIN_ERROR), color="grey", linestyle=dashes, label=name)
    axes.set(title=panel.title, xscale="log", yscale="log", xlabel="Trainings", xmargin=0.12)
    axes.set_xticks(panel.budgets, [str(budget) for budget in panel.budgets])
    axes.set_xticks([], minor=True)
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda error, _: f"{100 * error:g}%"))
    axes.yaxis.set_minor_formatter(NullFormatter())


def estimates_against_truth(truth: Floats, estimates: Mapping[str, Floats]) -> bytes:
    """Plot each method's shares against those by retraining, a panel for each method."""
    columns = min(5, max(1, len(estimates)))
    rows = max(1, math.ceil(len(estimates) / columns))
    figure = Figure(figsize=(max(4, 2.5 * columns), 0.5 + 2.5 * rows), layout="constrained")
    limit = 1.05 * max(truth.max(), *(shares.max() for shares in estimates.values()), 0.01)
    for index, (method, shares) in enumerate(estimates.items(), start=1):
        axes = figure.add_subplot(rows, columns, index)
        axes.axline((0, 0), slope=1, color="grey", linewidth=0.8)
        axes.plot(truth, shares, ".", alpha=0.5, clip_on=False)
        axes.set(title=method, xlim=(0, limit), ylim=(0, limit), aspect="equal")
    figure.supxlabel("Share by retraining")
    figure.supylabel("Share by the method")
    return as_png(figure)


def accuracy_by_round(curves: Mapping[tuple[str, str], Floats]) -> bytes:
    """Plot the accuracy after each round, for each setting and plan, a panel for each setting."""
    settings = list(dict.fromkeys(setting for setting, _ in curves))
    columns = min(2, len(settings))
    rows = math.ceil(len(settings) / columns)
    figure = Figure(figsize=(5.5 * columns, 3.6 * rows), layout="constrained")
    for index, setting in enumerate(settings, start=1):
        axes = figure.add_subplot(rows, columns, index)
        plans = {plan: curve for (where, plan), curve in curves.items() if where == setting}
        for marker, (plan, curve) in zip(_MARKERS, plans.items(), strict=False):
            every = max(1, len(curve) // 10)
            axes.plot(
                range(1, len(curve) + 1), curve, marker=marker, markevery=every, ms=4, label=plan
            )
        axes.set(title=setting, xlabel="Round", ylabel="Test accuracy")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.legend(frameon=False, loc="lower right")
    return as_png(figure)
