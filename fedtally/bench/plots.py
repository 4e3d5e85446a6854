"""The benchmarks' pictures, as PNG. Only our own names for things are drawn, never a member's."""

import io
import math
from collections.abc import Mapping

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from fedtally.common.util.arrays import Floats

_MARKERS = "osD^vP*Xhp<>"
_LEAST_COST = 1e-2


def as_png(figure: Figure) -> bytes:
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=110, metadata={"Software": None})
    return picture.getvalue()


def error_against_cost(points: Mapping[tuple[str, str], tuple[float, float, float]]) -> bytes:
    """From each setting and method to its part misallocated, its seconds and its megabytes."""
    settings, methods = (list(dict.fromkeys(each)) for each in zip(*points, strict=True))
    figure = Figure(figsize=(max(8, 3.2 * len(settings)), 6.6), layout="constrained")
    grid = figure.subplots(2, len(settings), squeeze=False, sharey="col")
    for (setting, method), (error, *costs) in points.items():
        column, style = settings.index(setting), methods.index(method)
        for axes, cost, unit in zip(
            grid[:, column], costs, ("CPU seconds", "Megabytes sent"), strict=True
        ):
            if cost < _LEAST_COST:  # free, and so off a logarithmic axis
                axes.axhline(error, color=f"C{style}", linestyle=":", label=method)
            else:
                axes.plot(cost, error, _MARKERS[style], color=f"C{style}", label=method, ms=8)
            axes.set(xscale="log", xlabel=unit)
            axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
            axes.yaxis.set_major_locator(MaxNLocator(steps=[1, 2, 5]))
        grid[0, column].set_title(setting)
    figure.supylabel("Part of the pool misallocated")
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=5)
    return as_png(figure)


def estimates_against_truth(truth: Floats, estimates: Mapping[str, Floats]) -> bytes:
    columns = min(5, max(1, len(estimates)))
    rows = max(1, math.ceil(len(estimates) / columns))
    figure = Figure(figsize=(max(4, 2.5 * columns), 0.5 + 2.5 * rows), layout="constrained")
    most = 1.05 * max(truth.max(), *(shares.max() for shares in estimates.values()), 0.01)
    for place, (method, shares) in enumerate(estimates.items(), start=1):
        axes = figure.add_subplot(rows, columns, place)
        axes.axline((0, 0), slope=1, color="grey", linewidth=0.8)
        axes.plot(truth, shares, ".", alpha=0.5, clip_on=False)
        axes.set(title=method, xlim=(0, most), ylim=(0, most), aspect="equal")
    figure.supxlabel("Share by retraining")
    figure.supylabel("Share by the method")
    return as_png(figure)


def accuracy_by_round(curves: Mapping[tuple[str, str], Floats]) -> bytes:
    """From each setting and plan to its accuracy after each round."""
    settings = list(dict.fromkeys(setting for setting, _ in curves))
    columns = min(2, len(settings))
    rows = math.ceil(len(settings) / columns)
    figure = Figure(figsize=(5.5 * columns, 3.6 * rows), layout="constrained")
    for place, setting in enumerate(settings, start=1):
        axes = figure.add_subplot(rows, columns, place)
        own = {plan: curve for (where, plan), curve in curves.items() if where == setting}
        for marker, (plan, curve) in zip(_MARKERS, own.items(), strict=False):
            every = max(1, len(curve) // 10)
            axes.plot(
                range(1, len(curve) + 1), curve, marker=marker, markevery=every, ms=4, label=plan
            )
        axes.set(title=setting, xlabel="Round", ylabel="Test accuracy")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.legend(frameon=False, loc="lower right")
    return as_png(figure)
