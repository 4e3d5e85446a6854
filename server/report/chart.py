"""Draws the report's charts, as SVG to put inside the page.

`verify` can't check what is inside a chart, so the page gives every figure outside it as well.
"""

import io
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Final

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LinearLocator, MaxNLocator, PercentFormatter

from fedtally.common.util.wording import group_title
from fedtally.server.report.cross_site import Matrix
from fedtally.server.report.scores import MEASURED_ON, ScoreWords
from fedtally.server.results.retraining import Retraining
from fedtally.server.results.schema import Curve, Curves, Training

_COLOURS: Final = ("#1f5fa8", "#b45309", "#17795e", "#7c3a96", "#555555", "#b3264f")
_MARKERS: Final = "osD^vP"
# Text stays text, and a fixed salt makes equal runs give equal pages.
_STYLE: Final[dict[Any, Any]] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "fedtally",
    "text.parse_math": False,
    "font.size": 11,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.color": "#e3e6ea",
    "lines.markersize": 4,
}
_MANY_MARKS: Final = 200
_DIAGONAL: Final = Curve(x=(0, 1), y=(0, 1))


@dataclass(frozen=True)
class TwoClassCharts:
    """The SVG of each chart of the final models' probabilities."""

    roc: str
    precision_recall: str
    calibration: str


@rc_context(_STYLE)
def training_curve(training: Training, scores: ScoreWords) -> str:
    """Return a chart of the first six groups' scores by round."""
    figure = Figure(figsize=(7.5, 3.2), layout="constrained")
    axes = figure.subplots()
    for label, style in _line_styles(training):
        by_round = {
            result.round: scores.as_known(result.score)
            for result in training.history
            if result.group == label and result.score is not None
        }
        axes.plot(
            list(by_round), list(by_round.values()), markevery=max(1, len(by_round) // 25), **style
        )
    axes.set(xlabel="Round", ylabel=f"{scores.axis_title}, {MEASURED_ON[training.measured_on]}")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    if scores.metric.is_accuracy:
        axes.set_ylim(0, 1)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    else:
        axes.ticklabel_format(axis="y", useOffset=False)
    axes.grid(axis="y")
    if len(training.models) > 1:
        figure.legend(loc="outside right upper", frameon=False)
    return _as_svg(figure)


@rc_context(_STYLE)
def two_class_charts(training: Training) -> TwoClassCharts | None:
    """Return the first six groups' ROC, precision-recall and calibration charts, if any."""
    if not training.curves:
        return None
    first = next(iter(training.curves.values()))
    prevalence = first.positives / first.examples
    chance = Curve(x=(0, 1), y=(prevalence, prevalence))
    return TwoClassCharts(
        roc=_square_chart(
            _draw(training, "roc"), _DIAGONAL, "False positive rate", "True positive rate"
        ),
        precision_recall=_square_chart(
            _draw(training, "precision_recall", drawstyle="steps-pre"),
            chance,
            "Recall",
            "Precision",
        ),
        calibration=_square_chart(
            _draw(training, "calibration", markevery=1),
            _DIAGONAL,
            "Predicted probability",
            "Really positive",
            limit=_calibration_limit(training.curves),
        ),
    )


@rc_context(_STYLE)
def forecast_chart(retraining: Retraining, scores: ScoreWords) -> str | None:
    """Return a chart of each real training's score against its forecast, if there was one."""
    trainings = retraining.trainings
    pairs = [(each.forecast, each.score) for each in trainings if each.forecast is not None]
    if not pairs:
        return None
    shown = np.array([[scores.as_known(score) for score in pair] for pair in pairs])
    is_teacher = np.array([each.kind == "teacher" for each in trainings])
    axes = Figure(figsize=(4.4, 4.1), layout="constrained").subplots()
    size, alpha = (6, 0.85) if len(pairs) < _MANY_MARKS else (3, 0.35)
    axes.plot(*shown[~is_teacher].T, "o", color=_COLOURS[0], markersize=size, alpha=alpha, mew=0)
    axes.plot(*shown[is_teacher].T, "s", color=_COLOURS[1], markersize=size, fillstyle="none")
    margin = 0.06 * np.ptp(shown) or 0.01
    limits = (shown.min() - margin, shown.max() + margin)
    axes.plot(limits, limits, color="#566170", linestyle="--", linewidth=1, zorder=1.9)
    axes.set(xlabel="Round one's forecast", ylabel="Measured", xlim=limits, ylim=limits)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(5))
        if scores.metric.is_accuracy:
            axis.set_major_formatter(PercentFormatter(1))
    axes.grid()
    return _as_svg(axes.figure)


@rc_context(_STYLE)
def matrix_picture(matrix: Matrix) -> str:
    """Return the cross-site matrix as shades, for a study with too many sites to print it."""
    shades = np.array([row.shades for row in matrix.rows], dtype=float)  # models x sites
    models, sites = shades.shape
    axes = Figure(figsize=(5.5, 5), layout="constrained").subplots()
    # Below 0, so that a site's worst model is still darker than one that it didn't judge.
    shading: dict[str, Any] = {"cmap": "Blues", "vmin": -0.15, "vmax": 1, "interpolation": "none"}
    axes.imshow(shades, extent=(0.5, sites + 0.5, models + 0.5, 0.5), aspect="auto", **shading)
    axes.set(xlabel="Site, in the order of the table", ylabel="Model, by its row in the table")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(integer=True))
    return _as_svg(axes.figure)


def _line_styles(training: Training) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the first six groups' labels and styles. Markers tell them apart without colour."""
    for label, colour, marker in zip(training.models, _COLOURS, _MARKERS, strict=False):
        yield (
            label,
            {"label": group_title(label), "color": colour, "marker": marker, "clip_on": False},
        )


def _draw(training: Training, kind: str, **options: Any) -> Axes:
    """Return square axes with each group's curve of one kind, which is a field of `Curves`."""
    axes = Figure(figsize=(3.3, 3)).add_axes((0.25, 0.18, 0.67, 0.77))
    # A single curve needs no markers along it.
    defaults: dict[str, Any] = {"markevery": (0.1, 0.25) if len(training.curves) > 1 else []}
    for label, style in _line_styles(training):
        if label in training.curves:
            curve = getattr(training.curves[label], kind)
            axes.plot(curve.x, curve.y, **(style | defaults | options))
    return axes


def _square_chart(axes: Axes, reference: Curve, x: str, y: str, limit: float = 1) -> str:
    """Add the dashed line and the axes' titles, and return the SVG."""
    axes.plot(reference.x, reference.y, color="#566170", linestyle="--", linewidth=1, zorder=1.9)
    axes.set(xlabel=x, ylabel=y, xlim=(0, limit), ylim=(0, limit))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(LinearLocator(5))
        axis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.grid()
    return _as_svg(axes.figure)


def _calibration_limit(curves: Mapping[str, Curves]) -> float:
    """Return where both axes end. A rare class's points would otherwise crowd one corner."""
    highest = max(max(*each.calibration.x, *each.calibration.y) for each in curves.values())
    return next(limit for limit in (0.04, 0.2, 0.4, 1) if highest <= limit)


def _as_svg(figure: Any) -> str:
    buffer = io.StringIO()
    no_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    figure.savefig(buffer, format="svg", metadata=no_metadata)
    document = buffer.getvalue()
    return document[document.index("<svg") :]  # without the XML prolog
