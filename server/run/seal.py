"""signature.json: the coordinator's signature on one report, and on all that goes with it."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Final, Literal

from pydantic import BaseModel

from fedtally.common.util.files import hash_of_file
from fedtally.common.util.formats import Format
from fedtally.common.util.models import as_json
from fedtally.common.util.signing import PublicKey, Signature, SigningKey
from fedtally.server.evidence.remedy import RESTORE
from fedtally.server.evidence.schema import Evidence
from fedtally.server.evidence.store import EvidenceStore
from fedtally.server.evidence.used_answers import used_answers
from fedtally.server.federation.signature_store import SignatureStore
from fedtally.server.results.schema import Report
from fedtally.server.run.signed_pages import sign_page

SEAL_FILE: Final = "signature.json"


class MemberKeys(BaseModel, frozen=True):
    """What the coordinator says of one scored member's signatures."""

    keys: tuple[PublicKey, ...]
    """Those that signed its answers. There are several if its key was replaced during the run."""
    unsigned: tuple[str, ...]
    """The hash of each answer that came without a signature."""


class Sealed(BaseModel, frozen=True):
    """What the coordinator signs."""

    files: dict[str, str]
    """Each file's hash by its path. report.json in turn has the hashes of the evidence."""
    members: dict[str, MemberKeys]

    def signed_bytes(self) -> bytes:
        """Return this in the one form that is signed, which must never change."""
        return json.dumps(self.model_dump(), sort_keys=True, separators=(",", ":")).encode()


class Seal(BaseModel, frozen=True):
    """The content of signature.json."""

    format: Literal[1] = 1
    signed: Sealed
    signature: Signature


_FORMAT: Final = Format(Seal, RESTORE)


def read_seal(folder: Path) -> Seal | None:
    """Read the signature on the report in a folder, unchecked. None if there is none."""
    path = folder / SEAL_FILE
    return _FORMAT.read(path) if path.exists() else None


def signed_files(
    run: Path, report: Report, files: Mapping[str, bytes], key: SigningKey
) -> dict[str, bytes]:
    """Return a report's files with its pages signed, after a signature.json on them all."""
    signed = {
        name: sign_page(content, key) if name.endswith(".html") else content
        for name, content in files.items()
    }
    hashes = {
        name: hashlib.sha256(content).hexdigest()
        for name, content in signed.items()
        if name != "history.csv"  # which follows from report.json, and grows if training goes on
    }
    models = report.training.models.values() if report.training else ()
    earlier = (path.relative_to(run).as_posix() for path in run.glob(f"earlier/*/{SEAL_FILE}"))
    hashes |= {name: hash_of_file(run / name) for name in (*models, *sorted(earlier))}
    evidence = EvidenceStore(run).load()
    members = {name: _member_keys(run, evidence, name) for name in evidence.names}
    sealed = Sealed(files=hashes, members=members)
    seal = Seal(signed=sealed, signature=key.sign("report", sealed.signed_bytes()))
    return {SEAL_FILE: as_json(seal)} | signed


def _member_keys(run: Path, evidence: Evidence, name: str) -> MemberKeys:
    kept = SignatureStore(run).read(name)
    keys = set()
    unsigned = []
    for answer in used_answers(evidence, name):
        signers = [e.signature.key for e in kept if answer.is_claimed_by(e.claim, evidence)]
        keys.update(signers[-1:])
        if not signers:
            unsigned.append(answer.sha256)
    return MemberKeys(keys=tuple(sorted(keys)), unsigned=tuple(unsigned))
