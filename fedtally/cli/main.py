"""The `fedtally` command."""

from enum import StrEnum
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

import typer

from fedtally.cli.terminal import command, show
from fedtally.common.files import unused_path

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


class Runtime(StrEnum):
    flower = "flower"
    inline = "inline"


StudyArgument = Annotated[Path, typer.Argument(help="The folder with study.toml and task.py.")]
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
        from fedtally.cli.demo import RECIPE, write_demo
        from fedtally.cli.simulate import simulate_and_show
        from fedtally.common.datasets.listing import list_sites

        out = out or unused_path(Path("fedtally-demo"))
        study, sites = write_demo(out)
        simulate_and_show(study, list_sites(sites), out, runtime.value, RECIPE)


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
) -> None:
    """Start a study, with its classes and input worked out from the validation set."""
    with command():
        from fedtally.cli.init import create_study, describe_study

        show(describe_study(study, create_study(study, validation, test, model)))


@app.command()
def simulate(
    study: StudyArgument,
    sites: Annotated[
        Path, typer.Option(metavar="DIR", help="Holds one .npz file or folder for each member.")
    ],
    out: Annotated[Path, typer.Option(metavar="RUN", help="The run folder.")],
    runtime: RuntimeOption = Runtime.flower,
    report_only: Annotated[
        bool, typer.Option("--report-only", help="Stop after round one.")
    ] = False,
    resume: Annotated[bool, typer.Option("--resume", help="Continue the run in RUN.")] = False,
    assignments: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Override a setting. May be repeated."),
    ] = None,
) -> None:
    """Score the members in one round, write the report, and train by it, all on this machine."""
    with command():
        from fedtally.cli.simulate import simulate_and_show
        from fedtally.common.datasets.listing import list_sites
        from fedtally.common.study_file import parse_overrides

        overrides = parse_overrides(assignments or [])
        simulate_and_show(
            study, list_sites(sites), out, runtime.value, overrides, report_only, resume
        )
