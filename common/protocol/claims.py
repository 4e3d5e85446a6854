"""What a member's signature on an answer says. See docs/record.md, "Signatures"."""

import json

from pydantic import BaseModel, JsonValue

from fedtally.common.util.signing import Signature


class Claim(BaseModel, frozen=True):
    """That a member gave an answer to a request, on some terms and from some data.

    It names neither the member, who is whoever holds the key, nor a run, since a later run may
    reuse the answer.
    """

    study_hash: str
    changes: dict[str, JsonValue]
    """The rules that the coordinator said it was following in place of the study's."""
    message_type: str
    request: dict[str, JsonValue]
    """As a receipt has it."""
    request_sha256: str
    """Of the arrays that came with the request, such as the weights to start from."""
    fingerprint: str | None
    """Of the member's data."""
    body_sha256: str
    """Of the text that the answer holds besides arrays, such as a limit. Most have none."""
    answer_sha256: str
    """Of the answer's arrays."""

    def signed_bytes(self) -> bytes:
        """Return the claim in the one form that is signed, which must never change."""
        return json.dumps(self.model_dump(), sort_keys=True, separators=(",", ":")).encode()


class SignedClaim(BaseModel, frozen=True):
    """A claim with its member's signature."""

    claim: Claim
    signature: Signature

    @property
    def is_valid(self) -> bool:
        """Whether the signature's key signed the claim."""
        return self.signature.fits("answer", self.claim.signed_bytes())
