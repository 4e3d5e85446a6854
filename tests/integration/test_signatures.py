"""Signed runs, from real kits and keys: what verifies, and what a forger can't get past."""

import json
import shutil
from contextlib import suppress
from unittest.mock import patch

import numpy as np
import pytest
from flwr.app import ConfigRecord

from fedtally.common.protocol.claims import SignedClaim
from fedtally.common.protocol.messages import TERMS, arrays_of
from fedtally.common.protocol.requests import Train
from fedtally.common.protocol.signed_messages import add_signature, claim_about
from fedtally.common.util.signing import SigningKey, key_fingerprint
from fedtally.deploy.bundle import keys
from fedtally.deploy.bundle.signing_key import read_signing_key
from fedtally.server.evidence.store import EvidenceStore
from fedtally.server.federation.signature_store import SignatureStore
from fedtally.server.results.settlement import settle
from fedtally.server.run.folder import RunFolder
from fedtally.server.run.signed_pages import without_signature
from tests.support.consortium import Consortium, Run, assert_same_weights, fedtally
from tests.support.interception import edit
from tests.support.kits_inline import InlineKits
from tests.support.tampering import change, change_json, remake_checksums, verify

pytestmark = pytest.mark.slow

NAMES = ("ash", "beech", "cherry")
MEASURED = {"valuation.retrain": 3, "training.rounds": 2}


def with_holdouts(root):
    consortium = Consortium.create(root)
    change(consortium.study / "study.toml", "# holdout =", "holdout = 0.3")
    return consortium


@pytest.fixture(scope="module")
def signed(tmp_path_factory):
    """Kits whose folder `run` has holdouts, a later part, an earlier report and a settlement."""
    kits = InlineKits.deploy(with_holdouts(tmp_path_factory.mktemp("signed")))
    run = kits.run(settings=MEASURED | {"training.personal-epochs": 1}).path
    assert fedtally("settle", run, "--pool", "1000").exit_code == 0
    return kits


@pytest.fixture
def run(signed, tmp_path):
    return shutil.copytree(signed.consortium.root / "run", tmp_path / "run")


def file_of(run, name):
    return run / SignatureStore(run).file_of(name)


def new_key(path):
    keys.create_member_key(path)
    return SigningKey(keys.read_member_key(path))


def sign_again(run, key):
    """Do what whoever holds `key` can: sign the folder's latest report as it now is."""
    folder = RunFolder(run)
    folder.publish(folder.report(), folder.settlement(), key)


def coordinators_key(kits):
    return read_signing_key(kits.deployment.coordinator)


def test_verify_names_each_key_and_whose_word_it_took(signed, run):
    lines = verify(run).splitlines()
    for name in NAMES:
        assert f"  {key_fingerprint(signed.key(name).public)}  {name} (not pinned)" in lines
    assert "not pinned" not in verify(run, "--keys", signed.folder)
    assert "not pinned" not in verify(
        run, "--keys", signed.folder / "coordinator/public/registry.json"
    )
    public = signed.kit("beech") / "keys/member.key.pub"
    said = verify(run / "earlier/1", "--keys", signed.kit("ash"), "--key", f"beech={public}")
    assert f"The coordinator (pinned by {signed.kit('ash')})" in said
    assert f"beech (pinned by {public})" in said
    assert "ash (not pinned)" in said
    assert "ash is said to have the key" in verify(run, "--key", f"ash={public}", code=1)
    assert "no member 'ahs'" in verify(run, "--key", f"ahs={public}", code=2)
    assert "NAME=FILE" in verify(run, "--key", public, code=2)


def test_signing_changes_no_result_and_a_resumed_run_signs_the_same(signed):
    settings = MEASURED | {"training.personal-epochs": 1}
    simulated = signed.consortium.run(out="simulated", settings=settings)
    assert "Nothing is signed" in verify(simulated.path)
    assert "nothing here is signed" in verify(simulated.path, "--keys", signed.folder, code=1)

    def interrupt(name, message, answer):
        if name == "cherry" and message.metadata.message_type == Train.message_type:
            raise KeyboardInterrupt
        return answer(message)

    with pytest.raises(KeyboardInterrupt):
        signed.run("resumed", settings, interrupt)
    resumed = signed.run("resumed", settings, resume=True)
    assert resumed.shares == simulated.shares
    assert_same_weights(resumed.model(), simulated.model())
    assert fedtally("settle", resumed.path, "--pool", "1000").exit_code == 0
    undisturbed = signed.consortium.root / "run"
    assert resumed.report["evidence"] == Run(undisturbed).report["evidence"]
    for name in NAMES:
        assert file_of(resumed.path, name).read_bytes() == file_of(undisturbed, name).read_bytes()
    verify(resumed.path, "--keys", signed.folder)


def test_a_member_proves_what_it_was_told_from_its_statement_and_its_kit(signed, run, tmp_path):
    kit = shutil.copyfile(signed.kit("ash") / "kit.json", tmp_path / "kit.json")
    statement = shutil.copyfile(run / "statements/ash.html", tmp_path / "mine.html")
    shutil.rmtree(run)
    assert f"The coordinator (pinned by {kit})" in verify(statement, "--keys", kit)
    receipt = signed.kit("ash") / "records/receipt.json"
    assert "exactly what ash sent" in verify(statement, "--keys", kit, "--receipt", receipt)
    page = statement.read_bytes()

    statement.write_bytes(page.replace(b"\n", b"\r\n"))
    verify(statement, "--keys", kit)
    statement.write_bytes(page.replace(b"<h1>", b"<h1>9"))
    assert "changed after it was signed" in verify(statement, "--keys", kit, code=1)
    for stripped in (without_signature(page), page + b"<p>You are owed more.</p>"):
        statement.write_bytes(stripped)
        assert "nothing here is signed" in verify(statement, "--keys", kit, code=1)


def forge_a_value(run):
    def flip(content):
        signature = content["answers"][1]["signature"]
        signature["value"] = content["answers"][0]["signature"]["value"]

    change_json(file_of(run, "ash"), flip)


def swap_members(run):
    ash, beech = file_of(run, "ash"), file_of(run, "beech")
    contents = ash.read_bytes(), beech.read_bytes()
    beech.write_bytes(contents[0])
    ash.write_bytes(contents[1])


def strip_the_last(run):
    change_json(file_of(run, "ash"), lambda content: content["answers"].pop())


def strip_a_statement(run):
    path = run / "statements/ash.html"
    path.write_bytes(without_signature(path.read_bytes()))


def change_the_model(run):
    shutil.copyfile(run / "evidence/student.safetensors", run / "models/all.safetensors")


def settle_without_the_key(run):
    folder = RunFolder(run)
    report, old = folder.report(), folder.settlement()
    folder.publish(report, settle(report, 2 * old.pool, old.cost, old.plan))


@pytest.mark.parametrize(
    ("forgery", "fault"),
    [
        (forge_a_value, "a signature of ash's is forged"),
        (swap_members, "ash did not sign the counts"),
        (strip_the_last, "ash did not sign the evaluation"),
        (lambda run: shutil.rmtree(run / "signatures"), "beech did not sign"),
        (lambda run: (run / "signature.json").unlink(), "missing, though the run was signed"),
        (lambda run: (run / "earlier/1/signature.json").unlink(), "earlier/1/signature.json"),
        (lambda run: change(run / "signature.json", "ash.html", "asp.html"), "it was changed"),
        (strip_a_statement, "statements/ash.html: it is not the file that the coordinator signed"),
        (change_the_model, "models/all.safetensors: it is not the file"),
        (settle_without_the_key, "settlement.json: it is not the file"),
    ],
)
def test_a_forged_swapped_or_stripped_signature_fails(run, forgery, fault):
    forgery(run)
    remake_checksums(run)
    assert fault in verify(run, code=1)


def test_not_even_the_coordinator_can_drop_or_swap_a_members_signatures(signed, run):
    swap_members(run)
    sign_again(run, coordinators_key(signed))
    assert "ash did not sign" in verify(run, code=1)


def test_a_forger_with_a_key_of_its_own_passes_only_while_nothing_is_pinned(signed, run, tmp_path):
    forger = new_key(tmp_path / "forger")
    sign_again(run, forger)
    assert f"{key_fingerprint(forger.public)}  The coordinator (not pinned)" in verify(run)
    assert "The coordinator is said to have" in verify(run, "--keys", signed.kit("ash"), code=1)
    refused = fedtally("settle", run, "--pool", "5")
    assert (refused.exit_code, "did not sign this run" in refused.output) == (2, True)


def test_settle_signs_again_and_hides_no_forgery(signed, run):
    (run / "signatures/bundle.txt").unlink()
    refused = fedtally("settle", run, "--pool", "5")
    assert (refused.exit_code, "--deployment" in refused.output) == (2, True)
    assert fedtally("settle", run, "--pool", "5", "--deployment", signed.folder).exit_code == 0
    assert "Pool:          5" in verify(run, "--keys", signed.folder)
    change_the_model(run)
    remake_checksums(run)
    assert fedtally("settle", run, "--pool", "6", "--deployment", signed.folder).exit_code == 1


def test_old_runs_verify_after_keys_are_replaced_revoked_and_renewed(signed, run, tmp_path):
    later = shutil.copytree(signed.folder, tmp_path / "later")
    new_key(tmp_path / "new")
    for words in (
        ("members", "key", later, "ash", tmp_path / "new.pub"),
        ("members", "revoke", later, "beech"),
        ("renew", later),
    ):
        assert fedtally(*words).exit_code == 0
    assert "not pinned" not in verify(run, "--keys", later)
    change_json(later / "coordinator/public/registry.json", lambda r: r["members"].pop("cherry"))
    assert "has no such member" in verify(run, "--keys", later, code=1)


def test_an_answer_that_its_member_did_not_sign_is_rejected_as_it_arrives(tmp_path):
    consortium = Consortium.create(tmp_path)
    for name in ("altered", "borrowed", "stripped", "misled"):
        shutil.copyfile(consortium.sites / "ash.npz", consortium.sites / f"{name}.npz")
    kits = InlineKits.deploy(consortium)

    def meddle(name, message, answer):
        if message.metadata.message_type != Train.message_type:
            return answer(message)
        terms = message.content[TERMS]
        if name == "misled":
            message.content[TERMS] = ConfigRecord({**terms, "changes": json.dumps({"seed": 9})})
        reply = answer(message)
        message.content[TERMS] = terms
        if name == "altered":
            edit("0.bias", lambda bias: bias + np.float32(1e-3))(reply.content["arrays"])
        elif name == "borrowed":
            claim = claim_about(message, reply.content, arrays_of(reply.content))
            add_signature(reply.content, kits.key("ash").sign("answer", claim.signed_bytes()).value)
        elif name == "stripped":
            del reply.content["signature"]
        return reply

    run = kits.run(intercept=meddle, report_only=True)
    not_signed = "sent an answer that its registered key did not sign"
    assert {name: member["reason"] for name, member in run.members.items()} == {
        **dict.fromkeys(NAMES),
        **dict.fromkeys(("altered", "borrowed", "misled"), not_signed),
        "stripped": "sent an answer without a signature",
    }
    verify(run.path, "--keys", kits.folder)


def test_a_reused_teacher_brings_its_signature_unless_the_key_was_replaced(signed, run, tmp_path):
    kits = InlineKits(Consortium(shutil.copytree(signed.consortium.root, tmp_path / "later")))
    new_key(kits.kit("beech") / "keys/member.key")
    kits.deployment.set_key("beech", kits.key("beech").public)
    trained = []

    def note(name, message, answer):
        if message.metadata.message_type == Train.message_type:
            trained.append(name)
        return answer(message)

    again = kits.run("again", MEASURED, note, report_only=True, source=run)
    assert trained == ["beech"]
    assert "not pinned" not in verify(again.path, "--keys", kits.folder)


def sign_the_teacher_for_another_study(run, kits, name):
    store = SignatureStore(run)
    signed = list(store.read(name))
    for index, each in enumerate(signed):
        if each.claim.message_type == Train.message_type:
            claim = each.claim.model_copy(update={"study_hash": "0" * 64})
            signature = kits.key(name).sign("answer", claim.signed_bytes())
            signed[index] = SignedClaim(claim=claim, signature=signature)
    file_of(run, name).unlink()
    store.add(name, signed)


def test_a_teacher_of_another_study_verifies_only_where_the_run_says_it_was_reused(
    signed, run, tmp_path
):
    kits = InlineKits(Consortium(shutil.copytree(signed.consortium.root, tmp_path / "later")))
    again = kits.run("again", MEASURED, report_only=True, source=run).path
    for folder in (run, again):
        sign_the_teacher_for_another_study(folder, signed, "ash")
        remake_checksums(folder)
    assert "ash signed its teacher for another request, other rules" in verify(run, code=1)
    verify(again)


def test_an_unfinished_round_one_asks_again_for_a_teacher_of_another_study(tmp_path):
    kits = InlineKits.deploy(Consortium.create(tmp_path))
    with (
        patch.object(EvidenceStore, "save", side_effect=KeyboardInterrupt),
        suppress(KeyboardInterrupt),
    ):
        kits.run(report_only=True)
    sign_the_teacher_for_another_study(tmp_path / "run", kits, "ash")
    trained = []

    def note(name, message, answer):
        if message.metadata.message_type == Train.message_type:
            trained.append(name)
        return answer(message)

    verify(kits.run(intercept=note, report_only=True, resume=True).path)
    assert trained == ["ash"]
