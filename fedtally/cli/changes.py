"""The commands that change a deployed study or its release: `propose`, `upgrade` and `accept`."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Final

import typer

from fedtally.cli.deployment import Folder
from fedtally.cli.options import StudyArgument
from fedtally.cli.terminal import command
from fedtally.common.errors import InputError, RunError
from fedtally.common.util.console import show, stderr

if TYPE_CHECKING:
    from fedtally.deploy.bundle.accepting import KitChange
    from fedtally.deploy.bundle.changing import Change
    from fedtally.deploy.bundle.deployment import Deployment

app = typer.Typer()

_DIFF_STYLES: Final = {"+": "green", "-": "red"}


@app.command()
def propose(folder: Folder, study: StudyArgument) -> None:
    """Replace a deployment's study, and send it to the members to accept."""
    with command():
        from fedtally.common.study.study import Study
        from fedtally.deploy.bundle.changing import replace_study
        from fedtally.deploy.bundle.deployment import Deployment
        from fedtally.deploy.bundle.portability import check_portable
        from fedtally.server.run.study_checks import check_study

        loaded = Study.load(study)
        check_study(loaded)
        check_portable(loaded)
        deployment = Deployment(folder)
        change = replace_study(deployment, loaded)
        if change.before.study_hash == change.after.study_hash:
            show(f"The study's hash is still {loaded.digest}")
        else:
            show(f"The study's hash is now {loaded.digest}")
        if (change.kept / "study").exists():
            show(f"The study that it replaces is kept in {change.kept / 'study'}")
        _send(deployment, change)


@app.command()
def upgrade(
    folder: Annotated[
        Path, typer.Argument(metavar="DIR|KIT", help="The folder that `deploy` wrote, or a kit.")
    ],
) -> None:
    """Put this release of fedtally in a deployment and propose it to the members, or in a kit."""
    with command():
        from fedtally.common.util.build import this_build
        from fedtally.common.util.signing import key_fingerprint
        from fedtally.deploy.bundle.accepting import upgrading_change
        from fedtally.deploy.bundle.changing import upgrade_bundle
        from fedtally.deploy.bundle.deployment import Deployment
        from fedtally.deploy.bundle.records import Kit

        if (folder / Kit.file).exists():
            with upgrading_change(folder) as kit_change:
                _apply(kit_change, f"The kit has {this_build()}.")
            return
        deployment = Deployment(folder)
        change = upgrade_bundle(deployment)
        key = key_fingerprint(change.after.coordinator_keys[-1])
        show(f"The coordinator has {this_build()}, and signs with the key {key}")
        _send(deployment, change)


@app.command()
def accept(
    kit: Annotated[Path, typer.Argument(help="Your kit.")],
    proposal_id: Annotated[
        str,
        typer.Option("--proposal", metavar="ID", help="Accept without asking, if it has this ID."),
    ] = "",
    show_source: Annotated[
        bool, typer.Option("--show-source", help="Also show each change to fedtally's own code.")
    ] = False,
    coordinator_key: Annotated[
        str, typer.Option(metavar="FINGERPRINT", help="Trust this new key of the coordinator's.")
    ] = "",
    restarts: Annotated[bool, typer.Option("--restarts", hidden=True)] = False,
) -> None:
    """Show the change that the coordinator proposes to your kit, and make it if you agree."""
    with command():
        from fedtally.deploy.bundle.accepting import proposed_change, waiting_proposal
        from fedtally.deploy.bundle.review import describe

        signed = waiting_proposal(kit)
        if signed is None:
            raise InputError(
                f"{kit}: no proposal is waiting. One arrives while the member is running, when the "
                "coordinator runs `fedtally propose` or `fedtally status`."
            )
        if proposal_id and proposal_id.strip().lower() != signed.id:
            raise InputError(
                f"--proposal {proposal_id}: another proposal is waiting. Leave this out to see it."
            )
        with proposed_change(kit, signed, coordinator_key.strip()) as change:
            show(f"The coordinator proposes {signed.id}. Compare that ID with the other members'.")
            for line in describe(change, show_source):
                show(line, style=_DIFF_STYLES.get(line[:1]))
            if not (proposal_id or _agrees()):
                show(f"Nothing was changed. `--proposal {signed.id}` accepts it without asking.")
                raise typer.Exit(1)
            _apply(change, "Accepted.", is_restarted_by_script=restarts)


def _agrees() -> bool:
    try:
        return input("\nAccept it? [y/N] ").strip().lower() in ("y", "yes")
    except EOFError:
        return False


def _apply(change: "KitChange", done: str, is_restarted_by_script: bool = False) -> None:
    """Make a change to a kit, and say what is left for the member to do."""
    is_left_to_install = change.needs_installing and not change.install()
    kept = change.apply()
    show(f"{done} What it replaced is kept in {kept.relative_to(change.folder)}/ in the kit.")
    if is_restarted_by_script:
        return
    if (change.folder / "docker-compose.yml").exists() and any(change.folder.glob("site-data*")):
        show("To take part with it in Docker, run `sh start.sh` on your data again.")
    elif is_left_to_install:
        source = shlex.quote(str(change.folder.resolve() / "source"))
        show(f"Unless the member runs this fedtally, `pip install {source}` and start it again.")
    else:
        show("A running member starts again by itself, once it has finished any request.")


def _send(deployment: "Deployment", change: "Change") -> None:
    """Send the proposal by way of `status`, or say how to once the coordinator is up."""
    from fedtally.deploy.services.compose import run_service

    show(f"Members whose kits differ accept the proposal {change.proposal_id} by `sh accept.sh`.")
    later = "`fedtally status` sends it to those that are connected, and shows who has accepted."
    if change.before.image != change.after.image:
        show(f"First run `docker compose up -d` in {deployment.coordinator}, for the new image.")
    else:
        try:
            run_service(deployment.coordinator, "status", [], {})
        except RunError as error:
            show(f"It has not been sent yet. {error}", stderr, "yellow")
    show(later)
