"""`fedtally bench`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich import box
from rich.table import Table

from fedtally.cli.options import Assignments, Sites, StudyArgument
from fedtally.cli.terminal import command, show, showing_progress, stdout

if TYPE_CHECKING:
    from fedtally.bench.methods import Comparison

app = typer.Typer(no_args_is_help=True, help="Check fedtally's answers against the slow way.")


@app.command()
def methods(
    study: StudyArgument,
    sites: Sites,
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="For the results. Give it again to continue.")
    ] = Path("fedtally-bench"),
    seeds: Annotated[int, typer.Option(min=1, help="Times to retrain each coalition.")] = 1,
    assignments: Assignments = None,
) -> None:
    """Retrain every coalition of up to 12 sites, and show how far each method is from that."""
    with command():
        from fedtally.bench.methods import compare_methods
        from fedtally.common.datasets.listing import list_sites
        from fedtally.common.study_file import parse_overrides

        overrides = parse_overrides(assignments or [])
        with showing_progress():
            comparison = compare_methods(study, list_sites(sites), out, overrides, seeds)
        stdout.print(_shares_table(comparison), _errors_table(comparison))
        show(f"Results: {out / 'methods.csv'}")


def _shares_table(comparison: "Comparison") -> Table:
    table = _table("Share", *comparison.shares)
    for row, name in enumerate(comparison.names):
        table.add_row(name, *(f"{shares[row]:.1%}" for shares in comparison.shares.values()))
    return table


def _errors_table(comparison: "Comparison") -> Table:
    table = _table("Method", "Pearson", "Misallocated", "Accuracy\nerror", "Covered", "Width")
    for result in comparison.results:
        parts = (result.misallocated, result.forecast_error, result.covered, result.width)
        table.add_row(
            result.method,
            "" if result.pearson is None else f"{result.pearson:.3f}",
            *("" if part is None else f"{part:.1%}" for part in parts),
        )
    return table


def _table(first: str, *figures: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD)
    table.add_column(first, overflow="fold")
    for heading in figures:
        table.add_column(heading, justify="right")
    return table
