"""The coordinator's key for signing, and how a run's folder leads back to it."""

import os
from pathlib import Path
from typing import Final

from fedtally.common.errors import InputError
from fedtally.common.study.signers import Signers
from fedtally.common.util.files import write_atomically
from fedtally.common.util.signing import PublicKey, SigningKey
from fedtally.deploy.bundle.keys import read_private_key
from fedtally.deploy.bundle.records import Registry
from fedtally.server.federation.signature_store import SIGNATURES_FOLDER

SIGNING_KEY: Final = "signing/coordinator.key"
BUNDLE_VARIABLE: Final = "FEDTALLY_BUNDLE"
"""Tells a container where its bundle is on the host."""

_BUNDLE_NOTE: Final = f"{SIGNATURES_FOLDER}/bundle.txt"


def read_signing_key(coordinator: Path) -> SigningKey:
    """Read a bundle's key."""
    remedy = "Restore it. If it is lost, delete signing/, and `fedtally upgrade` makes a new one."
    return SigningKey(read_private_key(coordinator / SIGNING_KEY, remedy))


def signers_of(coordinator: Path) -> Signers | None:
    """Return the keys of a bundle's runs, or None if it has never had a key to sign with."""
    if not Registry.read(coordinator).coordinator_keys:
        return None
    return Signers(
        read_signing_key(coordinator), lambda name: Registry.read(coordinator).members.get(name)
    )


def note_bundle(run: Path, coordinator: Path) -> None:
    """Note in a run's folder where its bundle is, so that `settle` can find the key."""
    on_the_host = os.environ.get(BUNDLE_VARIABLE) or coordinator.resolve()
    write_atomically(run / _BUNDLE_NOTE, os.fsencode(on_the_host))


def key_to_sign_again(run: Path, signer: PublicKey, coordinator: Path | None) -> SigningKey:
    """Return the key of the bundle that signed a run. Without `coordinator`, the run names it."""
    if coordinator is None:
        note = run / _BUNDLE_NOTE
        coordinator = Path(os.fsdecode(note.read_bytes())) if note.exists() else None
        if coordinator is None or not (coordinator / Registry.file).exists():
            raise InputError(
                f"{run}: this run is signed, so its settlement must be. Settle on the "
                "coordinator's server, and name the folder that `deploy` wrote with --deployment."
            )
    if signer not in Registry.read(coordinator).coordinator_keys:
        raise InputError(
            f"{run}: the deployment in {coordinator.parent} did not sign this run. Name the one "
            "that did with --deployment."
        )
    return read_signing_key(coordinator)
