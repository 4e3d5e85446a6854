"""Arguments that several commands share."""

import csv
from pathlib import Path
from typing import Annotated

import typer

StudyArgument = Annotated[Path, typer.Argument(help="The folder with study.toml and task.py.")]
Sites = Annotated[
    Path, typer.Option(metavar="DIR", help="Holds one file or folder for each member.")
]
Out = Annotated[Path, typer.Option("--out", metavar="RUN", help="The run folder.")]
ReportOnly = Annotated[bool, typer.Option("--report-only", help="Stop after round one.")]
Resume = Annotated[bool, typer.Option("--resume", help="Continue the run in RUN.")]
From = Annotated[
    Path | None,
    typer.Option(
        "--from", metavar="RUN", help="An earlier run, whose unchanged members' work is reused."
    ),
]
Assignments = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a setting. May be repeated."),
]
MinClassSize = Annotated[
    int,
    typer.Option(
        min=1,
        envvar="FEDTALLY_MIN_CLASS_SIZE",
        help="Withhold classes with fewer examples, if this is above the study's minimum.",
    ),
]
RefuseForeignModels = Annotated[
    bool,
    typer.Option(
        "--refuse-foreign-models",
        envvar="FEDTALLY_REFUSE_FOREIGN_MODELS",
        help="Judge no model that was trained without you, even if the study lets models travel.",
    ),
]


def names_in(text: str) -> list[str]:
    """Split A,B,C into names. A name that has a comma is quoted."""
    return [name for row in csv.reader(text.splitlines(), skipinitialspace=True) for name in row]
