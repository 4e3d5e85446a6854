"""A company's certificate for the coordinator, and further authorities in a kit."""

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat, pkcs7

from fedtally.common.errors import InputError
from fedtally.deploy.bundle.certificates import (
    CompanyCertificate,
    read_certificates,
    trusted_authorities,
)
from tests.support.company import CompanyCa
from tests.support.consortium import fedtally

HOST = "tally.example.org"


@pytest.fixture
def company(tmp_path):
    return CompanyCa(tmp_path / "company")


def test_a_certificate_is_read_however_it_was_exported(company, tmp_path):
    pem = company.root.read_bytes()
    root = x509.load_pem_x509_certificate(pem)
    for content in (
        b"\xef\xbb\xbf" + pem.replace(b"\n", b"\r\n"),
        b"Bag Attributes\nsubject=Company\n" + pem,
        company.root_as_der,
        pkcs7.serialize_certificates([root], Encoding.PEM),
        pkcs7.serialize_certificates([root], Encoding.DER),
    ):
        (tmp_path / "root").write_bytes(content)
        assert read_certificates(tmp_path / "root") == [root]


def test_a_file_in_trust_that_is_no_certificate_is_named(company, tmp_path):
    (tmp_path / "ca.crt").write_bytes(company.root.read_bytes())
    (tmp_path / "trust").mkdir()
    (tmp_path / "trust/.DS_Store").touch()
    assert trusted_authorities(tmp_path) == company.root.read_bytes()
    (tmp_path / "trust/proxy.pfx").write_text("something else")
    with pytest.raises(InputError, match=r"proxy\.pfx: this holds no certificate"):
        trusted_authorities(tmp_path)


def test_a_chain_in_any_order_is_served_with_the_servers_own_first(company):
    certificate, key = company.issue(HOST)
    chain = certificate.read_bytes()
    backwards = reversed(read_certificates(certificate))
    certificate.write_bytes(b"".join(each.public_bytes(Encoding.PEM) for each in backwards))
    assert CompanyCertificate.read(certificate, key, company.root, HOST).chain == chain


def test_a_certificate_that_members_would_refuse_is_refused(company, tmp_path):
    certificate, key = company.issue(HOST)
    locked = tmp_path / "locked.key"
    locked.write_bytes(
        serialization.load_pem_private_key(key.read_bytes(), None).private_bytes(
            Encoding.PEM, PrivateFormat.PKCS8, serialization.BestAvailableEncryption(b"word")
        )
    )
    for files, message in [
        ((*company.issue("other.example.org"), company.root), "Hostname mismatch"),
        ((*company.issue(HOST, days=-1), company.root), "has expired"),
        ((*company.issue(HOST, with_chain=False), company.root), "unable to get local issuer"),
        ((certificate, key, CompanyCa(tmp_path / "rival", "Rival").root), "local issuer"),
        ((certificate, company.issue(HOST)[1], company.root), "not issued for the key"),
        ((certificate, locked, company.root), "without a passphrase"),
        ((certificate, key, tmp_path / "absent"), "No such file"),
    ]:
        with pytest.raises(InputError, match=message):
            CompanyCertificate.read(*files, HOST)


def test_a_deployment_moves_to_a_companys_certificate_and_renews_it(consortium, company):
    out = consortium.root / "out"
    served, internal = (out / "coordinator/tls" / name for name in ("server.crt", "internal"))
    words = ["--members", "ash", "--address", f"{HOST}:443", "--out", out]
    assert fedtally("deploy", consortium.study, *words).exit_code == 0

    def renew(*flags):
        certificate, key = company.issue(HOST)
        result = fedtally("renew", out, "--certificate", certificate, "--key", key, *flags)
        assert (served.read_bytes() == certificate.read_bytes()) == (result.exit_code == 0)
        return result.output

    assert "with --ca" in renew()
    assert "new to the members" in renew("--ca", company.root)
    assert "new to the members" not in renew()
    assert "Get a new one there" in fedtally("renew", out).output
    assert "both --certificate and --key" in fedtally("renew", out, "--ca", company.root).output

    [own_ca] = read_certificates(out / "coordinator/public/ca.crt")
    read_certificates(internal / "server.crt")[0].verify_directly_issued_by(own_ca)
    assert fedtally("members", "add", out, "beech").exit_code == 0
    for kit in ("ash", "beech"):
        trusted = read_certificates(out / "kits" / kit / "ca.crt")
        assert trusted == [own_ca, *read_certificates(company.root)]
