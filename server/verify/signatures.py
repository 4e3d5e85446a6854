"""Checking the coordinator's and the members' signatures in a run, against the keys that it names.

Whether those keys are the right ones is for trust.py.
"""

from collections.abc import Iterator
from typing import Final

from fedtally.common.protocol.claims import Claim
from fedtally.common.protocol.versions import FIRST_PROTOCOL, protocol_for
from fedtally.common.util.files import hash_of_file
from fedtally.server.evidence.schema import Evidence
from fedtally.server.evidence.used_answers import UsedAnswer, used_answers
from fedtally.server.federation.signature_store import SIGNATURES_FOLDER, SignatureStore
from fedtally.server.run.folder import RunFolder
from fedtally.server.run.seal import SEAL_FILE, Seal, read_seal
from fedtally.server.run.signed_pages import without_signature

# An earlier report's signature names these by their paths in the run, where they have moved on.
_OF_THE_WHOLE_RUN: Final = ("models/", "earlier/")
_MADE_AGAIN: Final = ("report.html", "statements/", "settlement.", "contributions.csv")
# Every member is sent the same models to make these from.
_FROM_THE_SAME_MODELS: Final = ("teacher", "prototypes")


def check_signatures(folder: RunFolder, evidence: Evidence) -> Iterator[str]:
    """Describe each signature that is forged, swapped or missing. An unsigned run has none."""
    seal = read_seal(folder.path)
    if seal is None:
        yield from _check_is_unsigned(folder)
        return
    yield from _check_seal(folder, seal, skipped=())
    for earlier in folder.earlier():
        prefix = f"earlier/{earlier.path.name}/"
        if earlier_seal := read_seal(earlier.path):
            if prefix + SEAL_FILE not in seal.signed.files:
                yield f"{prefix}{SEAL_FILE}: the latest report's signature doesn't cover it."
            faults = _check_seal(earlier, earlier_seal, skipped=_OF_THE_WHOLE_RUN)
            yield from (prefix + fault for fault in faults)
        elif earlier.report().pages is not None:  # release 0.1.0 wrote no such key, and signed none
            yield f"{prefix}{SEAL_FILE}: it is missing."
    yield from _check_members(SignatureStore(folder.path), seal, evidence)


def check_before_signing(folder: RunFolder) -> Iterator[str]:
    """Describe each change that a new signature on the run would hide.

    The pages and the settlement are not among them, since they are made again.
    """
    seal = read_seal(folder.path)
    if seal is None:
        yield from _check_is_unsigned(folder)
        return
    yield from _check_seal(folder, seal, skipped=_MADE_AGAIN)
    evidence = folder.evidence
    if not folder.report().evidence.items() <= evidence.hashes().items():
        yield "evidence/: report.json was made from other evidence."
    else:
        yield from _check_members(SignatureStore(folder.path), seal, evidence.load())


def _check_is_unsigned(folder: RunFolder) -> Iterator[str]:
    pages = [name for name in folder.results() if name.endswith(".html")]
    contents = ((folder.path / name).read_bytes() for name in pages)
    is_a_page_signed = any(without_signature(page) != page for page in contents)
    if is_a_page_signed or any(folder.path.glob(f"{SIGNATURES_FOLDER}/*.json")):
        yield f"{SEAL_FILE}: it is missing, though the run was signed."


def _check_seal(folder: RunFolder, seal: Seal, skipped: tuple[str, ...]) -> Iterator[str]:
    if not seal.signature.fits("report", seal.signed.signed_bytes()):
        yield f"{SEAL_FILE}: it was changed after the coordinator signed it."
        return
    present = folder.results()
    files = seal.signed.files
    for name, sha256 in files.items():
        if name.startswith(skipped):
            continue
        if name not in present or hash_of_file(folder.path / name) != sha256:
            yield f"{name}: it is not the file that the coordinator signed."
    for name in sorted(present - files.keys()):
        if name.startswith(("report.json", *_MADE_AGAIN)) and not name.startswith(skipped):
            yield f"{name}: the coordinator's signature doesn't cover it."


def _check_members(store: SignatureStore, seal: Seal, evidence: Evidence) -> Iterator[str]:
    members = seal.signed.members
    if members.keys() != set(evidence.names):
        yield f"{SEAL_FILE}: its members are not the evidence's."
        return
    keys = [key for member in members.values() for key in member.keys]
    if len(keys) != len(set(keys)) or seal.signature.key in keys:
        yield f"{SEAL_FILE}: it gives one key to two parties."
    allows_unsigned = protocol_for(evidence.metadata.agreed) == FIRST_PROTOCOL
    models_sent: dict[str, list[set[str]]] = {kind: [] for kind in _FROM_THE_SAME_MODELS}
    for name, member in members.items():
        kept = store.read(name)
        if not all(each.is_valid for each in kept):
            yield f"{store.file_of(name)}: a signature of {name}'s is forged or damaged."
            continue
        claims = [each.claim for each in kept if each.signature.key in member.keys]
        for answer in used_answers(evidence, name):
            vouching = [claim for claim in claims if answer.is_claimed_by(claim, evidence)]
            if vouching and answer.kind in models_sent:
                models_sent[answer.kind].append({claim.request_sha256 for claim in vouching})
            if not vouching and not (allows_unsigned and answer.sha256 in member.unsigned):
                yield f"{store.file_of(name)}: {_why_unsigned(answer, claims)}."
                break
    for kind, by_member in models_sent.items():
        if by_member and not set.intersection(*by_member):
            yield f"{SIGNATURES_FOLDER}/: members were sent different models for their {kind}."


def _why_unsigned(answer: UsedAnswer, claims: list[Claim]) -> str:
    if any(claim.answer_sha256 == answer.sha256 for claim in claims):
        return (
            f"{answer.member} signed its {answer.kind} for another request, other rules or other "
            "data than the run states"
        )
    return f"{answer.member} did not sign the {answer.kind} that the run used"
