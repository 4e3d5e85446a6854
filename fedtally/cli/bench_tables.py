"""The benchmarks' results, as tables in the terminal."""

from collections.abc import Sequence
from itertools import groupby
from operator import itemgetter
from typing import TYPE_CHECKING

from fedtally.bench import methods, selection
from fedtally.cli.terminal import figures_table
from fedtally.common.util.console import show, stdout

if TYPE_CHECKING:  # it needs the bench extra
    from fedtally.bench.speed.comparison import Speeds


def show_methods(played: Sequence[methods.CaseResults], results: Sequence[methods.Result]) -> None:
    if len(played) == 1:
        _show_shares(played[0])
    for setting, group in groupby(results, lambda result: result.setting):
        table = figures_table("Method", "Pearson", "Misallocated", "CPU s", "Rounds", "MB")
        table.title, same = setting, list(group)
        for r in same:
            table.add_row(
                r.method,
                _spread(r.pearson, r.pearson_deviation, ".3f"),
                _spread(r.misallocated, r.misallocated_deviation, ".1%"),
                *(f"{r.seconds:,.1f}", f"{r.rounds:,.0f}", f"{r.megabytes:,.1f}"),
            )
        stdout.print(table)
        for r in same:
            if r.method == "forecast" and r.forecast_error is not None:
                show(
                    f"The forecast is off by {100 * r.forecast_error:.1f} points of accuracy. Its "
                    f"intervals hold {r.covered:.0%} of the true shares, at a width of "
                    f"{r.width:.2f}."
                )


def show_plans(results: Sequence[selection.Result]) -> None:
    for setting, group in groupby(results, lambda result: result.setting):
        table = figures_table("Plan", "Accuracy", "Gain")
        table.title = setting
        for r in group:
            accuracy = _spread(r.accuracy, r.accuracy_deviation, ".1%")
            table.add_row(r.plan, accuracy, _spread(r.gain, r.gain_deviation, "+.1%"))
        stdout.print(table)


def show_speeds(speeds: "Speeds", device: str) -> None:
    for members, laps in groupby(sorted(speeds.laps, key=itemgetter(0)), itemgetter(0)):
        table = figures_table("Part", "Seconds", "Members'", "Peak MB", "MB out", "MB in")
        table.title = f"{speeds.model} on {device}, {members} members"
        for _, lap in laps:
            table.add_row(
                *(lap.part, f"{lap.seconds:,.2f}", f"{lap.members_seconds:,.1f}"),
                f"{lap.peak_megabytes:,.0f}",
                *(f"{lap.megabytes_to_members:,.1f}", f"{lap.megabytes_from_members:,.1f}"),
            )
        stdout.print(table)
    table = figures_table(speeds.model, "Ratio")
    for what, ratio in speeds.ratios.items():
        table.add_row(what, f"{ratio:,.2f}")
    stdout.print(table)


def _show_shares(played: methods.CaseResults) -> None:
    shown = [m for m in (methods.TRUTH, "forecast", "space", "size") if m in played.outcomes]
    table = figures_table("Share", *shown)
    for row, (name, _) in enumerate(played.case.sites):
        table.add_row(name, *(f"{played.shares(method)[row]:.1%}" for method in shown))
    stdout.print(table)


def _spread(mean: float | None, deviation: float | None, form: str) -> str:
    if mean is None:
        return ""
    return f"{mean:{form}}" + ("" if deviation is None else f" ± {deviation:{form.lstrip('+')}}")
