"""Giving a bundle another study or release, and writing the proposal that kits then get."""

import re
import shutil
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from fedtally.common.errors import InputError
from fedtally.common.study.study import Study
from fedtally.common.util.build import Build, hash_of_source, this_build
from fedtally.common.util.files import locked
from fedtally.deploy.bundle.contents import render, write_bundles_study, write_kits_files
from fedtally.deploy.bundle.deployment import Deployment, chown_for_containers
from fedtally.deploy.bundle.proposal import (
    BUNDLES_PROPOSAL,
    MEMBER_PLACEHOLDER,
    PROJECT_PLACEHOLDER,
    Proposal,
    ProposalFolder,
    SignedProposal,
    files_in,
)
from fedtally.deploy.bundle.records import Registry
from fedtally.deploy.bundle.replacing import drafting_in, replace_entries
from fedtally.deploy.bundle.signing_key import read_signing_key
from fedtally.deploy.bundle.source import copy_source


@dataclass(frozen=True)
class Change:
    """What replacing a bundle's study or release came to."""

    proposal_id: str
    before: Registry
    after: Registry
    kept: Path
    """Where the files that were replaced now are, if any were."""


def replace_study(deployment: Deployment, study: Study) -> Change:
    """Make this the bundle's study. Members keep the old one until they accept."""
    root = deployment.coordinator
    with _drafting(deployment) as draft:
        if hash_of_source(root / "source/fedtally") != this_build().source_hash:
            raise InputError(
                f"{deployment.folder}: it runs another fedtally than this one, and so might not "
                "read the study. Run `fedtally upgrade` first: members can accept both at once."
            )
        write_bundles_study(study, draft / "study")
        return _apply(deployment, draft, Study.load(draft / "study"))


def upgrade_bundle(deployment: Deployment) -> Change:
    """Put this fedtally in the bundle. The study, the keys and the settings in `.env` stay."""
    with _drafting(deployment) as draft:
        require_no_newer(deployment.coordinator)
        study = deployment.study()
        deployment.ensure_signing_key()
        _keep_gpu(deployment.coordinator)
        return _apply(deployment, draft, study)


def require_no_newer(folder: Path) -> None:
    """Refuse a bundle or a kit whose source/ is of a later release than this one."""
    if (held := release_in(folder)).is_newer:
        raise InputError(
            f"{folder}: it has {held}, which is newer than this one. Upgrade fedtally."
        )


def release_in(folder: Path) -> Build:
    """Return the fedtally in a bundle's or a kit's source/."""
    try:
        project = tomllib.loads((folder / "source/pyproject.toml").read_text())["project"]
        version = str(project["version"])
    except (OSError, KeyError, TypeError, ValueError):
        version = "unknown"
    return Build(fedtally_version=version, source_hash=hash_of_source(folder / "source/fedtally"))


def _keep_gpu(root: Path) -> None:
    """Choose the image for GPUs if the bundle uses one. Release 0.1.0 had no other image."""
    override, env = root / "docker-compose.override.yml", root / ".env"
    if override.exists() and re.search(r"(?m)^[^#\n]*nvidia", override.read_text()):
        with env.open("a+") as settings:
            settings.seek(0)
            if not re.search("(?m)^FEDTALLY_BUILD_FOR=", settings.read()):
                settings.write("\nFEDTALLY_BUILD_FOR=gpu\n")


@contextmanager
def _drafting(deployment: Deployment) -> Iterator[Path]:
    root = deployment.coordinator
    Registry.read(root)  # refuses any other folder
    refusal = "This deployment is running a study. Stop it or wait for it."
    (root / "study").mkdir(exist_ok=True)  # an earlier change may have been cut off
    with locked(root / "study", refusal), drafting_in(root) as draft:
        yield draft


def _apply(deployment: Deployment, draft: Path, study: Study) -> Change:
    """Finish the draft for this study, and only then move it into the bundle."""
    root, before = deployment.coordinator, deployment.registry
    image = copy_source(draft / "source", study.settings.model.packages)
    after = before.model_copy(update={"image": image, "study_hash": study.digest})
    if image != before.image:  # otherwise any edits to the Compose files can stay
        render("coordinator", draft, registry=after, user="")
        (draft / ".env").unlink()
    else:
        render("coordinator", draft, only="README.md", registry=after)
    with drafting_in(root) as kit:
        shutil.copytree(draft / "source", kit / "source")
        write_kits_files(kit, study, after, MEMBER_PLACEHOLDER, PROJECT_PLACEHOLDER, own_key=False)
        signed = SignedProposal.of(_proposal_of(kit, study, after), read_signing_key(root))
        folder = ProposalFolder(root / BUNDLES_PROPOSAL)
        kept = replace_entries(root, draft)
        folder.begin(signed)
        folder.add_from(kit, signed.proposal)
    for path in (root / "study", folder.path):
        chown_for_containers(path)
    deployment.save_registry(deployment.registry, image=image, study_hash=study.digest)
    return Change(signed.id, before, after, kept)


def _proposal_of(kit: Path, study: Study, registry: Registry) -> Proposal:
    fields = {
        "study_hash": study.digest,
        "validation_hash": study.validation_digest,
        "build": this_build(),
        "coordinator_keys": registry.coordinator_keys,
        "files": list(files_in(kit)),
    }
    try:
        return Proposal.model_validate(fields)
    except ValidationError as error:
        reason = error.errors()[0]["msg"].removeprefix("Value error, ")
        raise InputError(f"This study can't be sent to members: {reason}.") from error
