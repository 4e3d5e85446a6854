"""Arguments that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

StudyArgument = Annotated[Path, typer.Argument(help="The folder with study.toml and task.py.")]
Sites = Annotated[
    Path, typer.Option(metavar="DIR", help="Holds one .npz file or folder for each member.")
]
Out = Annotated[Path, typer.Option("--out", metavar="RUN", help="The run folder.")]
ReportOnly = Annotated[bool, typer.Option("--report-only", help="Stop after round one.")]
Resume = Annotated[bool, typer.Option("--resume", help="Continue the run in RUN.")]
Assignments = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a setting. May be repeated."),
]
