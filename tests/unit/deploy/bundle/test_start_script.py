"""What a kit's start.sh makes of its member's log, against a stand-in for Docker."""

import os
import re
import shutil
import subprocess

import pytest
from cryptography import x509

from fedtally.common.study.study import Study
from fedtally.deploy.bundle.deployment import Deployment
from tests.support.company import CompanyCa
from tests.support.consortium import Consortium, fedtally

DOCKER = """\
#!/bin/sh
case "$*" in
    "compose up"*) printf '%s' "$FEDTALLY_PROXY_CA" >built-with.crt ;;
    inspect*) echo "$STATE" ;;
    logs*) echo "$LOG" ;;
esac
"""
PASSED = "The data passed its check: 60 examples.\nConnecting to host:443 as ash\n"
UNKNOWN_KEY = "Not connected. Key: The coordinator has not registered this key"


@pytest.fixture(scope="module")
def kit(tmp_path_factory):
    made = Consortium.create(tmp_path_factory.mktemp("start"))
    Deployment.create(made.root / "out", Study.load(made.study), ["ash"], "host:443", False)
    kit = made.root / "out/kits/ash"
    (kit / "bin").mkdir()
    for name, text in {"docker": DOCKER, "sleep": "#!/bin/sh\n"}.items():
        (kit / "bin" / name).write_text(text)
        (kit / "bin" / name).chmod(0o755)
    return kit


def start(kit, log, state="running 0"):
    variables = {"PATH": f"{kit / 'bin'}:{os.environ['PATH']}", "LOG": log, "STATE": state}
    done = subprocess.run(
        ["sh", kit / "start.sh", kit / "study"], env=variables, capture_output=True, text=True
    )
    return done.returncode, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("log", "state", "exit_code", "shown"),
    [
        (f"{PASSED}Not connected. Address: no\nSuperNode ID: 1", "running 0", 0, "60 examples"),
        ("The data failed its check.\nx.csv: denied\nSuperNode ID: 1", "running 0", 2, "x.csv"),
        ("Error: ca.crt: denied", "restarting 1", 2, "ca.crt: denied"),
        (f"{PASSED}Not connected. Clock: 6 seconds ahead", "running 0", 1, "6 seconds ahead"),
        (f"{PASSED}{UNKNOWN_KEY}", "running 0", 1, UNKNOWN_KEY),
    ],
)
def test_it_says_started_only_of_a_member_that_is_sound_and_connected(
    kit, log, state, exit_code, shown
):
    code, output = start(kit, log, state)
    assert (code, shown in output, "Started" in output) == (exit_code, True, exit_code == 0), output


def test_the_build_gets_each_root_in_trust_as_pem(kit, tmp_path):
    first, second = (CompanyCa(tmp_path / name, name) for name in ("One", "Two"))
    (kit / "trust/a root.cer").write_bytes(first.root_as_der)
    with_a_key = (kit / "keys/member.key").read_bytes() + second.root.read_bytes()
    (kit / "trust/b.pem").write_bytes(with_a_key.replace(b"\n", b"\r\n").strip())
    assert start(kit, f"{PASSED}SuperNode ID: 1")[0] == 0
    roots = x509.load_pem_x509_certificates((kit / "built-with.crt").read_bytes())
    assert [root.subject.rfc4514_string() for root in roots] == ["CN=One Root", "CN=Two Root"]
    assert "PRIVATE KEY" not in (kit / "built-with.crt").read_text()


@pytest.mark.parametrize(
    ("override", "own", "chosen"),
    [
        ("# devices: [{driver: nvidia}]", "", []),
        ("devices: [{driver: nvidia}]", "", ["gpu"]),
        ("devices: [{driver: nvidia}]", "FEDTALLY_BUILD_FOR=cpu\n", ["cpu"]),
    ],
)
def test_a_kit_that_is_given_a_gpu_builds_the_image_for_one(kit, tmp_path, override, own, chosen):
    kit = shutil.copytree(kit, tmp_path / "kit", symlinks=True, ignore=lambda *_: ["source"])
    (kit / "docker-compose.override.yml").write_text(override)
    (kit / ".env").write_text(own)
    for _ in range(2):
        assert start(kit, f"{PASSED}SuperNode ID: 1")[0] == 0
    assert re.findall("FEDTALLY_BUILD_FOR=(.*)", (kit / ".env").read_text()) == chosen


def test_an_upgraded_bundle_keeps_its_gpu(kit, tmp_path):
    bundle = shutil.copytree(kit.parents[1] / "coordinator", tmp_path / "coordinator")
    before = (bundle / ".env").read_text()
    shutil.copy(bundle / "docker-compose.gpu.yml", bundle / "docker-compose.override.yml")
    for _ in range(2):
        assert fedtally("upgrade", tmp_path).exit_code == 0
    assert (bundle / ".env").read_text() == f"{before}\nFEDTALLY_BUILD_FOR=gpu\n"
