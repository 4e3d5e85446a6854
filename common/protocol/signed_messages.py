"""The signature in a member's reply, and the claim that both sides work out from the messages."""

import hashlib
import json
from typing import Final

from flwr.app import ConfigRecord, Message, RecordDict

from fedtally.common.protocol.claims import Claim
from fedtally.common.protocol.evaluations import recorded_request
from fedtally.common.protocol.messages import TERMS, arrays_of, body_of, fingerprint_in
from fedtally.common.protocol.receipts import hash_of_arrays
from fedtally.common.protocol.requests import Evaluate
from fedtally.common.util.arrays import Arrays

_SIGNATURE: Final = "signature"


def claim_about(request: Message, reply: RecordDict, answer: Arrays) -> Claim:
    """Return what a member signs in giving this reply, whose arrays are `answer`."""
    terms = request.content.config_records[TERMS]
    message_type = request.metadata.message_type
    given = arrays_of(request.content) if "arrays" in request.content else {}
    asked = json.loads(_body_in(request.content) or "{}")
    if message_type == Evaluate.message_type:
        asked = recorded_request(body_of(request.content, Evaluate), given)
    return Claim(
        study_hash=str(terms["study"]),
        changes=json.loads(str(terms["changes"])),
        message_type=message_type,
        request=asked,
        request_sha256=hash_of_arrays(given),
        fingerprint=fingerprint_in(reply),
        body_sha256=hashlib.sha256(_body_in(reply).encode()).hexdigest(),
        answer_sha256=hash_of_arrays(answer),
    )


def add_signature(reply: RecordDict, value: str) -> None:
    """Add a member's signature to its reply. A coordinator from before signatures ignores it."""
    reply[_SIGNATURE] = ConfigRecord({"value": value})


def signature_in(reply: RecordDict) -> str | None:
    """Return the signature in a reply, unchecked, or None if it has none."""
    record = reply.config_records.get(_SIGNATURE)
    return None if record is None else str(record.get("value"))


def _body_in(content: RecordDict) -> str:
    record = content.config_records.get("body")
    return "" if record is None else str(record.get("json"))
