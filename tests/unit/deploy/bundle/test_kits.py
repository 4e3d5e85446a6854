"""What `fedtally deploy` writes, without starting any of it."""

import json
import re
import stat
import tomllib

import numpy as np
import pytest
import yaml
from cryptography import x509
from flwr.app import ConfigRecord, Context, Message, RecordDict

from fedtally.client.app import client_app
from fedtally.client.site import Site
from fedtally.common.errors import InputError
from fedtally.common.protocol.failures import Fault
from fedtally.common.protocol.messages import TERMS, arrays_of
from fedtally.common.protocol.versions import PROTOCOL_VERSION
from fedtally.common.study.study import Study
from fedtally.deploy.bundle.deployment import Deployment
from fedtally.deploy.bundle.keys import create_member_key
from fedtally.deploy.bundle.records import Kit
from fedtally.deploy.services.coordinator import run_deployed
from fedtally.deploy.simulation.inline import InlineGrid
from fedtally.server.run.setup import RunOptions
from tests.support.consortium import REPOSITORY, blobs, fedtally

NAMES = ["ash", "../ash", "St. Mary's, <Nord>", "${HOME}`x`", "Zürich"]
MEMBERS = 'ash, ../ash, "St. Mary\'s, <Nord>",${HOME}`x`,Zürich'


def deploy(consortium, *flags, members=MEMBERS, address="tally.example.org:443"):
    words = ["--members", members, "--address", address, "--out", consortium.root / "out"]
    return fedtally("deploy", consortium.study, *words, *flags)


@pytest.fixture
def deployment(consortium):
    assert deploy(consortium).exit_code == 0
    return Deployment(consortium.root / "out")


def kits_of(deployment):
    return {Kit.read(kit).name: kit for kit in (deployment.folder / "kits").iterdir()}


def files_of(folder):
    found = (path for path in folder.rglob("*") if path.is_file())
    return {
        name: path
        for path in found
        if not (name := str(path.relative_to(folder))).startswith("source/")
    }


def test_a_kit_holds_its_own_things_and_nothing_of_anyone_else(consortium, deployment):
    kits = kits_of(deployment)
    assert set(kits) == set(NAMES)
    kit = kits["Zürich"]
    assert set(files_of(kit)) == {
        "accept.sh",
        *("README.md", "start.sh", "docker-compose.yml", "docker-compose.gpu.yml", "kit.json"),
        *("ca.crt", "keys/member.key", "keys/member.key.pub", "study/study.toml", "study/task.py"),
    }
    text = "".join(path.read_text() for path in files_of(kit).values())
    assert not re.search(r"Mary|validation\.npz|test\.npz|" + re.escape(str(consortium.root)), text)
    digest, record = Study.load(consortium.study).digest, Kit.read(kit)
    assert (record.address, record.study_hash) == ("tally.example.org:443", digest)
    assert record.study(kit).digest == deployment.study().digest == digest
    assert len(deployment.study().validation_set()) == 90


def test_names_never_reach_a_compose_file_or_a_script(deployment):
    kits = kits_of(deployment)
    assert len({(kit / "docker-compose.yml").read_text() for kit in kits.values()}) == 1
    assert "HOME}" not in (kits["${HOME}`x`"] / "start.sh").read_text()


def test_only_the_proxy_is_published_and_no_container_sees_the_authoritys_key(deployment):
    coordinator = yaml.safe_load((deployment.coordinator / "docker-compose.yml").read_text())
    member = yaml.safe_load((kits_of(deployment)["ash"] / "docker-compose.yml").read_text())
    services = coordinator["services"] | member["services"]
    assert {name: s["ports"] for name, s in services.items() if "ports" in s} == {
        "proxy": ["${FEDTALLY_PUBLISH:-443}:8443"]
    }
    mounted = {
        v.split(":")[0]
        for s in coordinator["services"].values()
        for v in s["volumes"]
        if isinstance(v, str)
    }
    assert mounted == {
        "./public",
        "./tls",
        "./signing",
        "./proposal",
        "./study",
        "./activity",
        "state",
        "scratch",
    }
    assert (deployment.coordinator / "ca.key").exists()
    assert [
        v
        for v in member["services"]["member"]["volumes"]
        if not (v["read_only"] if isinstance(v, dict) else v.endswith(":ro"))
    ] == ["./records:/kit/records", "scratch:/state"]


def test_private_keys_are_distinct_and_for_their_owner_alone(deployment):
    keys = list(deployment.folder.rglob("*.key"))
    assert len({key.read_bytes() for key in keys}) == len(NAMES) + 3
    assert {stat.S_IMODE(key.stat().st_mode) for key in keys} == {0o600}


def test_with_own_keys_the_coordinator_never_holds_a_members_key(consortium):
    assert deploy(consortium, "--own-keys").exit_code == 0
    assert not list((consortium.root / "out/kits").rglob("*.key"))
    assert set(Deployment(consortium.root / "out").registry.members.values()) == {None}


def test_a_renewed_certificate_is_from_the_same_authority(deployment):
    def certificate(path):
        return x509.load_pem_x509_certificate(path.read_bytes())

    old = certificate(deployment.coordinator / "tls/server.crt")
    assert fedtally("renew", deployment.folder).exit_code == 0
    new = certificate(deployment.coordinator / "tls/server.crt")
    new.verify_directly_issued_by(certificate(kits_of(deployment)["ash"] / "ca.crt"))
    assert new.public_key() != old.public_key()
    names = new.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    assert "tally.example.org" in names.get_values_for_type(x509.DNSName)


def test_keys_are_replaced_and_revoked_for_good(deployment, tmp_path):
    def members(*words):
        return fedtally("members", words[0], deployment.folder, *words[1:])

    kits, own = kits_of(deployment), create_member_key(tmp_path / "own")
    (tmp_path / "own.pub").write_text(f"\ufeff{own} someone@laptop\r\n")
    assert members("key", "ash", tmp_path / "own.pub").exit_code == 0
    assert members("revoke", "Zürich").exit_code == 0
    assert deployment.registry.members["ash"] == own
    assert "Zürich" not in deployment.registry.members

    before = deployment.registry
    for words, message in [
        (("key", "../ash", tmp_path / "own.pub"), "another member's, or was revoked"),
        (("key", "ash", kits["ash"] / "keys/member.key.pub"), "was revoked"),
        (("key", "ash", kits["Zürich"] / "keys/member.key.pub"), "was revoked"),
        (("key", "ash", tmp_path / "own"), "not the public half"),
        (("revoke", "asch"), "Did you mean 'ash'"),
        (("add", "ASH"), "the same member"),
    ]:
        result = members(*words)
        assert (result.exit_code, message in result.output) == (2, True), result.output
    assert deployment.registry == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"members": "a,A"}, "the same member"),
        ({"members": "a,,b"}, "not a printable name"),
        ({"members": ""}, "not a printable name"),
        ({"address": "https://tally.example.org"}, "HOST or HOST:PORT"),
        ({"address": "host:99999"}, "HOST or HOST:PORT"),
        ({"address": "host\nports: x"}, "HOST or HOST:PORT"),
    ],
)
def test_a_refused_deploy_writes_nothing(consortium, options, message):
    before = set(consortium.root.iterdir())
    result = deploy(consortium, **options)
    assert (result.exit_code, message in result.output) == (2, True)
    assert set(consortium.root.iterdir()) == before


def test_a_deployment_is_never_overwritten_or_misread(consortium, deployment):
    assert "not an empty folder" in deploy(consortium).output
    assert "that `fedtally deploy` wrote" in fedtally("status", consortium.study).output
    (deployment.coordinator / "public/registry.json").write_text(json.dumps({"format": 2}))
    assert "a newer fedtally" in fedtally("renew", deployment.folder).output


@pytest.mark.parametrize(
    "overrides",
    [{"privacy.min-class-size": 1}, {"privacy.models-travel": True}, {"data.holdout": 0.2}],
)
def test_set_cannot_change_what_the_kits_fix(deployment, tmp_path, overrides):
    with pytest.raises(InputError, match="the kits fix this"):
        run_deployed(deployment.coordinator, RunOptions(tmp_path / "run", overrides))


def ask(site, message_type, study_hash):
    InlineGrid(app := client_app(lambda _: site), 1, {})
    terms = ConfigRecord(
        {"protocol": PROTOCOL_VERSION, "study": study_hash, "changes": "{}", "deadline": 60.0}
    )
    return app(
        Message(RecordDict({TERMS: terms}), 1, message_type), Context(1, 1, {}, RecordDict(), {})
    )


@pytest.mark.parametrize(
    "message_type", ["query.fedtally_hello", "train.fedtally", "evaluate.fedtally"]
)
def test_a_changed_task_in_the_kit_is_refused_before_it_runs(consortium, tmp_path, message_type):
    pinned_hash = Study.load(consortium.study).digest
    consortium.write_task(f"open({str(tmp_path / 'ran')!r}, 'w')")
    changed = Study.load(consortium.study)
    for asked_for in (pinned_hash, changed.digest):
        reply = ask(
            Site("ash", changed, pinned_hash, consortium.sites / "ash.npz"), message_type, asked_for
        )
        assert reply.error.code == Fault.OTHER_STUDY
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(("own_bar", "counts"), [(1, [9, 6, 0]), (7, [9, 0, 0])])
def test_a_member_can_raise_the_privacy_bar_and_not_lower_it(consortium, own_bar, counts):
    consortium.add("shy", features=blobs(18, 0)["features"], labels=np.repeat([0, 1, 2], [9, 6, 3]))
    study = Study.load(consortium.study)
    site = Site(
        "shy", study, study.digest, consortium.sites / "shy.npz", own_min_class_size=own_bar
    )
    assert (
        arrays_of(ask(site, "query.fedtally_hello", study.digest).content)["counts"].tolist()
        == counts
    )


def test_the_image_installs_every_dependency_at_the_tested_version():
    def pins(path):
        return {
            line.lower() for line in (REPOSITORY / path).read_text().splitlines() if "==" in line
        }

    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    wanted = {re.match(r"[\w-]+", requirement)[0] for requirement in project["dependencies"]}
    assert {pin.partition("==")[0] for pin in pins("deploy/requirements.txt")} == wanted
    assert pins("deploy/requirements.txt") <= pins("constraints.txt")
