"""The commands of a real deployment."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedtally.cli.options import (
    Assignments,
    From,
    Out,
    ReportOnly,
    Resume,
    StudyArgument,
    names_in,
)
from fedtally.cli.terminal import command
from fedtally.common.errors import InputError
from fedtally.common.util.console import show

if TYPE_CHECKING:
    from fedtally.deploy.bundle.certificates import CertificateFiles

app = typer.Typer()
members_app = typer.Typer(no_args_is_help=True, help="Add and revoke a deployment's members.")
app.add_typer(members_app, name="members")

Folder = Annotated[Path, typer.Argument(metavar="DIR", help="The folder that `deploy` wrote.")]
Name = Annotated[str, typer.Argument(help="The member's name.")]
Certificate = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="A server certificate from your company, with its chain."),
]
CertificateKey = Annotated[
    Path | None, typer.Option("--key", metavar="FILE", help="That certificate's private key.")
]
Authority = Annotated[
    Path | None, typer.Option("--ca", metavar="FILE", help="Your company's root certificate.")
]


def _certificate_files(
    certificate: Path | None, key: Path | None, authority: Path | None
) -> "CertificateFiles | None":
    from fedtally.deploy.bundle.certificates import CertificateFiles

    if certificate and key:
        return CertificateFiles(certificate, key, authority)
    if certificate or key or authority:
        raise InputError("A company's certificate needs both --certificate and --key.")
    return None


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
    certificate: Certificate = None,
    key: CertificateKey = None,
    authority: Authority = None,
) -> None:
    """Write the coordinator's bundle, and a kit for each member."""
    with command():
        from fedtally.common.study.study import Study
        from fedtally.deploy.bundle.deployment import Deployment
        from fedtally.deploy.bundle.portability import check_portable
        from fedtally.server.run.study_checks import check_study

        company = _certificate_files(certificate, key, authority)
        loaded = Study.load(study)
        check_study(loaded)
        check_portable(loaded)
        deployment = Deployment.create(
            out, loaded, names_in(members) or [""], address, own_keys, company
        )
        show(
            f"Wrote {out}. The study's hash is {loaded.digest}\n"
            f"1. Start the coordinator: `docker compose up -d` in {deployment.coordinator}\n"
            f"2. Send each member its folder from {out / 'kits'}"
            f"{'' if own_keys else ', privately: it holds their key'}.\n"
            f"3. `fedtally status` shows who has connected, and `fedtally run` starts the study."
        )


@app.command()
def status(folder: Folder) -> None:
    """Show who is connected, whose data passed its check, and what each is working on."""
    with command():
        from fedtally.deploy.bundle import keys
        from fedtally.deploy.bundle.deployment import Deployment
        from fedtally.deploy.services.compose import run_service

        deployment = Deployment(folder)
        show(f"Address:     {deployment.registry.host}:{deployment.registry.port}")
        expiry = keys.expiry(deployment.coordinator / "tls/server.crt")
        show(f"Certificate: valid until {expiry:%Y-%m-%d}. `fedtally renew` extends it.")
        if run_line := _describe_latest_run(deployment.coordinator):
            show(f"Run:         {run_line}")
        raise typer.Exit(run_service(deployment.coordinator, "status", [], {}))


def _describe_latest_run(coordinator: Path) -> str:
    from fedtally.deploy.services.activity import Activity, is_running

    is_under_way = is_running(coordinator)  # asked first: a run notes its end before it lets go
    activity = Activity.latest(coordinator)
    if activity is None:
        return ""
    if activity.end == "finished":
        return f"{activity.out} has finished."
    if activity.end == "failed":
        return f"{activity.out} has failed. {activity.error}"
    if not is_under_way:
        return f"{activity.out} was {activity.end or 'killed'}. `run --resume` continues it."
    step = activity.last_step()
    progress = f" {step.text}: {step.done} of {step.total}." if step else ""
    return f"{activity.out} has been going since {activity.started:%Y-%m-%d %H:%M} UTC.{progress}"


@app.command()
def run(
    folder: Folder,
    out: Out,
    report_only: ReportOnly = False,
    resume: Resume = False,
    source: From = None,
    assignments: Assignments = None,
    detach: Annotated[
        bool, typer.Option("--detach", help="Return once it has started, and leave it running.")
    ] = False,
) -> None:
    """Start or resume the study on a deployment."""
    with command(is_resumable=True):
        from fedtally.common.study.file import parse_overrides
        from fedtally.common.util.files import size_of
        from fedtally.deploy.bundle.deployment import Deployment, chown_for_containers
        from fedtally.deploy.services.activity import is_running
        from fedtally.deploy.services.compose import run_service, start_service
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
        variables = {"FEDTALLY_RUN": str(out)}
        if source and (source.exists() or not resume):  # a resumed run has its own copy
            source = RunFolder(source).as_source_for(out).path.resolve()
            deployment.require_reuse()
            arguments.append(f"--from={source}")
            variables["FEDTALLY_FROM"] = str(source)

        if is_running(deployment.coordinator):
            raise InputError(
                "This deployment is already running a study. `fedtally follow` shows it, and "
                "`fedtally stop` stops it."
            )
        is_new = not out.exists()
        RunFolder(out).create()
        try:
            if not any(out.iterdir()):
                chown_for_containers(out)
            serverapp = (deployment.coordinator, "serverapp", arguments, variables)
            if detach:
                events = RunFolder(out).events
                size_before = size_of(events)
                code = start_service(*serverapp, lambda: size_of(events) > size_before)
            else:
                code = run_service(*serverapp)
        finally:
            if is_new:
                with suppress(OSError):  # only if the run never began
                    out.rmdir()
        if code is None:
            show("The run has started. `fedtally follow` shows it, and `fedtally stop` stops it.")
        else:
            raise typer.Exit(code if code in (0, 2, 130) else 1)


@app.command()
def follow(folder: Folder) -> None:
    """Show the deployment's latest run as it goes, and its results. Ctrl-C leaves it running."""
    with command():
        from fedtally.cli.summary import showing_run
        from fedtally.deploy.bundle.deployment import Deployment
        from fedtally.deploy.bundle.records import Registry
        from fedtally.deploy.services import activity

        coordinator = Deployment(folder).coordinator
        Registry.read(coordinator)  # refuses any other folder
        latest = activity.Activity.latest(coordinator)
        if latest is None:
            raise InputError(
                f"{folder}: it has recorded no run. `fedtally run` starts one. A bundle from "
                "release 0.1.0 records none, so use `docker logs -f` on its serverapp."
            )
        with showing_run(Path(latest.out)):
            activity.follow(coordinator, latest)


@app.command()
def stop(folder: Folder) -> None:
    """Stop the deployment's run. Members stay connected, and `run --resume` continues it."""
    with command():
        from fedtally.deploy.bundle.deployment import Deployment
        from fedtally.deploy.services.compose import stop_service

        if stop_service(Deployment(folder).coordinator, "serverapp"):
            show("Stopped. `fedtally run` with --resume and the same --out continues the run.")
        else:
            show("No study is running.")


@app.command()
def renew(
    folder: Folder,
    certificate: Certificate = None,
    key: CertificateKey = None,
    authority: Authority = None,
) -> None:
    """Give the coordinator a new certificate, from its own CA or from your company."""
    with command():
        from fedtally.deploy.bundle.deployment import Deployment

        deployment = Deployment(folder)
        company = _certificate_files(certificate, key, authority)
        if company is None:
            deployment.renew_certificate()
        elif deployment.install_certificate(company):
            show("Its CA is new to the members. Before you restart, each must put it in trust/.")
        show(f"Renewed. To use it, run `docker compose restart` in {deployment.coordinator}")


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
        from fedtally.common.util.signing import key_fingerprint
        from fedtally.deploy.bundle import keys
        from fedtally.deploy.bundle.deployment import Deployment

        deployment = Deployment(folder)
        public = keys.read_public_key(public_key)
        deployment.set_key(name, public)
        show(f"Registered. Check with {name} that its key is {key_fingerprint(public)}")


@members_app.command()
def revoke(folder: Folder, name: Name) -> None:
    """Shut a member out, within seconds and for good."""
    with command():
        from fedtally.deploy.bundle.deployment import Deployment

        Deployment(folder).revoke(name)
        show(f"Revoked {name}.")
