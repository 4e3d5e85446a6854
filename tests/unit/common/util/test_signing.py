import base64
import random

import pytest
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from flwr.supercore.primitives.asymmetric import sign_message, verify_signature

from fedtally.common.protocol.claims import Claim
from fedtally.common.util.signing import CURVE, Signature, SigningKey

PRIVATE = ec.derive_private_key(2**300 + 7, CURVE)
KEY = SigningKey(PRIVATE)


def test_a_signature_is_plain_ecdsa_on_the_content_after_its_purpose():
    value = base64.b64decode(KEY.sign("report", b"content").value)
    PRIVATE.public_key().verify(value, b"fedtally report 1\ncontent", ec.ECDSA(hashes.SHA384()))
    with pytest.raises(InvalidSignature):
        PRIVATE.public_key().verify(value, b"content", ec.ECDSA(hashes.SHA384()))
    assert KEY.sign("report", b"content") == KEY.sign("report", b"content")


def test_a_signature_fits_only_its_own_content_purpose_and_key():
    rng = random.Random(0)
    other = SigningKey(ec.derive_private_key(11, CURVE)).public
    for _ in range(10):
        content = rng.randbytes(rng.randint(1, 200))
        signature = KEY.sign("answer", content)
        changed = bytearray(content)
        changed[rng.randrange(len(content))] ^= 1 << rng.randrange(8)
        assert signature.fits("answer", content)
        assert not signature.fits("answer", bytes(changed))
        assert not signature.fits("page", content)
        assert not Signature(key=other, value=signature.value).fits("answer", content)


@pytest.mark.parametrize("value", ["", "not base64!", "AAAA", "é"])
def test_nonsense_is_no_signature(value):
    assert not Signature(key=KEY.public, value=value).fits("answer", b"")


def test_flowers_signatures_and_ours_do_not_stand_in_for_each_other():
    timestamp = b"2026-01-01T00:00:00+00:00"
    ours = base64.b64decode(KEY.sign("answer", timestamp).value)
    assert not verify_signature(PRIVATE.public_key(), timestamp, ours)
    flowers = base64.b64encode(sign_message(PRIVATE, timestamp)).decode()
    assert not Signature(key=KEY.public, value=flowers).fits("answer", timestamp)


def test_the_form_in_which_a_claim_is_signed_never_changes():
    claim = Claim(
        study_hash="s",
        changes={"seed": 1},
        message_type="t",
        request={"rate": 0.1, "loss": "é"},
        request_sha256="r",
        fingerprint=None,
        body_sha256="b",
        answer_sha256="a",
    )
    assert claim.signed_bytes() == (
        b'{"answer_sha256":"a","body_sha256":"b","changes":{"seed":1},"fingerprint":null,'
        b'"message_type":"t","request":{"loss":"\\u00e9","rate":0.1},"request_sha256":"r",'
        b'"study_hash":"s"}'
    )
