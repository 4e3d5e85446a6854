"""Changing a kit: by the proposal that waits in it, or to the fedtally that is installed."""

import re
import secrets
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from fedtally.common.errors import InputError, RunError
from fedtally.common.util.build import this_build
from fedtally.common.util.files import write_atomically
from fedtally.common.util.signing import PublicKey, key_fingerprint
from fedtally.deploy.bundle.certificates import TRUST_FOLDER
from fedtally.deploy.bundle.changing import release_in, require_no_newer
from fedtally.deploy.bundle.contents import mode_of, render_kit
from fedtally.deploy.bundle.proposal import (
    KITS_PROPOSAL,
    MEMBER_PLACEHOLDER,
    PROJECT_PLACEHOLDER,
    ProposalFolder,
    SignedProposal,
)
from fedtally.deploy.bundle.records import Kit, Registry, ending_in
from fedtally.deploy.bundle.replacing import changed_files, drafting_in, replace_entries
from fedtally.deploy.bundle.source import copy_source


@dataclass(frozen=True)
class KitChange:
    """A kit, beside a draft of what it is to become. What is reviewed is what is moved in."""

    folder: Path
    draft: Path
    before: Kit
    after: Kit

    @property
    def changes_source(self) -> bool:
        """Whether it brings another fedtally, or other packages."""
        return bool(changed_files(self.folder, self.draft, "source"))

    @property
    def needs_installing(self) -> bool:
        """Whether the fedtally that is running, or its packages, would not be the kit's."""
        return self.changes_source or release_in(self.draft) != this_build()

    @property
    def new_keys(self) -> list[PublicKey]:
        """The coordinator's keys that the kit doesn't know yet."""
        return [k for k in self.after.coordinator_keys if k not in self.before.coordinator_keys]

    def install(self) -> bool:
        """Install the draft's source if this is the kit's own Python, and tell whether it is."""
        if not Path(sys.prefix).resolve().is_relative_to(self.folder.resolve()):
            return False
        with tempfile.TemporaryDirectory(prefix="fedtally-") as scratch:  # pip writes to it
            source = shutil.copytree(self.draft / "source", Path(scratch, "source"))
            if subprocess.run([sys.executable, "-m", "pip", "install", source]).returncode:
                raise RunError("pip could not install the new source, and the kit was not changed.")
        return True

    def apply(self) -> Path:
        """Move the draft in, and return where the files that it replaced now are."""
        kept = replace_entries(self.folder, self.draft)
        (self.folder / TRUST_FOLDER).mkdir(exist_ok=True)
        write_atomically(kept / Kit.file, (self.folder / Kit.file).read_bytes())
        self.after.write(self.folder)  # last: a running member starts again when this changes
        ProposalFolder(self.folder / KITS_PROPOSAL).delete()
        return kept


def waiting_proposal(folder: Path) -> SignedProposal | None:
    """Return the proposal that waits in a kit, if one does."""
    Kit.read(folder)  # refuses any other folder
    stored = ProposalFolder(folder / KITS_PROPOSAL)
    signed = stored.read()
    if signed and stored.missing(signed.proposal):
        raise InputError(
            "Not all of the proposal has arrived. Leave the member running, and ask the "
            "coordinator to run `fedtally status`, which sends the rest."
        )
    return signed


@contextmanager
def proposed_change(
    folder: Path, signed: SignedProposal, trusted_key: str = ""
) -> Iterator[KitChange]:
    """Yield the change that a proposal would make. Nothing of it is run.

    `trusted_key` is the fingerprint of a signer that the kit doesn't know.
    """
    kit, proposal, signer = Kit.read(folder), signed.proposal, signed.signature.key
    # Only the present key: an earlier one may have been replaced because it was stolen.
    is_known = signer in kit.coordinator_keys[-1:] or trusted_key == key_fingerprint(signer)
    if kit.coordinator_keys and not is_known:
        raise InputError(
            "The proposal is not signed by a key that this kit knows as the coordinator's present "
            "one. If the coordinator tells you that it has a new key, give that key's fingerprint "
            "with --coordinator-key."
        )
    if signer not in proposal.coordinator_keys:  # its ID covers those, and not the signature
        raise InputError("The proposal is signed by a key that it doesn't name. Refuse it.")
    changes = {
        "study_hash": proposal.study_hash,
        "validation_hash": proposal.validation_hash,
        "coordinator_keys": ending_in(signer, (*kit.coordinator_keys, *proposal.coordinator_keys)),
    }
    stored = ProposalFolder(folder / KITS_PROPOSAL)
    own = {
        "README.md": (MEMBER_PLACEHOLDER, kit.name),
        "start.sh": (PROJECT_PLACEHOLDER, _project(folder)),
    }
    with drafting_in(folder) as draft:
        for file in proposal.files:
            content = stored.content(file)
            if file.path in own:
                placeholder, value = own[file.path]
                content = content.replace(placeholder.encode(), value.encode())
            path = draft / file.path
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch(mode_of(file.path))
            path.write_bytes(content)
        change = KitChange(folder, draft, kit, kit.model_copy(update=changes))
        if proposal.build == this_build():
            _require_its_hash(change)
        if not change.changes_source:  # the scripts follow from it, so any edits to them can stay
            for script in (*draft.glob("*.sh"), *draft.glob("*.yml")):
                script.unlink()
        yield change


@contextmanager
def upgrading_change(folder: Path) -> Iterator[KitChange]:
    """Yield the change that puts this fedtally in a kit, for one that can't be sent a proposal."""
    kit = Kit.read(folder)
    require_no_newer(folder)
    study = kit.study(folder)
    host, _, port = kit.address.rpartition(":")
    with drafting_in(folder) as draft:
        image = copy_source(draft / "source", study.settings.model.packages)
        coordinator = Registry(
            project="",
            host=host,
            port=int(port),
            image=image,
            study_hash=kit.study_hash,
            members={},
        )
        render_kit(draft, study, coordinator, kit.name, _project(folder), own_key=False)
        yield KitChange(folder, draft, kit, kit)


def _require_its_hash(change: KitChange) -> None:
    """Refuse a study that hasn't the hash that it claims. Only its own fedtally can tell."""
    try:
        is_same = change.after.study(change.draft).digest == change.after.study_hash
    except InputError:
        is_same = False
    if not is_same:
        raise InputError("The proposal's study doesn't have the hash that it claims. Refuse it.")


def _project(folder: Path) -> str:
    """Return the kit's Compose project, which must stay, or a second container would start."""
    script = folder / "start.sh"
    text = script.read_text(errors="replace") if script.exists() else ""
    found = re.search(r"COMPOSE_PROJECT_NAME=([a-z0-9-]+)", text)
    return found[1] if found else f"fedtally-{secrets.token_hex(5)}"
