"""A deployment that release 0.1.0 wrote is upgraded and changed, on real processes."""

import re
import shutil

import pytest

from tests.compat.frozen import RELEASE, python_with
from tests.support.consortium import SCRIPTS, Consortium, Run, fedtally
from tests.support.loopback import CONNECTED, LoopbackDeployment
from tests.support.machine import wait_for
from tests.support.tampering import change, verify

pytestmark = [pytest.mark.slow, pytest.mark.alone]


@pytest.fixture
def deployed(tmp_path):
    """A bundle and two kits, as release 0.1.0's own code writes them. Nothing is started."""
    shutil.unpack_archive(RELEASE / "source.tar.xz", tmp_path)
    consortium = Consortium(shutil.copytree(RELEASE / "inputs/features", tmp_path / "inputs"))
    made = LoopbackDeployment(consortium, ["ash", "beech"])
    shutil.rmtree(made.folder)
    words = ["--members=ash,beech", f"--address=localhost:{made.port}", f"--out={made.folder}"]
    script = "from fedtally.cli.main import app; app()"
    python_with(tmp_path / "source", script, "deploy", consortium.study, *words)
    yield made
    made.close()


def row_of(name, status):
    return next(line for line in status.splitlines() if line.split()[:1] == [name])


def test_an_old_kit_takes_part_under_an_upgraded_coordinator_and_a_new_one_accepts(
    deployed, tmp_path
):
    ash, beech = deployed.kit("ash"), deployed.kit("beech")
    own = [
        *(deployed.folder / "coordinator" / name for name in (".env", "ca.key", "tls/server.key")),
        *(beech / name for name in ("keys/member.key", "ca.crt", "study/study.toml")),
    ]
    before = [path.read_bytes() for path in own]
    project = next(
        line for line in (beech / "start.sh").read_text().split('"') if "fedtally-" in line
    )
    for folder in (deployed.folder, beech):
        assert fedtally("upgrade", folder).exit_code == 0
    assert [path.read_bytes() for path in own] == before
    assert project in (beech / "start.sh").read_text()

    deployed.environment["COLUMNS"] = "400"
    deployed.environment["PATH"] += f":{SCRIPTS}"
    deployed.start_superlink()
    wait_for(lambda: deployed.superlink.output.count("Registered ") == 2)
    deployed.start_member("ash", variables={"PYTHONPATH": str(tmp_path / "source")})
    deployed.start_member("beech")
    deployed.wait_until_connected("ash", "beech")
    status = deployed.status()
    assert "Behind: it runs fedtally 0.1.0, with protocol 1." in row_of("ash", status)
    assert "has not accepted" in row_of("beech", status)
    assert "Traceback" not in deployed.members["ash"].output

    run = deployed.run(tmp_path / "run", "--report-only")
    assert run.wait() == 0, run.output
    assert {m["status"] for m in Run(tmp_path / "run").members.values()} == {"scored"}
    assert fedtally("settle", tmp_path / "run", "--pool", "100").exit_code == 0
    pinned = (tmp_path / "run", "--keys", deployed.folder)
    assert "Not all of ash's answers are signed" in verify(*pinned, code=1)
    said = verify(*pinned, "--receipt", ash / "records/receipt.json")
    assert "beech (pinned by" in said
    assert "ash did not sign its answers" in said

    study = deployed.consortium.study
    change(study / "study.toml", r"\Z", "\n[versions]\nfindings = 2\n")
    proposed = deployed.command("propose", deployed.folder, study)
    assert proposed.wait() == 0, proposed.output
    assert "since this study needs protocol 2" in row_of("ash", proposed.output)
    proposal = proposed.output.split("accept the proposal ")[1].split()[0]
    accepted = deployed.start("accept", "sh", beech / "accept.sh", "--proposal", proposal)
    assert accepted.wait() == 0, accepted.output
    assert "versions.findings: unset -> 2" in accepted.output
    wait_for(lambda: deployed.members["beech"].output.count(CONNECTED) == 2)
    assert re.fullmatch(r" *beech +yes +passed: \d+ examples *", row_of("beech", deployed.status()))
    verify(tmp_path / "run/statements/beech.html", "--keys", beech)
