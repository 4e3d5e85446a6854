"""Another study or release reaches real kits, and takes effect only where it is accepted."""

import os
import shutil

import pytest
from click.testing import CliRunner
from typer.main import get_command

from fedtally.cli.main import app
from fedtally.common.errors import InputError
from fedtally.common.study.study import Study
from fedtally.common.util.files import locked
from fedtally.common.util.signing import key_fingerprint
from fedtally.deploy.bundle.changing import replace_study, upgrade_bundle
from fedtally.deploy.bundle.proposal import KITS_PROPOSAL, ProposalFolder, SignedProposal
from fedtally.deploy.bundle.records import Kit
from fedtally.deploy.bundle.signing_key import read_signing_key
from fedtally.deploy.services import offering
from fedtally.deploy.services.offer_messages import FILES, OFFER
from tests.support.consortium import TASK, Consortium, fedtally
from tests.support.kits_inline import InlineKits
from tests.support.tampering import change, verify

pytestmark = pytest.mark.slow

WAITING = ("It has the proposal, and has not accepted it.",)


@pytest.fixture
def kits(tmp_path):
    return InlineKits.deploy(Consortium.create(tmp_path))


def propose(kits):
    """Replace the bundle's study with the consortium's, and return the proposal's ID."""
    return replace_study(kits.deployment, Study.load(kits.consortium.study)).proposal_id


def notes(kits, *intercept):
    return {name: row.notes for name, row in kits.status(*intercept).items()}


def accept(kit, *words, typed=""):
    return CliRunner().invoke(get_command(app), ["accept", str(kit), *words], typed)


def sign_a_proposal_again(kits, key):
    """Send ash a proposal, put this key's signature on its copy, and return the ID."""
    kits.consortium.write_task(TASK + "\n")
    proposal = propose(kits)
    kits.status()
    stored = ProposalFolder(kits.kit("ash") / KITS_PROPOSAL)
    stored.begin(SignedProposal.of(stored.read().proposal, key))
    return proposal


def contents(folder, *left_out):
    paths = (path for path in folder.rglob("*") if path.is_file())
    by_name = {path.relative_to(folder).as_posix(): path for path in paths}
    return {name: p.read_bytes() for name, p in by_name.items() if not name.startswith(left_out)}


def test_a_new_study_runs_only_where_it_is_accepted_and_old_runs_still_verify(kits, tmp_path):
    first = kits.run("first", report_only=True)
    assert set(notes(kits).values()) == {()}
    ash, beech, cherry = map(kits.kit, ("ash", "beech", "cherry"))
    (ash / ".env").write_text("FEDTALLY_MIN_CLASS_SIZE=9\n")
    change(ash / "docker-compose.yml", "# A member", "# Ours. A member")
    before = contents(ash, "records/")
    kits.consortium.write_task(TASK.replace("16", "12"))
    change(kits.consortium.study / "study.toml", "min-class-size = 5", "min-class-size = 3")
    proposal = propose(kits)

    assert set(notes(kits).values()) == {WAITING}
    declined = accept(ash, typed="n\n")
    assert declined.exit_code == 1
    assert "\n+    return nn.Sequential(nn.Linear(6, 12)" in declined.output
    assert "What leaves your site changes:\n  privacy.min-class-size: 5 -> 3" in declined.output
    assert accept(ash).exit_code == 1
    assert accept(ash, "--proposal", "0" * 32).exit_code == 2
    assert contents(ash, "records/") == before

    assert accept(ash, typed="y\n").exit_code == 0
    assert accept(beech, "--proposal", proposal).exit_code == 0
    assert "no proposal is waiting" in accept(beech).output
    after = contents(ash, "records/", "earlier/")
    changed = {name for name in before | after if before.get(name) != after.get(name)}
    assert changed == {"kit.json", "README.md", "study/study.toml", "study/task.py"}
    assert b"Member:      ash" in after["README.md"]
    assert (ash / "earlier/1/study/task.py").read_text() == TASK
    assert notes(kits) == {"ash": (), "beech": (), "cherry": WAITING}

    second = kits.run("second", report_only=True)
    assert second.report["study_hash"] == Study.load(kits.consortium.study).digest
    assert second.members["cherry"]["reason"] == "holds another version of the study"
    assert sum(second.shares[name] for name in ("ash", "beech")) == pytest.approx(1)
    assert (cherry / "study/task.py").read_text() == TASK
    verify(second.path, "--keys", ash)
    kept = kits.deployment.coordinator / "earlier/1/study"
    verify(first.path, "--keys", ash, "--receipt", ash / "records/receipt.json", "--study", kept)

    # A member that joins now has the new study, and one that comes back to the old has no change.
    assert (
        Kit.read(kits.deployment.add_member("dogwood", False)).study_hash
        == Kit.read(ash).study_hash
    )
    kits.deployment.revoke("dogwood")
    replace_study(kits.deployment, Study.load(kept))
    assert notes(kits) == {"ash": WAITING, "beech": WAITING, "cherry": ()}
    assert not (cherry / KITS_PROPOSAL).exists()


def test_only_missing_files_travel_and_a_transfer_that_is_cut_off_goes_on(kits, monkeypatch):
    study = kits.consortium.study
    for name in ("a.bin", "b.bin"):
        (study / name).write_bytes(os.urandom(50_000))
    change(study / "study.toml", r"\nfiles = \[\]", '\nfiles = ["a.bin", "b.bin"]')
    proposal = propose(kits)
    monkeypatch.setattr(offering, "_MESSAGE_BYTES", 60_000)
    sizes = []

    def spoil_the_second(name, message, answer):
        if name == "ash" and OFFER in message.content:
            size = len(message.content["arrays"][FILES].numpy())
            sizes.append(size)
            if len(sizes) == 3:
                message.content[OFFER]["json"] += " nonsense"
                reply = answer(message)
                message.content[OFFER]["json"] = message.content[OFFER]["json"][:-9]
                return reply
        return answer(message)

    assert notes(kits, spoil_the_second)["ash"] == (
        "It can't read the proposal. Its log says why.",
    )
    assert "Not all of the proposal" in accept(kits.kit("ash"), "--proposal", proposal).output
    assert notes(kits, spoil_the_second)["ash"] == WAITING
    assert sum(sizes) < 200_000  # fedtally's source, which the kit has, is many times that
    assert accept(kits.kit("ash"), "--proposal", proposal).exit_code == 0
    assert (kits.kit("ash") / "study/b.bin").read_bytes() == (study / "b.bin").read_bytes()


def test_a_kit_takes_a_new_key_of_the_coordinators_only_by_its_fingerprint(kits):
    run = kits.run(report_only=True)
    old_key = read_signing_key(kits.deployment.coordinator)
    shutil.rmtree(kits.deployment.coordinator / "signing")
    with pytest.raises(InputError, match="`fedtally upgrade` makes a new one"):
        kits.run("other")
    upgraded = upgrade_bundle(kits.deployment)
    assert notes(kits)["ash"] == WAITING
    words = (kits.kit("ash"), "--proposal", upgraded.proposal_id)
    assert "not signed by a key that this kit knows" in accept(*words).output
    new = key_fingerprint(upgraded.after.coordinator_keys[-1])
    assert f"new to you: {new}" in accept(*words, "--coordinator-key", new).output
    assert notes(kits)["ash"] == ()
    assert fedtally("settle", run.path, "--pool", "10").exit_code == 0
    assert new in verify(run.path, "--keys", kits.kit("ash"))

    proposal = sign_a_proposal_again(kits, old_key)
    assert "coordinator's present one" in accept(kits.kit("ash"), "--proposal", proposal).output


def test_a_kit_without_keys_takes_none_that_the_proposals_id_does_not_cover(kits):
    ash = kits.kit("ash")
    Kit.read(ash).model_copy(update={"coordinator_keys": ()}).write(ash)
    proposal = sign_a_proposal_again(kits, kits.key("beech"))
    assert "a key that it doesn't name" in accept(ash, "--proposal", proposal).output
    assert Kit.read(ash).coordinator_keys == ()
    kits.status()
    assert accept(ash, "--proposal", proposal).exit_code == 0
    assert Kit.read(ash).coordinator_keys == kits.deployment.registry.coordinator_keys


def test_nothing_is_replaced_during_a_run_or_by_a_study_that_is_refused(kits):
    root = kits.deployment.coordinator
    before = contents(root)
    kits.consortium.write_task("def net(:")
    assert fedtally("propose", kits.folder, kits.consortium.study).exit_code == 2
    kits.consortium.write_task(TASK + "\n")
    with locked(root / "study", ""), pytest.raises(InputError, match="running a study"):
        propose(kits)
    assert contents(root) == before

    change(root / "source/fedtally/cli/main.py", "The `fedtally`", "Another `fedtally`")
    with pytest.raises(InputError, match="Run `fedtally upgrade` first"):
        propose(kits)
    change(root / "source/pyproject.toml", r'version = "[^"]*"', 'version = "99.0.0"')
    assert "newer than this one" in fedtally("upgrade", kits.folder).output


def test_a_run_is_not_resumed_under_a_study_that_differs_only_in_its_plan(kits):
    kits.run(report_only=True)
    change(kits.consortium.study / "study.toml", r'\nweights = "size"', '\nweights = "static"')
    propose(kits)
    with pytest.raises(InputError, match="the deployment has another study than this run"):
        kits.run(resume=True)


def test_a_lost_salt_is_not_blamed_on_the_data(kits):
    kits.run(report_only=True)
    (kits.kit("beech") / "records/salt.secret").unlink()
    with pytest.raises(InputError, match=r"beech can't show .* records/salt\.secret"):
        kits.run(resume=True)
