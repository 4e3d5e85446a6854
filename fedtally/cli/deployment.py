"""The commands of a real deployment."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from fedtally.cli.options import (
    Assignments,
    MinClassSize,
    Out,
    RefuseForeignModels,
    ReportOnly,
    Resume,
    StudyArgument,
    names_in,
)
from fedtally.cli.terminal import command, service
from fedtally.common.util.console import show

app = typer.Typer()
members_app = typer.Typer(no_args_is_help=True, help="Add and revoke a deployment's members.")
app.add_typer(members_app, name="members")

Folder = Annotated[Path, typer.Argument(metavar="DIR", help="The folder that `deploy` wrote.")]
Name = Annotated[str, typer.Argument(help="The member's name.")]


@app.command()
def deploy(
    study: StudyArgument,
    members: Annotated[
        str, typer.Option(metavar="A,B,C", help="Members' names. Quote one that has a comma.")
    ],
    address: Annotated[
        str, typer.Option(metavar="HOST[:PORT]", help="Where members reach this machine.")
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder.")],
    own_keys: Annotated[
        bool, typer.Option("--own-keys", help="Members make their keys, and send the public half.")
    ] = False,
) -> None:
    """Write the coordinator's bundle, and a kit for each member."""
    with command():
        from fedtally.common.study.study import Study
        from fedtally.deploy.bundle.deployment import Deployment
        from fedtally.deploy.bundle.portability import check_portable
        from fedtally.server.run.setup import check_study

        loaded = Study.load(study)
        check_study(loaded)
        check_portable(loaded)
        deployment = Deployment.create(out, loaded, names_in(members) or [""], address, own_keys)
        show(
            f"Wrote {out}. The study's hash is {loaded.digest}\n"
            f"1. Start the coordinator: `docker compose up -d` in {deployment.coordinator}\n"
            f"2. Send each member its folder from {out / 'kits'}"
            f"{'' if own_keys else ', privately: it holds their key'}.\n"
            f"3. `fedtally status` shows who has connected, and `fedtally run` starts the study."
        )


@app.command()
def status(folder: Folder) -> None:
    """Show who is connected, and whose data passed its check."""
    with command():
        from fedtally.deploy.bundle import keys
        from fedtally.deploy.bundle.deployment import Deployment
        from fedtally.deploy.services.compose import run_service

        deployment = Deployment(folder)
        show(f"Address:     {deployment.registry.host}:{deployment.registry.port}")
        expiry = keys.expiry(deployment.coordinator / "tls/server.crt")
        show(f"Certificate: valid until {expiry:%Y-%m-%d}. `fedtally renew` extends it.")
        raise typer.Exit(run_service(deployment.coordinator, "status", [], {}))


@app.command()
def run(
    folder: Folder,
    out: Out,
    report_only: ReportOnly = False,
    resume: Resume = False,
    assignments: Assignments = None,
) -> None:
    """Start or resume the study on a deployment."""
    with command(is_resumable=True):
        from fedtally.common.study.file import parse_overrides
        from fedtally.deploy.bundle.deployment import Deployment, chown_for_containers
        from fedtally.deploy.services.compose import run_service
        from fedtally.server.run.folder import RunFolder

        deployment = Deployment(folder)
        out = out.resolve()
        # A changed study or a bad --set is refused here, before any container starts.
        deployment.study()
        parse_overrides(assignments or [])
        arguments = [f"--out={out}"]
        if report_only:
            arguments.append("--report-only")
        if resume:
            arguments.append("--resume")
        arguments += [f"--set={assignment}" for assignment in assignments or []]

        is_new = not out.exists()
        RunFolder(out).create()
        try:
            if not any(out.iterdir()):
                chown_for_containers(out)
            code = run_service(
                deployment.coordinator, "serverapp", arguments, {"FEDTALLY_RUN": str(out)}
            )
        finally:
            if is_new:
                with suppress(OSError):  # only if the run never began
                    out.rmdir()
        raise typer.Exit(code if code in (0, 2, 130) else 1)


@app.command()
def renew(folder: Folder) -> None:
    """Give the coordinator a new certificate. Members' kits stay as they are."""
    with command():
        from fedtally.deploy.bundle.deployment import Deployment

        deployment = Deployment(folder)
        deployment.renew_certificate()
        show(f"Renewed. To use it, run `docker compose restart` in {deployment.coordinator}")


@app.command()
def member(
    kit: Annotated[Path, typer.Argument(help="The kit that the coordinator sent.")],
    data: Annotated[Path, typer.Option(help="Your data, which `fedtally check` can try first.")],
    threads: Annotated[
        int | None, typer.Option(min=1, envvar="FEDTALLY_THREADS", help="CPU threads to train on.")
    ] = None,
    min_class_size: MinClassSize = 1,
    refuse_foreign_models: RefuseForeignModels = False,
    max_extra_models: Annotated[
        int | None,
        typer.Option(
            min=0,
            envvar="FEDTALLY_MAX_EXTRA_MODELS",
            help="Train at most this many coalitions' models, besides the main one.",
        ),
    ] = None,
    local_port: Annotated[int, typer.Option(hidden=True)] = 0,
) -> None:
    """Take part in a study as a member, until stopped."""
    with service():
        from fedtally.deploy.services.member import serve_member

        serve_member(
            kit, data, threads, min_class_size, local_port, refuse_foreign_models, max_extra_models
        )


@members_app.command()
def add(
    folder: Folder,
    name: Name,
    own_key: Annotated[
        bool, typer.Option("--own-key", help="The member makes its key, and sends the public half.")
    ] = False,
) -> None:
    """Write a kit for a new member, who takes part from the next run."""
    with command():
        from fedtally.deploy.bundle.deployment import Deployment

        kit = Deployment(folder).add_member(name, own_key)
        show(f"Send {name} the kit {kit}")


@members_app.command()
def key(
    folder: Folder,
    name: Name,
    public_key: Annotated[Path, typer.Argument(help="The member.key.pub that it sent.")],
) -> None:
    """Register a member's own key, in place of any that it had."""
    with command():
        from fedtally.deploy.bundle import keys
        from fedtally.deploy.bundle.deployment import Deployment

        deployment = Deployment(folder)
        public = keys.read_public_key(public_key)
        deployment.set_key(name, public)
        show(f"Registered. Check with {name} that its key is {keys.fingerprint(public)}")


@members_app.command()
def revoke(folder: Folder, name: Name) -> None:
    """Shut a member out, within seconds and for good."""
    with command():
        from fedtally.deploy.bundle.deployment import Deployment

        Deployment(folder).revoke(name)
        show(f"Revoked {name}.")
