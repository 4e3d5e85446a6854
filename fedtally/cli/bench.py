"""The `fedtally bench` commands. Each imports its benchmark late, so that `--help` is quick."""

import math
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, Final

import typer

from fedtally.cli import bench_sources as sources
from fedtally.cli.options import Assignments
from fedtally.cli.terminal import command
from fedtally.common.errors import InputError
from fedtally.common.limits import MAX_MEMBERS
from fedtally.common.util.console import show, showing_progress

app = typer.Typer(no_args_is_help=True, help="Check fedtally's answers against the slow way.")

OUT: Final = Path("fedtally-bench")
_PAPER: Final = "The paper's federations"
_ABLATIONS: Final = "Ablations, each of which adds rows"


class Scale(StrEnum):
    """The choices of `--scale`."""

    small = "small"
    full = "full"


class Truth(StrEnum):
    """The choices of `--truth`. The first two both mean the study's metric."""

    score = "score"
    accuracy = "accuracy"
    logistic = "logistic"


def _refuse_nan(given: Any) -> Any:
    """Refuse NaN as an option's value, since it passes any minimum and maximum."""
    if any(map(math.isnan, given if isinstance(given, list) else [given or 0])):
        raise typer.BadParameter("nan is not a number.")
    return given


def _paper_option(text: str, *names: str, **options: Any) -> object:
    return typer.Option(*names, help=text, rich_help_panel=_PAPER, **options)


def _ablation_option(text: str, name: str, **options: Any) -> object:
    return typer.Option(name, help=text, rich_help_panel=_ABLATIONS, **options)


Results = Annotated[
    Path, typer.Option(metavar="DIR", help="For the results. Give it again to continue.")
]
Seeds = Annotated[int, typer.Option(min=1, help="Times to repeat it all, for the spread.")]
WorkerCount = Annotated[
    int | None, typer.Option("--workers", min=1, help="Processes.", show_default="one a core")
]
Retrainings = Annotated[int, typer.Option(min=1, help="To average the truth over.")]
Stack = Annotated[
    bool, typer.Option("--stack", help="Train a small model's coalitions hundreds at a time.")
]
Paper = Annotated[
    list[str] | None,
    _paper_option(
        "mnist, cifar10 or tiny-imagenet, with -noniid or -mislabel or for both; or all.",
        metavar="SETTING",
    ),
]
Data = Annotated[Path | None, _paper_option("The folder with the data sets.", metavar="DIR")]
Download = Annotated[bool, _paper_option("Fetch a data set that the folder lacks.", "--download")]
ScaleOption = Annotated[Scale, _paper_option("For two cores, or the paper's own size.")]
Examples = Annotated[int | None, _paper_option("At each member, in place of the scale's.", min=10)]


@app.command()
def shares(
    study: sources.OwnStudy = None,
    sites: sources.OwnSites = None,
    out: Results = OUT,
    seeds: Seeds = 1,
    retrainings: Annotated[
        int | None,
        typer.Option(min=1, help="To average the truth over.", show_default="1; 3 with --suite"),
    ] = None,
    trainings: Annotated[
        int, typer.Option(min=1, max=100, help="That measure the shares, for each member.")
    ] = 2,
    stack: Stack = False,
    worker_count: WorkerCount = None,
    assignments: Assignments = None,
    suite: sources.Suite = None,
    recipe: sources.Recipe = None,
    tables: sources.Tables = None,
    holdouts: Annotated[
        bool, sources.table_option("Also judge by holdouts, with no pooled set.", "--holdouts")
    ] = False,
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
    """Show how much the forecast and the measured shares misallocate, beside simple rules."""
    with command():
        chosen = sources.Sources(
            study=study,
            sites=sites,
            suite=suite,
            recipe=recipe,
            tables=tables,
            holdouts=holdouts,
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

        from fedtally.bench.shares import ERRORS_FILE, SHARES_FILE, compare_shares
        from fedtally.bench.stacks import as_stacks
        from fedtally.bench.suite import RETRAININGS
        from fedtally.bench.workers import workers
        from fedtally.cli.bench_share_tables import show_share_errors
        from fedtally.common.study.file import parse_overrides

        overrides = parse_overrides(assignments or [])
        with showing_progress(), workers(worker_count) as pool:
            cases = chosen.cases(overrides, seeds, out)
            if stack or suite:
                cases = as_stacks(cases)
            repeats = retrainings or (RETRAININGS if suite else 1)
            results = compare_shares(cases, trainings, repeats, out, pool)
        show_share_errors(results)
        show(f"Results: {out / ERRORS_FILE}, {out / SHARES_FILE}")


@app.command()
def methods(
    study: Annotated[
        Path | None, typer.Argument(help="Your study, unless --paper is given.")
    ] = None,
    sites: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Its 2 to 12 sites, or more for --method measured."),
    ] = None,
    out: Results = OUT,
    chosen: Annotated[
        list[str] | None,
        typer.Option("--method", metavar="NAME", help="May be repeated.", show_default="all"),
    ] = None,
    truth: Annotated[
        Truth, typer.Option(help="Value the study's metric (score or accuracy), or its logistic.")
    ] = Truth.score,
    seeds: Seeds = 1,
    retrainings: Retrainings = 1,
    draws: Annotated[
        int, typer.Option(min=1, help="Of each sampling estimator, at each number of trainings.")
    ] = 10,
    stack: Stack = False,
    worker_count: WorkerCount = None,
    assignments: Assignments = None,
    paper: Paper = None,
    data: Data = None,
    download: Download = False,
    scale: ScaleOption = Scale.small,
    examples: Examples = None,
    faulty: Annotated[
        list[float] | None,
        _paper_option(
            "The fraction of members that are faulty. May be repeated.",
            min=0,
            max=1,
            callback=_refuse_nan,
            show_default="0 to 0.8",
        ),
    ] = None,
    group_sizes: Annotated[
        list[int] | None, _ablation_option("Amalgamate this many at a time.", "--group-size", min=2)
    ] = None,
    validation_sizes: Annotated[
        list[int] | None,
        _ablation_option("Use this many validation examples.", "--validation-size"),
    ] = None,
    no_labels: Annotated[
        bool, _ablation_option("Hide the validation labels.", "--no-labels")
    ] = False,
    linear: Annotated[
        bool, _ablation_option("Value SPACE's score without its logistic.", "--linear")
    ] = False,
    prunings: Annotated[
        list[float] | None,
        _ablation_option(
            "Skip the subsets of weaker coalitions.",
            "--prune-below",
            min=0,
            max=0.999,
            callback=_refuse_nan,
        ),
    ] = None,
) -> None:
    """Retrain every coalition, and show each method's distance from that and its cost."""
    with command():
        is_own_study = study and sites and not (paper or data)
        is_papers = paper and data and not (study or sites)
        if not (is_own_study or is_papers):
            raise InputError("Give either STUDY and --sites, or --paper and --data.")

        from fedtally.bench.budgets.curves import compare_budgets
        from fedtally.bench.budgets.truths import MAX_EXACT
        from fedtally.bench.case import cases_of_study
        from fedtally.bench.methods import compare_methods
        from fedtally.bench.paper import FRACTIONS, Source, paper_cases
        from fedtally.bench.stacks import as_stacks
        from fedtally.bench.variants import Ablations, has_curves, require_known, variants_for
        from fedtally.bench.workers import workers
        from fedtally.cli.bench_tables import show_curves, show_methods
        from fedtally.common.study.file import parse_overrides

        overrides = parse_overrides(assignments or [])
        ablations = Ablations(
            group_sizes or (), validation_sizes or (), no_labels, linear, prunings or ()
        )
        require_known(chosen or [])
        is_logistic = truth is Truth.logistic
        with showing_progress(), workers(worker_count) as pool:
            if study and sites:
                cases = cases_of_study(study, sites, seeds, overrides)
            else:
                source = Source(Path(data or ""), download, scale.value, examples, seeds, out)
                cases = paper_cases(
                    source, paper or [], sorted(set(faulty or FRACTIONS)), overrides
                )
            variants = variants_for(cases[0].settings().data.task_type, chosen or [], ablations)
            members = len(cases[0].sites)
            with_curves = has_curves(chosen or [], members, is_logistic)
            # Past that size, `measured` needs no table of every coalition, and the others do.
            with_rows = members <= MAX_EXACT or len(variants) > 1 or not with_curves
            if stack:
                cases = as_stacks(cases)
            if with_rows:
                rows = compare_methods(cases, variants, retrainings, is_logistic, out, pool)
            if with_curves:
                points = compare_budgets(cases, draws, retrainings, out, pool)
        if with_rows:
            show_methods(*rows)
            show(f"Results: {out / 'methods.csv'}, {out / 'methods.png'}")
        if with_curves:
            show_curves(points)
            show(f"Results: {out / 'trainings.csv'}, {out / 'trainings.png'}")


@app.command()
def findings(
    study: sources.OwnStudy = None,
    sites: Annotated[Path | None, typer.Option(metavar="DIR", help="Its sites.")] = None,
    out: Results = OUT,
    seeds: Seeds = 1,
    faults: Annotated[
        list[str] | None,
        typer.Option(
            "--fault", metavar="NAME", help="May be repeated.", show_default="all that suit"
        ),
    ] = None,
    turns: Annotated[
        int | None,
        typer.Option(min=1, help="The members that have each fault in turn.", show_default="all"),
    ] = None,
    worker_count: WorkerCount = None,
    assignments: Assignments = None,
    suite: sources.Suite = None,
    tables: sources.Tables = None,
    holdouts: Annotated[
        bool, sources.table_option("Judge by holdouts, with no pooled set.", "--holdouts")
    ] = False,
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
    """Plant faults and cheats in one member at a time. Show which are found, and which pay."""
    with command():
        chosen = sources.Sources(
            study=study,
            sites=sites,
            suite=suite,
            tables=tables,
            holdouts=holdouts,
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

        from fedtally.bench.faults.catalogue import require_known
        from fedtally.bench.faults.trials import TRIALS_FILE, plant_faults
        from fedtally.bench.workers import workers
        from fedtally.cli.bench_tables import show_faults
        from fedtally.common.study.file import parse_overrides

        require_known(faults or [])
        overrides = parse_overrides(assignments or [])
        with showing_progress(), workers(worker_count) as pool:
            cases = chosen.cases(overrides, seeds, out)
            trials = plant_faults(cases, faults or [], turns, out, pool)
        show_faults(trials)
        show(f"Results: {out / TRIALS_FILE}")


@app.command()
def selection(
    data: Annotated[Path, typer.Option(metavar="DIR", help="The folder with the data sets.")],
    out: Results = OUT,
    seeds: Seeds = 3,
    worker_count: WorkerCount = None,
    assignments: Assignments = None,
    paper: Paper = None,
    faulty: Annotated[
        float,
        _paper_option(
            "The fraction of members that are faulty.", min=0, max=1, callback=_refuse_nan
        ),
    ] = 0.8,
    alphas: Annotated[
        list[float] | None,
        _paper_option(
            "Deal CIFAR-10 to 100 members at this concentration.",
            "--dirichlet",
            min=1e-6,
            max=1e6,
            callback=_refuse_nan,
        ),
    ] = None,
    images: sources.Images = None,
    families: sources.Families = None,
    download: Download = False,
    scale: ScaleOption = Scale.small,
    examples: Examples = None,
) -> None:
    """Train under each weighting (--paper, --images) and way of picking members (--dirichlet).

    With none of these options it runs the paper's: cifar10, and 10 and 0.001.
    """
    with command():
        from fedtally.bench.paper import Source
        from fedtally.bench.selection import compare_plans, family_trials, trials_of
        from fedtally.bench.workers import workers
        from fedtally.cli.bench_tables import show_plans
        from fedtally.common.study.file import parse_overrides

        if families and not images:
            raise InputError("--family needs --images.")
        if not (paper or alphas or images):
            paper = ["cifar10"]
            alphas = [10, 0.001]
        source = Source(data, download, scale.value, examples, seeds, out)
        with showing_progress(), workers(worker_count) as pool:
            overrides = parse_overrides(assignments or [])
            trials = trials_of(source, paper or [], faulty, alphas or [], overrides)
            if images:
                trials += family_trials(source, images.value, families or [], overrides)
            results = compare_plans(trials, out, pool)
        show_plans(results)
        show(f"Results: {out / 'selection.csv'}, {out / 'selection.png'}")


@app.command()
def coalitions(
    out: Annotated[Path, typer.Option(metavar="DIR", help="For the table and the plot.")] = OUT,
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
        from fedtally.bench.coalitions import run_trials
        from fedtally.cli.bench_tables import show_partitions

        if not all(cost <= 1e12 for cost in pair_costs or []):
            raise InputError("--pair-cost: give a number of at most 1e12.")
        counts = sorted(set(members or [10, 20, 30, 40]))
        with showing_progress():
            trials = run_trials(counts, sorted(set(pair_costs or [0.05, 0.1])), seeds, out)
        show_partitions(trials, seeds)
        show(f"Results: {out / 'partitions.csv'}, {out / 'partitions.png'}")
