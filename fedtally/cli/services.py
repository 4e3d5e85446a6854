"""The commands that the coordinator's containers run. Compose files call these, and users don't."""

import os
import signal
from pathlib import Path
from typing import Final

import typer
from rich import box
from rich.table import Table

from fedtally.cli.options import Assignments, From, Out, ReportOnly, Resume
from fedtally.cli.terminal import command, service
from fedtally.common.util.console import show, stdout
from fedtally.common.util.files import unused_path

# Where the containers mount their folders. Tests without containers name others.
_COORDINATOR: Final = Path(os.environ.get("FEDTALLY_COORDINATOR", "/coordinator"))
_STATE: Final = Path(os.environ.get("FEDTALLY_STATE", "/state"))

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


@app.callback()
def stop_when_asked() -> None:
    """Run one of the coordinator's services, which SIGTERM stops as Ctrl-C would."""
    # A container's first process ignores a signal that it has no handler for.
    signal.signal(signal.SIGTERM, signal.default_int_handler)


@app.command()
def superlink() -> None:
    """Serve the SuperLink, with the registry's members as its nodes."""
    with service():
        from fedtally.deploy.services.superlink import serve_superlink

        serve_superlink(_COORDINATOR, _STATE)


@app.command()
def run(
    out: Out,
    report_only: ReportOnly = False,
    resume: Resume = False,
    source: From = None,
    assignments: Assignments = None,
) -> None:
    """Run the deployment's study as its ServerApp."""
    with command(is_resumable=True):
        from fedtally.cli.summary import showing_run
        from fedtally.common.study.file import parse_overrides
        from fedtally.deploy.services.coordinator import run_deployed
        from fedtally.server.run.setup import RunOptions

        options = RunOptions(out, parse_overrides(assignments or []), report_only, resume, source)
        with showing_run(out):
            run_deployed(_COORDINATOR, options)


@app.command()
def status() -> None:
    """Show who is connected, whose data passed its check, and what each is working on."""
    with command():
        import logging

        from fedtally.common.util.progress import logging_to
        from fedtally.deploy.services.status import member_statuses

        with logging_to(logging.NullHandler()):  # the table says it all
            members = member_statuses(_COORDINATOR)
        table = Table("Member", "Connected", "Data check", "Work", "Notes", box=box.SIMPLE_HEAD)
        table.columns[0].overflow = "fold"
        for member in members:
            notes = " ".join(member.notes)
            table.add_row(member.name, member.connected, member.data_check, member.work, notes)
        stdout.print(table)


@app.command()
def demo_setup() -> None:
    """Write the Compose demo's keys, study and kits into its volumes."""
    with command():
        from fedtally.cli.demo import deploy_demo

        deploy_demo(_COORDINATOR, Path("/kits"))


@app.command()
def demo_run(assignments: Assignments = None) -> None:
    """Run the Compose demo's study into a new folder under runs/."""
    os.umask(0)  # the host's user, whoever that is, must be able to delete the results
    out = unused_path(Path("runs/demo"))
    run(out, assignments=assignments)
    show(f"The results are in {out}, beside docker-compose.yml. Ctrl-C stops the federation.")


if __name__ == "__main__":
    app()
