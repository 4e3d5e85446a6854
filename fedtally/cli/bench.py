"""`fedtally bench`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.table import Table

from fedtally.cli.options import Assignments, Sites, StudyArgument
from fedtally.cli.terminal import command, figures_table
from fedtally.common.console import show, showing_progress, stdout
from fedtally.common.errors import InputError
from fedtally.common.limits import MAX_MEMBERS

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


@app.command()
def coalitions(
    out: Annotated[Path, typer.Option(metavar="DIR", help="For the table and the plot.")] = Path(
        "fedtally-bench"
    ),
    members: Annotated[
        list[int] | None,
        typer.Option(min=1, max=MAX_MEMBERS, help="May be repeated.", show_default="10 20 30 40"),
    ] = None,
    pair_costs: Annotated[
        list[float] | None,
        typer.Option(
            "--pair-cost",
            min=0,
            help="The paper's alpha, which is 0.05. May be repeated.",
            show_default="0.05 0.1",
        ),
    ] = None,
    seeds: Annotated[int, typer.Option(min=1, help="Draws of the members' sizes.")] = 10,
) -> None:
    """Compare the optimal groups, merge-and-split, everyone together and everyone alone."""
    with command():
        from fedtally.bench.coalitions import by_setting, mean_of, run_trials

        if not all(cost <= 1e12 for cost in pair_costs or []):
            raise InputError("--pair-cost: give a number of at most 1e12.")
        counts = sorted(set(members or [10, 20, 30, 40]))
        with showing_progress():
            trials = run_trials(counts, sorted(set(pair_costs or [0.05, 0.1])), seeds, out)
        totals = ("optimal", "merge_and_split", "grand", "alone", "bound")
        table = figures_table(
            *("Pair\ncost", "Members", "Optimal", "Merge-\nand-split", "Grand", "Alone"),
            *("Bound", "Proved", "Groups"),
        )
        table.title = f"Total utility, as a mean over {seeds} draws"
        for same in by_setting(trials):
            table.add_row(
                *(f"{same[0].pair_cost:g}", str(same[0].members)),
                *(f"{mean_of(same, column):.2f}" for column in totals),
                *(f"{mean_of(same, 'proved'):.0%}", f"{mean_of(same, 'groups'):.1f}"),
            )
        stdout.print(table)
        show("Where it is not proved, Optimal is the best partition found, and none exceeds Bound.")
        kept = sum(trial.keeps_the_papers_order for trial in trials)
        show(f"Optimal >= merge-and-split >= grand held in {kept} of {len(trials)} trials.")
        show(f"Results: {out / 'partitions.csv'}, {out / 'partitions.png'}")


def _shares_table(comparison: "Comparison") -> Table:
    table = figures_table("Share", *comparison.shares)
    for row, name in enumerate(comparison.names):
        table.add_row(name, *(f"{shares[row]:.1%}" for shares in comparison.shares.values()))
    return table


def _errors_table(comparison: "Comparison") -> Table:
    table = figures_table(
        "Method", "Pearson", "Misallocated", "Accuracy\nerror", "Covered", "Width"
    )
    for result in comparison.results:
        parts = (result.misallocated, result.forecast_error, result.covered, result.width)
        table.add_row(
            result.method,
            "" if result.pearson is None else f"{result.pearson:.3f}",
            *("" if part is None else f"{part:.1%}" for part in parts),
        )
    return table
