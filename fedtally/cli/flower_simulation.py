"""The `flower-simulation` command: the flags that it had in Flower, over `fedtally simulate`."""

import re
from pathlib import Path
from typing import Annotated

import typer

from fedtally.cli.terminal import command
from fedtally.common.errors import InputError
from fedtally.common.util.console import show, stderr
from fedtally.common.util.files import unused_path

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)

# One KEY=VALUE, whose value may hold spaces inside quotes or brackets.
_ASSIGNMENT = re.compile(r"""(?:"[^"]*"|'[^']*'|\[[^\]]*\]|\S)+""")


@app.command()
def flower_simulation(
    study: Annotated[Path, typer.Option("--app", metavar="STUDY", help="The study's folder.")],
    num_supernodes: Annotated[int, typer.Option(min=1, help="How many of the sites take part.")],
    run_config: Annotated[
        list[str] | None,
        typer.Option(
            metavar="'KEY=VALUE ...'",
            help="Settings to override, and sites, out, report-only and resume. By default the "
            "sites are in a folder named sites, in or beside the study, and out is run.",
        ),
    ] = None,
) -> None:
    """Simulate a fedtally study on Flower's simulation engine."""
    with command():
        from fedtally.cli.summary import showing_run
        from fedtally.common.data.listing import list_sites
        from fedtally.common.study.file import parse_overrides
        from fedtally.deploy.simulation.runtimes import simulate
        from fedtally.server.run.setup import RunOptions

        options, assignments = _split_run_config(run_config or [])
        overrides = parse_overrides(assignments, flag="--run-config")
        sites = list(list_sites(Path(options.get("sites") or _default_sites(study))).items())
        if num_supernodes > len(sites):
            raise InputError(
                f"--num-supernodes is {num_supernodes}, and there are {len(sites)} sites. Lower it."
            )
        if left_out := [name for name, _ in sites[num_supernodes:]]:
            show(f"--num-supernodes leaves out {', '.join(left_out)}.", stderr, "yellow")
        resume = _boolean_option(options, "resume")
        if resume and not options.get("out"):
            raise InputError("--run-config: name the run to resume with out=RUN.")
        out = Path(options.get("out") or unused_path(Path("run")))
        run = RunOptions(out, overrides, _boolean_option(options, "report-only"), resume)
        with showing_run(out):
            simulate(study, dict(sites[:num_supernodes]), "flower", run)


def _split_run_config(run_config: list[str]) -> tuple[dict[str, str], list[str]]:
    """Return this command's own options, and the assignments that are settings."""
    options = {}
    assignments = []
    for word in _ASSIGNMENT.findall(" ".join(run_config)):
        key, _, value = word.partition("=")
        if key in ("sites", "out", "report-only", "resume"):
            options[key] = value[1:-1] if value.startswith(("'", '"')) else value
        else:
            assignments.append(word)
    return options, assignments


def _boolean_option(options: dict[str, str], key: str) -> bool:
    if options.get(key, "false") not in ("true", "false"):
        raise InputError(f"--run-config: write {key}=true or {key}=false.")
    return options.get(key) == "true"


def _default_sites(study: Path) -> Path:
    for folder in (study / "sites", study.resolve().parent / "sites"):
        if folder.is_dir():
            return folder
    raise InputError(f"{study}: no folder named sites in or beside it. Add --run-config sites=DIR.")
