"""Running a deployment from day to day, on real processes: diagnosing, stopping and following."""

import json
import re
import shutil
import socket
import time
from datetime import timedelta
from types import SimpleNamespace as Stub

import pytest
from flwr.supernode import node_auth_http_interceptor

from fedtally.common.util.signing import key_fingerprint
from fedtally.deploy.bundle import keys
from fedtally.deploy.processes import free_port
from fedtally.deploy.services import connection_checks
from tests.support.company import CompanyCa, WebProxy
from tests.support.consortium import SCRIPTS, Consortium, Run, assert_same_weights, fedtally
from tests.support.loopback import CONNECTED, deployed_on_loopback
from tests.support.machine import wait_for

pytestmark = [pytest.mark.slow, pytest.mark.alone]

# A member trains only while no file is at the path in its HOLD variable.
TASK = """\
import os, time
from torch import nn

class Net(nn.Sequential):
    def forward(self, x):
        while self.training and os.path.exists(os.environ.get("HOLD", "")):
            time.sleep(0.1)
        return super().forward(x)

def net():
    return Net(nn.Linear(6, 16), nn.ReLU(), nn.Linear(16, 3))
"""
SETTINGS = {"training.rounds": 1, "federation.quorum": 2, "federation.grace": 240}


@pytest.fixture(scope="module")
def deployed(tmp_path_factory):
    """ash is connected. The SuperLink also has the key of `spare`, which nothing uses."""
    consortium = Consortium.create(tmp_path_factory.mktemp("operating"), TASK)
    with deployed_on_loopback(consortium, ["ash"]) as deployment:
        assert fedtally("members", "add", deployment.folder, "spare").exit_code == 0
        wait_for(lambda: "Registered spare" in deployment.superlink.output)
        yield deployment


@pytest.fixture
def kit(deployed, tmp_path):
    """A copy of the spare kit."""
    return copy_kit(deployed.kit("spare"), tmp_path)


@pytest.fixture
def proxy(deployed, monkeypatch):
    with WebProxy(deployed.port) as started:
        monkeypatch.setenv("https_proxy", f"http://user:secret@{started.address}")
        monkeypatch.setenv("no_proxy", "")
        yield started


def copy_kit(kit, folder):
    return shutil.copytree(kit, folder / "kit", ignore=shutil.ignore_patterns("source", "records"))


def set_address(kit, address):
    record = json.loads((kit / "kit.json").read_text())
    (kit / "kit.json").write_text(json.dumps(record | {"address": address}))


def cause(kit):
    """Return the subject and text of the one test that fails, which must be the last."""
    result = fedtally("diagnose", kit)
    *passed, failed = (line.split(maxsplit=2) for line in result.output.splitlines())
    assert (result.exit_code, failed[1]) == (1, "FAILED"), result.output
    assert {line[1] for line in passed} <= {"ok"}
    assert "secret" not in result.output
    return f"{failed[0]}: {failed[2]}"


def move_clock(monkeypatch, seconds):
    now = node_auth_http_interceptor.now
    monkeypatch.setattr(node_auth_http_interceptor, "now", lambda: now() + timedelta(0, seconds))
    monkeypatch.setattr(connection_checks, "time", Stub(time=lambda: time.time() + seconds))


def test_a_sound_kit_passes_every_test_and_leaves_its_key_free(deployed, kit):
    for _ in range(2):
        result = fedtally("diagnose", kit, "--data", deployed.consortium.sites / "beech.npz")
        assert result.exit_code == 0, result.output
    subjects = re.findall(r"(?m)^(\w+) +ok ", result.output)
    assert subjects == ["Address", "Proxy", "Clock", "Certificate", "Key", "Data"]
    assert "90 examples" in result.output


def test_bad_data_is_named_with_or_without_a_connection(kit, tmp_path):
    for exit_code in (2, 1):
        result = fedtally("diagnose", kit, "--data", tmp_path / "absent.npz")
        assert result.exit_code == exit_code
        assert re.search(r"Data +FAILED .*absent.npz", result.output)
        set_address(kit, f"localhost:{free_port()}")


def test_a_closed_port_and_an_unknown_name_are_the_address(kit, monkeypatch):
    set_address(kit, f"localhost:{free_port()}")
    assert re.match("Address: .* refuses connections", cause(kit))

    def unknown(*_):
        raise socket.gaierror

    monkeypatch.setattr(socket, "getaddrinfo", unknown)
    assert cause(kit).startswith("Address: The name localhost is not known")


@pytest.mark.parametrize(("seconds", "words"), [(8, "ahead of"), (-400, "behind")])
def test_a_wrong_clock_is_named(kit, monkeypatch, seconds, words):
    move_clock(monkeypatch, seconds)
    found = re.match(rf"Clock: .* about (\d+) seconds {words}", cause(kit))
    assert int(found[1]) == pytest.approx(abs(seconds), abs=4)


def test_a_clock_within_what_flower_allows_passes(kit, monkeypatch):
    move_clock(monkeypatch, -100)
    assert fedtally("diagnose", kit).exit_code == 0


def test_another_deployments_ca_is_the_certificate(kit):
    keys.create_authority(kit / "other.key", kit / "ca.crt")
    assert cause(kit).startswith("Certificate: The certificate is from another fedtally deployment")


@pytest.mark.parametrize(
    ("answer", "fix"),
    [
        ("403 Forbidden", "allow only port 443"),
        ("407 Proxy Authentication Required", "user and password"),
        ("503 Service Unavailable", "could not get there"),
    ],
)
def test_a_proxys_refusal_is_the_proxy(kit, proxy, answer, fix):
    assert fedtally("diagnose", kit).exit_code == 0
    proxy.answer = answer
    assert re.match(f"Proxy: {proxy.address} refused .*{answer}.*{fix}", cause(kit))


def test_a_proxy_that_is_absent_or_misspelt_is_named(kit, proxy, monkeypatch):
    monkeypatch.setenv("https_proxy", f"localhost:{free_port()}")
    assert re.match("Proxy: .* refuses connections", cause(kit))
    monkeypatch.setenv("https_proxy", "http://localhost:port")
    assert "https_proxy must be of the form" in fedtally("diagnose", kit).output


def test_a_proxy_that_inspects_tls_is_named_until_its_ca_is_trusted(kit, proxy, tmp_path):
    company = CompanyCa(tmp_path / "ca")
    proxy.inspects_with = company.issue("localhost")
    assert re.match("Certificate: .*Company Issuing CA.* in trust/", cause(kit))
    (kit / "trust/root.cer").write_bytes(company.root_as_der)
    assert fedtally("diagnose", kit).exit_code == 0

    proxy.page = "403 Forbidden"
    assert re.match("Proxy: .*HTTP 403", cause(kit))
    proxy.page = "502 Bad Gateway"
    assert re.match("Proxy: .*SuperLink is down", cause(kit))
    proxy.inspects_with = company.issue("localhost", days=-1)
    assert re.match("Certificate: .* out of date", cause(kit))
    proxy.inspects_with = company.issue("elsewhere.test")
    assert re.match("Certificate: .* for another host", cause(kit))


def test_a_key_that_is_unknown_damaged_or_missing_is_the_key(kit):
    public = keys.create_member_key(kit / "keys/member.key")
    assert cause(kit).startswith("Key: The coordinator has not registered this key")
    assert key_fingerprint(public) in cause(kit)
    (kit / "keys/member.key").write_text("text")
    assert re.match("Key: .* damaged", cause(kit))
    shutil.rmtree(kit / "keys")
    assert re.match("Key: .* no key yet", cause(kit))


def test_a_kit_started_twice_is_told_so_and_the_first_goes_on(deployed, tmp_path):
    assert fedtally("diagnose", deployed.kit("ash")).exit_code == 0
    copy = copy_kit(deployed.kit("ash"), tmp_path)
    assert cause(copy).startswith("Key: A member is already connected with this key")

    data = ("--data", deployed.consortium.sites / "ash.npz")
    here, elsewhere = (
        deployed.start("twin", SCRIPTS / "fedtally", "member", folder, *data)
        for folder in (deployed.kit("ash"), copy)
    )
    assert (here.wait(), "already running on this machine" in here.output) == (2, True)
    wait_for(lambda: "Not connected. Key: A member is already connected" in elsewhere.output)
    elsewhere.kill()
    assert deployed.members["ash"].output.count(CONNECTED) == 1


def test_a_run_is_watched_stopped_killed_and_resumed_with_a_member_behind_a_proxy(
    deployed, proxy, tmp_path
):
    """`spare` joins from behind a proxy that inspects TLS, as the second member of a run."""
    company, kit, hold = CompanyCa(tmp_path / "ca"), deployed.kit("spare"), tmp_path / "hold"
    proxy.answer, proxy.inspects_with = "403 Forbidden", company.issue("coordinator.test")
    set_address(kit, "coordinator.test:443")
    words = ["member", kit, "--data", deployed.consortium.sites / "beech.npz"]
    variables = {"https_proxy": proxy.address, "HOLD": str(hold)}
    spare = deployed.start("spare", SCRIPTS / "fedtally", *words, variables=variables)
    wait_for(lambda: "Not connected. Proxy:" in spare.output)
    proxy.answer = "200 OK"
    wait_for(lambda: "Not connected. Certificate:" in spare.output)
    shutil.copy(company.root, kit / "trust")
    wait_for(lambda: CONNECTED in spare.output)

    def logged():
        path = kit / "records/requests.jsonl"
        lines = path.read_text().splitlines() if path.exists() else []
        return [json.loads(line) for line in lines]

    def teachers_asked_for():
        return sum("train its own model" in entry["text"] for entry in logged())

    run = Run(tmp_path / "run")
    hold.touch()
    try:
        detached = deployed.run(run.path, "--detach", settings=SETTINGS)
        assert (detached.wait(), "has started" in detached.output) == (0, True), detached.output
        follower = deployed.command("follow", deployed.folder)
        wait_for(lambda: teachers_asked_for() == 1)
        before = logged()
        status = deployed.status()
        assert re.search(r"spare +yes +passed: 90 examples +asked \S+ ago to train its own", status)
        assert f"{run.path} has been going since" in status
        assert logged() == before
        second = deployed.run(run.path, "--detach", "--resume", settings=SETTINGS)
        assert (second.wait(), "already running" in second.output) == (2, True), second.output
    finally:
        stop = deployed.command("stop", deployed.folder)
        assert (stop.wait(), "Stopped" in stop.output) == (0, True), stop.output
    assert (follower.wait(), "The run was stopped" in follower.output) == (1, True)
    assert "Members connect" in follower.output

    killed = deployed.run(run.path, "--resume", settings=SETTINGS)
    wait_for(lambda: teachers_asked_for() > 1)
    killed.kill()
    status = deployed.status()
    assert f"{run.path} was killed" in status
    assert "not passed" not in status
    assert re.search("ash +yes +passed: 60 examples", status)

    hold.unlink()
    resumed = deployed.run(run.path, "--resume", settings=SETTINGS)
    assert resumed.wait() == 0, resumed.output
    follower = deployed.command("follow", deployed.folder)
    assert (follower.wait(), str(run.path / "report.html") in follower.output) == (0, True)
    stop = deployed.command("stop", deployed.folder)
    assert (stop.wait(), stop.output) == (0, "No study is running.\n")

    sites = deployed.consortium.sites
    (sites / "beech.npz").rename(sites / "spare.npz")
    (sites / "cherry.npz").unlink()
    undisturbed = deployed.consortium.run(out="inline", settings=SETTINGS)
    assert_same_weights(run.model(), undisturbed.model())

    receipt = json.loads((kit / "records/receipt.json").read_text())
    hashes = {note["sha256"] for entry in logged() for note in entry["arrays"].values()}
    assert {entry["sent"]["sha256"] for entry in receipt["entries"]} <= hashes
    shown = fedtally("log", kit).output
    assert "Sent a model that was trained on its data alone. (163 numbers" in shown
