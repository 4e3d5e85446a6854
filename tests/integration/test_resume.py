"""A run that is stopped at any point resumes to the same result, and no other run does."""

import signal
import subprocess

import pytest

from fedtally.client import training
from fedtally.server.evidence.store import EvidenceStore
from fedtally.server.run.folder import RunFolder
from tests.support.consortium import SCRIPTS, Run, assert_same_weights, blobs, fedtally

STATEFUL = {
    "training.rounds": 6,
    "training.weights": "dynamic",
    "training.selection": "clustered-update",
    "training.groups": "each",
}

# Kills its own process in the middle of local training, once round two's checkpoint is on disk.
MORTAL_TASK = """\
import os, signal
from torch import nn

class Net(nn.Sequential):
    def forward(self, x):
        if self.training and os.path.exists(os.environ.get("DIE_AFTER", "")):
            os.kill(os.getpid(), signal.SIGKILL)
        return super().forward(x)

def net():
    return Net(nn.Linear(6, 16), nn.BatchNorm1d(16), nn.Dropout(0.2), nn.ReLU(), nn.Linear(16, 3))
"""


def assert_same_run(first, second):
    assert first.report == second.report
    assert (first.path / "history.csv").read_bytes() == (second.path / "history.csv").read_bytes()
    for label in first.report["training"]["models"]:
        assert_same_weights(first.model(label), second.model(label))


@pytest.mark.slow
def test_a_killed_run_resumes_to_the_same_models(consortium, monkeypatch):
    consortium.write_task(MORTAL_TASK)
    consortium.add("dogwood", **blobs(50, 6))
    consortium.add("wrong", **blobs(60, 7, wrong=0.9))
    with monkeypatch.context() as patch:
        patch.setenv("DIE_AFTER", str(consortium.root / "run/checkpoints/round-000002.safetensors"))
        killed = subprocess.run([SCRIPTS / "fedtally", *consortium.words(settings=STATEFUL)])
    assert killed.returncode == -signal.SIGKILL
    assert Run(consortium.root / "run").report["training"] is None

    resumed = consortium.run("--resume", settings=STATEFUL)
    assert_same_run(resumed, consortium.run(out="undisturbed", settings=STATEFUL))
    assert len(resumed.report["training"]["models"]) > 1


@pytest.mark.parametrize(
    ("store", "step"),
    [
        (EvidenceStore, "save_teacher"),
        (EvidenceStore, "save"),
        (RunFolder, "publish"),
        (RunFolder, "save_checkpoint"),
        (RunFolder, "save_model"),
    ],
)
@pytest.mark.slow
def test_a_run_resumes_from_wherever_it_was_interrupted(
    consortium, plain_run, monkeypatch, store, step
):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(store, step, interrupt)
        assert consortium.attempt().exit_code == 130
    assert_same_run(consortium.run("--resume"), plain_run)


def test_the_plan_can_be_chosen_after_the_report_and_earlier_overrides_are_remembered(consortium):
    early = consortium.run("--report-only")
    assert not (early.path / "models").exists()
    where = ("--sites", consortium.sites, "--out", early.path, "--runtime", "inline")
    result = fedtally(
        "simulate", consortium.study, *where, "--resume", "--set=training.weights=static"
    )
    assert result.exit_code == 0
    whole = consortium.run(out="whole", settings={"training.weights": "static"})
    assert_same_weights(early.model(), whole.model())


def test_round_one_resumes_without_asking_again_for_teachers(consortium, monkeypatch):
    taught = []
    train = training.train

    def train_until_interrupted(site, weights, recipe):
        taught.append(site.name)
        if len(taught) == 3:
            raise KeyboardInterrupt
        return train(site, weights, recipe)

    monkeypatch.setattr(training, "train", train_until_interrupted)
    assert consortium.attempt("--report-only").exit_code == 130
    consortium.run("--report-only", "--resume")
    assert taught == ["ash", "beech", "cherry", "cherry"]


def test_a_run_without_a_result_starts_over_under_new_settings(consortium, plain_run, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(EvidenceStore, "save", None)
        assert consortium.attempt(settings={"seed": 1}).exit_code == 1
    assert_same_run(consortium.run("--resume", settings={"seed": 0}), plain_run)


@pytest.mark.slow
@pytest.mark.usefixtures("finished")
def test_a_finished_run_can_be_given_more_rounds(consortium):
    longer = consortium.run("--resume", settings={"training.rounds": 5})
    assert_same_weights(
        longer.model(), consortium.run(out="5", settings={"training.rounds": 5}).model()
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        (None, {"seed": 1}, "seed was 0 and is now 1"),
        (None, {"training.weights": "static"}, "training.weights was size"),
        (None, {"training.rounds": 2}, "below the 3 already trained"),
        (lambda c: c.add("ash", **blobs(60, 9)), {}, "the data of ash has changed"),
        (lambda c: c.add("new", **blobs(60, 9)), {}, "the members differ by new"),
        (lambda c: c.write_task(MORTAL_TASK), {}, "task.py has changed"),
        (lambda c: (c.root / "run/run.json").write_text('{"format": 2}'), {}, "a newer fedtally"),
        (lambda c: next(c.root.glob("run/checkpoints/*")).write_text("x"), {}, "damaged"),
    ],
)
def test_only_the_same_run_is_resumed(consortium, finished, change, settings, message):
    before = finished.report
    if change:
        change(consortium)
    result = consortium.attempt("--resume", settings=settings)
    assert (result.exit_code, message in result.output) == (2, True), result.output
    assert finished.report == before


def test_an_empty_folder_is_not_resumed(consortium):
    assert "no run here" in consortium.attempt("--resume").output
    assert not RunFolder(consortium.root / "run").holds_a_run()


def test_a_run_is_never_overwritten_or_shared(consortium, finished):
    def contents():
        return {path: path.read_bytes() for path in finished.path.rglob("*") if path.is_file()}

    before = contents()
    assert "already holds a run" in consortium.attempt().output
    with RunFolder(finished.path).locked():
        assert "another command is running" in consortium.attempt("--resume").output
    assert contents() == before


@pytest.mark.slow
@pytest.mark.parametrize("name", ["checkpoints/round-000003.safetensors", "report.json"])
def test_deleting_a_truncated_file_is_enough_where_its_message_says_so(consortium, name):
    settings = {"valuation.retrain": 2}
    run = consortium.run(settings=settings)
    report, model = run.report, run.model()
    (run.path / name).write_bytes((run.path / name).read_bytes()[:100])
    refused = consortium.attempt("--resume", settings=settings)
    assert (refused.exit_code, "delete" in refused.output.lower()) == (2, True)
    (run.path / name).unlink()
    assert consortium.run("--resume", settings=settings).report == report
    assert_same_weights(run.model(), model)
    assert fedtally("verify", run.path).exit_code == 0
