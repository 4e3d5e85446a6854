"""The `fedtally` command."""

from enum import StrEnum
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

import typer

from fedtally.cli import (
    bench,
    bench_privacy,
    bench_speed,
    changes,
    deployment,
    ecosystem,
    member,
    record,
)
from fedtally.cli.options import (
    Assignments,
    From,
    MinClassSize,
    Out,
    RefuseForeignModels,
    ReportOnly,
    Resume,
    Sites,
    StudyArgument,
    names_in,
)
from fedtally.cli.terminal import command
from fedtally.common.util.console import show
from fedtally.common.util.files import unused_path

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


class Runtime(StrEnum):
    """The choices of `--runtime`."""

    flower = "flower"
    inline = "inline"


RuntimeOption = Annotated[
    Runtime, typer.Option(help="Flower's simulation engine, or the same apps in this process.")
]


def _show_version(wanted: bool) -> None:
    if wanted:
        show(f"fedtally {version('fedtally')}")
        raise typer.Exit


@app.callback()
def fedtally(
    _version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """What each member's data is worth, and who should train together, after one round."""


@app.command()
def demo(
    out: Annotated[
        Path | None,
        typer.Option(metavar="RUN", help="The run folder.", show_default="fedtally-demo"),
    ] = None,
    runtime: RuntimeOption = Runtime.flower,
) -> None:
    """Run a study of six members with digits of different worth, one of them with wrong labels."""
    with command():
        from fedtally.cli.demo import write_demo
        from fedtally.cli.summary import showing_run
        from fedtally.common.data.listing import list_sites
        from fedtally.deploy.simulation import runtimes
        from fedtally.server.run.setup import RunOptions

        out = out or unused_path(Path("fedtally-demo"))
        study, sites = write_demo(out)
        with showing_run(out):
            runtimes.simulate(study, list_sites(sites), runtime.value, RunOptions(out))


@app.command()
def init(
    study: StudyArgument,
    validation: Annotated[
        Path | None,
        typer.Option(metavar="DATA", help="The validation set: a table, an .npz or a folder."),
    ] = None,
    sample: Annotated[
        Path | None,
        typer.Option(
            metavar="DATA",
            help="In its place, a few examples that give only the form of the data. Members then "
            "judge each other's models on their holdouts.",
        ),
    ] = None,
    test: Annotated[
        Path | None, typer.Option(metavar="DATA", help="A test set for the training curve.")
    ] = None,
    model: Annotated[
        str | None,
        typer.Option(
            metavar="PRESET|task:function",
            help="linear, mlp, cnn, resnet18, resnet18-groupnorm, unet, or a function in task.py.",
            show_default="cnn for images, mlp for features",
        ),
    ] = None,
    classes: Annotated[
        str | None,
        typer.Option(
            metavar="A,B,C",
            help="The classes, if the validation set has no labels.",
            show_default="those of the test set",
        ),
    ] = None,
    task: Annotated[
        str | None,
        typer.Option(
            "--task",
            metavar="TASK",
            help="classification, regression, multi-label, survival or segmentation.",
            show_default="classification",
        ),
    ] = None,
    label_columns: Annotated[
        list[str] | None,
        typer.Option(
            "--label-column",
            metavar="NAME",
            help="The column with a table's classes, quantities or events. For multi-label, "
            "repeat it for each label.",
        ),
    ] = None,
    time_column: Annotated[
        str, typer.Option(metavar="NAME", help="For survival, the column with the times.")
    ] = "",
    text_column: Annotated[
        str, typer.Option(metavar="NAME", help="A column of free text, as the model's only input.")
    ] = "",
    identifier_column: Annotated[
        str,
        typer.Option(
            metavar="NAME",
            help="A column, such as a patient's number, whose rows stay on one side of a holdout.",
        ),
    ] = "",
    columns: Annotated[
        list[str] | None,
        typer.Option(
            "--column",
            metavar="NAME=KIND",
            help="Take a column as a number or a category, or ignore it. May be repeated.",
        ),
    ] = None,
    missing: Annotated[
        list[str] | None,
        typer.Option(
            metavar="CODE",
            help="A code that means a missing value, such as -999, or COLUMN=CODE for one column. "
            "May be repeated.",
        ),
    ] = None,
    header: Annotated[
        str, typer.Option(metavar="A,B,C", help="The columns in order, for tables with no header.")
    ] = "",
    loader: Annotated[
        str,
        typer.Option(
            metavar="task:function", help="A function in task.py from a path to a torch Dataset."
        ),
    ] = "",
    assignments: Assignments = None,
) -> None:
    """Start a study, with its targets and input worked out from a validation set or a sample."""
    with command():
        from fedtally.cli.init import Choices, column_kinds, create_study, given_data
        from fedtally.cli.init_summary import describe_study
        from fedtally.common.study.file import parse_overrides
        from fedtally.common.study.options import hints_of

        settings = parse_overrides(assignments or [])
        hints = hints_of(
            task=task,
            label_columns=label_columns or [],
            time_column=time_column,
            text_column=text_column,
            kinds=column_kinds(columns or []),
            settings=settings,
            header=names_in(header),
            identifier_column=identifier_column,
            missing=missing or (),
        )
        named = None if classes is None else names_in(classes)
        choices = Choices(model, loader, named, hints, settings, is_sample=sample is not None)
        created = create_study(study, given_data(validation, sample), test, choices)
        show(describe_study(study, *created))


@app.command()
def check(
    study: Annotated[Path, typer.Argument(help="The study's folder, or your kit.")],
    data: Annotated[Path, typer.Argument(help="One site's file or folder.")],
    min_class_size: MinClassSize = 1,
    refuse_foreign_models: RefuseForeignModels = False,
) -> None:
    """List a site's faults, a summary of its targets and what would leave it. Nothing is sent."""
    with command():
        from fedtally.cli.check import check_site

        if not check_site(study, data, min_class_size, refuse_foreign_models):
            raise typer.Exit(2)


@app.command()
def simulate(
    study: StudyArgument,
    sites: Sites,
    out: Out,
    runtime: RuntimeOption = Runtime.flower,
    ray_address: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help="Run the members on this Ray cluster."),
    ] = None,
    report_only: ReportOnly = False,
    resume: Resume = False,
    source: From = None,
    assignments: Assignments = None,
) -> None:
    """Score the members in one round, write the report, and train by it, with simulated members."""
    with command(is_resumable=True):
        from fedtally.cli.summary import showing_run
        from fedtally.common.data.listing import list_sites
        from fedtally.common.study.file import parse_overrides
        from fedtally.deploy.simulation import runtimes
        from fedtally.server.run.setup import RunOptions

        options = RunOptions(out, parse_overrides(assignments or []), report_only, resume, source)
        with showing_run(out):
            runtimes.simulate(study, list_sites(sites), runtime.value, options, ray_address)


@app.command()
def compare(
    first: Annotated[Path, typer.Argument(metavar="RUN", help="The earlier run's folder.")],
    second: Annotated[Path, typer.Argument(metavar="RUN", help="The later run's folder.")],
) -> None:
    """Say whose share moved between two runs, whether beyond its range, and why."""
    with command():
        from fedtally.cli.compare import show_comparison

        show_comparison(first, second)


app.add_typer(deployment.app)
app.add_typer(changes.app)
app.add_typer(member.app)
app.add_typer(record.app)
app.add_typer(ecosystem.app)
bench.app.command()(bench_privacy.privacy)
bench.app.command()(bench_speed.speed)
app.add_typer(bench.app, name="bench")
