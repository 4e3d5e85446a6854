"""Draws the training curve, as SVG to put inside the page."""

import io
from typing import Final

from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from fedtally.common.util.wording import group_title
from fedtally.server.results.schema import Training

_COLOURS: Final = ("#1f5fa8", "#b45309", "#17795e", "#7c3a96", "#555555", "#b3264f")
_MARKERS: Final = "osD^vP"


def training_curve(training: Training, metric: str) -> str:
    """Return an SVG chart of the first six groups' accuracy by round.

    Markers tell the groups apart without colour.
    """
    # Text stays text, and a fixed salt makes equal runs give equal pages.
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "fedtally", "font.size": 11}):
        figure = Figure(figsize=(7.5, 3.2), layout="constrained")
        axes = figure.subplots()
        for label, colour, marker in zip(training.models, _COLOURS, _MARKERS, strict=False):
            results = [result for result in training.history if result.group == label]
            axes.plot(
                [result.round for result in results],
                [result.score for result in results],
                label=group_title(label),
                color=colour,
                marker=marker,
                markersize=4,
                markevery=max(1, len(results) // 25),
                clip_on=False,
            )
        y_label = f"{metric.replace('-', ' ').capitalize()}, {training.measured_on} set"
        axes.set(xlabel="Round", ylabel=y_label, ylim=(0, 1))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(axis="y", color="#e3e6ea")
        if len(training.models) > 1:
            figure.legend(loc="outside right upper", frameon=False)
        buffer = io.StringIO()
        no_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(buffer, format="svg", metadata=no_metadata)
    document = buffer.getvalue()
    return document[document.index("<svg") :]  # without the XML prolog
