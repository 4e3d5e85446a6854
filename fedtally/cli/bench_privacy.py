"""`fedtally bench privacy`. It imports its benchmark late, so that `--help` is quick."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Final

import typer

from fedtally.cli import bench_sources as sources
from fedtally.cli.bench import OUT, Results, Seeds, Stack, WorkerCount
from fedtally.cli.options import Assignments
from fedtally.cli.terminal import command, numbers_table
from fedtally.common.errors import InputError
from fedtally.common.limits import MAX_MEMBERS
from fedtally.common.util.console import show, showing_progress, stdout

if TYPE_CHECKING:  # it imports torch
    from fedtally.bench.privacy import Row

_EPSILONS: Final = (1.0, 3.0, 8.0)
_LEAST_EPSILON: Final = 0.1
_MOST_EPSILON: Final = 1000
# The suite's smaller sites have too few rows to learn from under any usual budget.
_SUITE_ROWS: Final = 400
# Each figure's heading and format.
_COLUMNS: Final = {
    "score": ("Score", ".3f"),
    "moved": ("Moved", ".1%"),
    "largest_move": ("Most", ".1%"),
    "misallocated": ("Mis-\nallocated", ".1%"),
    "covered": ("Covered", ".0%"),
    "width": ("Width", ".2f"),
    "accused": ("Accused", ".0%"),
    "suspected": ("Sus-\npected", ".0%"),
}


def privacy(
    study: sources.OwnStudy = None,
    sites: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Sample data for each of its members.")
    ] = None,
    sizes: Annotated[
        list[int] | None,
        typer.Option(
            "--size", min=10, help="Or deal a member this many validation rows. Repeat it for each."
        ),
    ] = None,
    epsilons: Annotated[
        list[float] | None,
        typer.Option("--epsilon", help="A budget to try. May be repeated.", show_default="1 3 8"),
    ] = None,
    draws: Annotated[int, typer.Option(min=1, help="Runs under each, with other noise.")] = 1,
    seeds: Seeds = 1,
    retrainings: Annotated[
        int, typer.Option(min=0, help="Of every coalition, without noise, for the true shares.")
    ] = 0,
    stack: Stack = False,
    out: Results = OUT,
    worker_count: WorkerCount = None,
    assignments: Assignments = None,
    suite: sources.Suite = None,
    tables: sources.Tables = None,
    site_column: sources.SiteColumn = "site",
    label_columns: sources.LabelColumns = None,
    task: sources.TaskName = None,
    time_column: sources.TimeColumn = "",
    text_column: sources.TextColumn = "",
    columns: sources.Columns = None,
    missing: sources.Missing = None,
    images: sources.Images = None,
    data: sources.ImageFolder = None,
    download: sources.DownloadImages = False,
    families: sources.Families = None,
    members: sources.Members = 8,
    examples: sources.ExamplesEach = 500,
) -> None:
    """Show what each privacy budget would cost the model and the shares, on sample data."""
    with command():
        if bool(study) != (bool(sites) ^ bool(sizes)) or (sites and sizes):
            raise InputError("A STUDY goes with either --sites or --size.")
        chosen = sources.Sources(
            study=study,
            sites=study if sizes else sites,  # its validation set stands in for them
            suite=suite,
            tables=tables,
            site_column=site_column,
            label_columns=label_columns,
            task=task,
            time_column=time_column,
            text_column=text_column,
            columns=columns,
            missing=missing,
            images=images,
            data=data,
            download=download,
            families=families,
            members=members,
            examples=examples,
        )
        if sizes and not 2 <= len(sizes) <= MAX_MEMBERS:
            raise InputError(f"--size: give it once for each of 2 to {MAX_MEMBERS:,} members.")
        if not all(_LEAST_EPSILON <= epsilon <= _MOST_EPSILON for epsilon in epsilons or ()):
            raise InputError(f"--epsilon: give a number from {_LEAST_EPSILON} to {_MOST_EPSILON}.")

        from fedtally.bench.case import refuse_settings
        from fedtally.bench.dealing import dealt_cases
        from fedtally.bench.experiment import Experiment
        from fedtally.bench.privacy import COSTS_FILE, costs_of_budgets, without_budget
        from fedtally.bench.stacks import as_stacks
        from fedtally.bench.workers import workers
        from fedtally.common.study.file import parse_overrides

        overrides = parse_overrides(assignments or [])
        refuse_settings(overrides, "privacy.epsilon")
        with showing_progress(), workers(worker_count) as pool:
            if study and sizes:
                cases = dealt_cases(study, sizes, seeds, overrides, out)
            else:
                cases = chosen.cases(overrides, seeds, out)
            cases = list(map(without_budget, cases))
            if suite:
                cases = [case for case in cases if Experiment(case).examples.mean() > _SUITE_ROWS]
            if retrainings and (stack or suite):
                cases = as_stacks(cases)
            budgets = sorted(set(epsilons or _EPSILONS))
            rows = costs_of_budgets(cases, budgets, draws, retrainings, out, pool)
        _show_costs(rows)
        show("Moved: the part of the pool that is paid otherwise than with no budget.")
        show("Most: the largest change in one member's share.")
        show("Reseeded: no budget, and another seed. The shares move that far by luck alone.")
        show(f"Results: {out / COSTS_FILE}")


def _show_costs(rows: Sequence[Row]) -> None:
    """Print the mean costs by setting, and by subset if there are several settings."""
    by_setting = [(name, list(same)) for name, same in groupby(rows, lambda r: r.case.setting)]
    for setting, same in by_setting:
        _show_means(setting, same, has_score=True)
    if len(by_setting) > 1:
        for subset, group in groupby(rows, lambda row: row.case.subset):
            _show_means(subset, list(group), has_score=False)  # their metrics differ


def _show_means(title: str, rows: Sequence[Row], has_score: bool) -> None:
    from fedtally.bench.privacy import Cost

    names = dict.fromkeys(row.paid_by for row in rows)
    means = {name: vars(Cost.mean([r.cost for r in rows if r.paid_by == name])) for name in names}
    shown = [key for key in _COLUMNS if any(mean[key] is not None for mean in means.values())]
    shown = [key for key in shown if has_score or key != "score"]
    table = numbers_table("Epsilon", *(_COLUMNS[key][0] for key in shown))
    runs = len(rows) // len(names)
    table.title = f"{title}, mean of {runs}" if runs > 1 else title
    for name, mean in means.items():
        cells = ("" if mean[key] is None else f"{mean[key]:{_COLUMNS[key][1]}}" for key in shown)
        table.add_row(name, *cells)
    stdout.print(table)
