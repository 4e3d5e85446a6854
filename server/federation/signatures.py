"""Checking the signature on each answer as it arrives, and keeping those that evidence rests on."""

from pathlib import Path
from typing import Final

from flwr.app import Message

from fedtally.common.protocol.claims import SignedClaim
from fedtally.common.protocol.requests import (
    Embed,
    Evaluate,
    Personalise,
    ProfileQuery,
    Request,
    Train,
)
from fedtally.common.protocol.signed_messages import claim_about, signature_in
from fedtally.common.protocol.versions import FIRST_PROTOCOL, protocol_for
from fedtally.common.study.job import Job
from fedtally.common.util.arrays import Arrays
from fedtally.common.util.progress import log
from fedtally.common.util.signing import Signature
from fedtally.server.federation.signature_store import SignatureStore

_NOT_ITS_SIGNATURE: Final = "sent an answer that its registered key did not sign"


class SignatureChecker:
    """Holds members' answers to their registered keys. In a simulation it does nothing."""

    def __init__(self, job: Job) -> None:
        self._signers = job.signers
        self._store = SignatureStore(job.out)
        self._allows_unsigned = protocol_for(job.study.agreed) == FIRST_PROTOCOL
        self._unsigned: set[str] = set()

    def fault_in(
        self, name: str, request: Request, message: Message, reply: Message, answer: Arrays
    ) -> str | None:
        """Keep the signature on a member's answer to a message, or say what is wrong with it."""
        if self._signers is None:
            return None
        value = signature_in(reply.content)
        if value is None:
            if not self._allows_unsigned:
                return "sent an answer without a signature"
            self._note_unsigned(name)
            return None
        key = self._signers.key_of(name)
        if key is None:
            return _NOT_ITS_SIGNATURE
        claim = claim_about(message, reply.content, answer)
        signed = SignedClaim(claim=claim, signature=Signature(key=key, value=value))
        if not signed.is_valid:
            return _NOT_ITS_SIGNATURE
        if _may_be_evidence(request):
            self._store.add(name, [signed])
        return None

    def can_reuse(self, earlier_run: Path, name: str, sha256: str) -> bool:
        """Tell whether an answer from an earlier run is signed as well as a new one would be."""
        if self._signers is None or name in self._unsigned:
            return True
        return bool(self._signatures_on(earlier_run, name, sha256))

    def carry_over(self, earlier_run: Path, name: str, sha256: str) -> None:
        """Keep the signature on an answer that is reused from an earlier run."""
        self._store.add(name, self._signatures_on(earlier_run, name, sha256))

    def _signatures_on(self, run: Path, name: str, sha256: str) -> list[SignedClaim]:
        """Return a run's signatures on an answer, by the key that the member has now."""
        key = self._signers.key_of(name) if self._signers else None
        return [
            each
            for each in SignatureStore(run).read(name)
            if (each.claim.answer_sha256, each.signature.key) == (sha256, key) and each.is_valid
        ]

    def _note_unsigned(self, name: str) -> None:
        if name not in self._unsigned:
            log.warning(
                "%s doesn't sign its answers, so only its receipt can vouch for them. A kit from "
                "fedtally 0.1.0 signs once it is upgraded.",
                name,
            )
        self._unsigned.add(name)


def _may_be_evidence(request: Request) -> bool:
    """Tell whether the answer is of a kind that is kept. Later rounds' updates are not."""
    if isinstance(request, Train | Embed):
        return request.round == 0
    return isinstance(request, ProfileQuery | Evaluate | Personalise)
