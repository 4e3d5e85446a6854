"""The `fedtally` command."""

from enum import StrEnum
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

import typer

from fedtally.cli import bench, deployment, record
from fedtally.cli.options import Assignments, Out, ReportOnly, Resume, Sites, StudyArgument
from fedtally.cli.terminal import command, show
from fedtally.common.files import unused_path

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


class Runtime(StrEnum):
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
    """Run a study of digits, in which one member has wrong labels and one has few classes."""
    with command():
        from fedtally.cli.demo import write_demo
        from fedtally.cli.summary import showing_run
        from fedtally.common.datasets.listing import list_sites
        from fedtally.deploy import simulation
        from fedtally.deploy.jobs import RunOptions

        out = out or unused_path(Path("fedtally-demo"))
        study, sites = write_demo(out)
        with showing_run(out):
            simulation.simulate(study, list_sites(sites), runtime.value, RunOptions(out))


@app.command()
def init(
    study: StudyArgument,
    validation: Annotated[
        Path, typer.Option(metavar="DATA", help="The validation set: .npz or class folders.")
    ],
    test: Annotated[
        Path | None, typer.Option(metavar="DATA", help="A test set for the training curve.")
    ] = None,
    model: Annotated[
        str | None,
        typer.Option(
            metavar="PRESET|task:function",
            help="mlp, cnn, resnet18, or a function in the study's task.py.",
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
) -> None:
    """Start a study, with its classes and input worked out from the validation set."""
    with command():
        from fedtally.cli.init import create_study, describe_study

        show(describe_study(study, create_study(study, validation, test, model, classes)))


@app.command()
def simulate(
    study: StudyArgument,
    sites: Sites,
    out: Out,
    runtime: RuntimeOption = Runtime.flower,
    report_only: ReportOnly = False,
    resume: Resume = False,
    assignments: Assignments = None,
) -> None:
    """Score the members in one round, write the report, and train by it, all on this machine."""
    with command():
        from fedtally.cli.summary import showing_run
        from fedtally.common.datasets.listing import list_sites
        from fedtally.common.study_file import parse_overrides
        from fedtally.deploy import simulation
        from fedtally.deploy.jobs import RunOptions

        options = RunOptions(out, parse_overrides(assignments or []), report_only, resume)
        with showing_run(out):
            simulation.simulate(study, list_sites(sites), runtime.value, options)


app.add_typer(deployment.app)
app.add_typer(record.app)
app.add_typer(bench.app, name="bench")
