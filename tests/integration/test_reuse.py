"""`--from` reuses exactly the work that a fresh run would repeat, and `compare` says what moved."""

import shutil

import numpy as np
import pytest
import torch

import fedtally as api
from fedtally.client import training
from fedtally.server.evidence.store import EvidenceStore
from tests.compat.frozen import receipts_of
from tests.support.consortium import TASK, Consortium, Run, assert_same_weights, blobs, fedtally
from tests.support.judges import add_judge, judging_consortium
from tests.support.tampering import verify, zero_the_end

NAMES = ["ash", "beech", "cherry"]
EVERYTHING = {"valuation.retrain": "all"}


@pytest.fixture
def taught(monkeypatch):
    """The names of the members that have trained a teacher, in order."""
    names = []
    train = training.train

    def noting(site, weights, recipe):
        if recipe.is_teacher:
            names.append(site.name)
        return train(site, weights, recipe)

    monkeypatch.setattr(training, "train", noting)
    return names


def assert_same_results(reusing, fresh):
    """Assert that two runs differ only in what one of them says of its reuse."""
    apart = {"reuse": None, "evidence": None}
    assert reusing.report | apart == fresh.report | apart
    assert reusing.retrained_models == fresh.retrained_models


def causes(first, second):
    return {each.name: each.causes for each in api.compare(first.path, second.path).members}


@pytest.mark.slow
def test_a_ninth_member_trains_one_teacher_and_gives_the_shares_of_a_fresh_run(consortium, taught):
    settings = {"valuation.retrain": 24}
    for number in range(4, 9):
        consortium.add(f"member {number}", **blobs(30 + 5 * number, 10 + number))
    eight = consortium.run(out="eight", settings=settings)
    consortium.add("elm", **blobs(70, 19))
    taught.clear()
    result = consortium.attempt("--from", eight.path, out="nine", settings=settings)
    assert taught == ["elm"]
    assert "elm trained a new teacher, because it is new" in " ".join(result.output.split())

    nine, fresh = Run(consortium.root / "nine"), consortium.run(out="fresh", settings=settings)
    assert_same_results(nine, fresh)
    assert_same_weights(nine.model(), fresh.model())
    before, now = (
        {(tuple(t["members"]), t["repeat"]) for t in trainings if t["kind"] == "retrained"}
        for trainings in (run.report["retraining"]["trainings"] for run in (eight, nine))
    )
    assert nine.report["reuse"]["trainings"] == len(before & now - {(tuple(eight.shares), 0)}) > 0
    assert causes(eight, nine)["elm"] == ("joined",)
    shutil.rmtree(eight.path)
    checked = verify(nine.path, "--study", consortium.study, *receipts_of(nine.path))
    assert checked.count("The run used exactly what") == 9


@pytest.mark.slow
def test_a_repair_and_a_withdrawal_reuse_only_the_others_work(consortium, taught):
    consortium.add("dogwood", **blobs(50, 6))
    sound = blobs(90, 4)
    consortium.add("beech", features=sound["features"], labels=(sound["labels"] + 1) % 3)
    first = consortium.run(out="first", settings=EVERYTHING)
    consortium.add("beech", **sound)  # with the very same counts
    (consortium.sites / "dogwood.npz").unlink()
    taught.clear()
    second = consortium.run("--from", first.path, "--report-only", settings=EVERYTHING)
    assert second.report["reuse"]["why_not_teachers"] == {"beech": "its data has changed"}
    moved = shutil.move(first.path, consortium.root / "moved")
    consortium.run("--from", first.path, "--resume", settings=EVERYTHING)
    assert taught == ["beech"]
    assert second.report["reuse"]["trainings"] >= 3  # ash, cherry, and the two together
    assert_same_results(second, consortium.run(out="fresh", settings=EVERYTHING))
    files = [path for path in second.path.rglob("*") if path.is_file()]
    assert not any(b"dogwood" in path.read_bytes() for path in files)

    comparison = api.compare(moved, second.path)
    beech = next(member for member in comparison.members if member.name == "beech")
    assert (beech.causes, beech.is_beyond_interval) == (("changed-data", "others"), True)
    assert (comparison.with_cause("left"), comparison.with_cause("others")) == (
        ("dogwood",),
        tuple(NAMES),
    )
    shown = fedtally("compare", moved, second.path).output
    assert "Left: dogwood.\nChanged data: beech." in shown
    [*measured] = causes(Run(second.path / "earlier/1"), second).values()
    assert set(measured) == {("measuring",)}


def other_task(made):
    made.write_task(TASK.replace("ReLU(inplace=True)", "Tanh()"))


def saved_again(made):
    np.savez_compressed(made.sites / "ash.npz", **blobs(60, 3))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "settings", "reason"),
    [
        (saved_again, {"valuation.metric": "log-loss", "training.rounds": 2}, None),
        (None, {"seed": 1}, "the recipe differs in seed"),
        (None, {"training.momentum": 0.1}, "the recipe differs in momentum"),
        (other_task, {}, "the study differs in task.py or a model file"),
    ],
)
def test_a_teacher_is_reused_only_if_it_would_be_the_same(
    consortium, plain_run, taught, change, settings, reason
):
    if change:
        change(consortium)
    run = consortium.run("--report-only", "--from", plain_run.path, settings=settings)
    assert taught == (NAMES if reason else [])
    assert run.report["reuse"]["why_not_teachers"] == dict.fromkeys(taught, reason)
    assert_same_results(run, consortium.run("--report-only", out="fresh", settings=settings))
    verify(run.path, *receipts_of(run.path))


@pytest.mark.slow
def test_a_starting_model_that_another_validation_set_scales_is_not_the_same(tmp_path):
    sites = {name: tuple(blobs(40, seed).values()) for seed, name in enumerate(NAMES)}
    options = {"report_only": True, "settings": {"training.rounds": 2, "amalgamation.min-steps": 9}}
    for out, seed, source in (("a", 7, None), ("b", 7, "a"), ("c", 8, "b")):
        validation = tuple(blobs(60, seed).values())
        source = source and tmp_path / source
        api.simulate(sites, validation=validation, out=tmp_path / out, from_run=source, **options)
    assert api.read_report(tmp_path / "b").reuse.teachers == tuple(NAMES)
    reasons = api.read_report(tmp_path / "c").reuse.why_not_teachers
    assert reasons == dict.fromkeys(NAMES, "the starting model differs")


@pytest.mark.slow
def test_a_model_in_memory_is_not_taken_to_be_the_same_for_its_layers(tmp_path, taught):
    class Net(torch.nn.Linear):
        def forward(self, inputs):
            return super().forward(activation(inputs))

    sites = {name: tuple(blobs(40, seed).values()) for seed, name in enumerate(NAMES)}
    options = {
        "validation": tuple(blobs(60, 7).values()),
        "model": torch.nn.Sequential(Net(6, 8), torch.nn.Linear(8, 3)),
        "report_only": True,
        "settings": {"training.rounds": 2, "amalgamation.min-steps": 9},
    }
    activation = torch.tanh
    api.simulate(sites, out=tmp_path / "a", **options)
    activation = torch.relu
    report = api.simulate(sites, out=tmp_path / "b", from_run=tmp_path / "a", **options)
    assert taught == NAMES * 2
    assert "no task.py" in report.reuse.why_not_teachers["ash"]


@pytest.mark.slow
def test_a_new_period_is_valued_over_the_last_periods_model(consortium, plain_run, taught):
    shutil.copy(plain_run.path / "models/all.safetensors", consortium.study / "last.safetensors")
    settings = {"model.start": "last.safetensors"}
    period = consortium.run("--from", plain_run.path, "--report-only", settings=settings)
    assert taught == NAMES
    last = api.load_model(consortium.study / "last.safetensors", study=consortium.study)
    validation = blobs(90, 1)
    predicted = np.array(last.predict(validation["features"]), dtype=int)
    accuracy = np.mean(predicted == validation["labels"])
    assert period.report["scoring"]["chance_score"] == pytest.approx(accuracy)

    consortium.add("elm", **blobs(40, 9))
    consortium.run("--from", period.path, "--report-only", out="more", settings=settings)
    assert taught == [*NAMES, "elm"]


@pytest.mark.slow
def test_members_judge_reused_models_again_on_their_holdouts(tmp_path, taught):
    made = judging_consortium(tmp_path)
    first = made.run(out="first", settings=EVERYTHING)
    add_judge(made, "elm", 50, 9)
    second = made.run("--from", first.path, settings=EVERYTHING)
    assert taught == [*NAMES, "elm"]
    assert second.report["reuse"]["trainings"] >= 6
    assert_same_results(second, made.run(out="fresh", settings=EVERYTHING))
    verify(second.path, *receipts_of(second.path))


@pytest.mark.slow
def test_what_is_damaged_in_the_earlier_run_is_trained_again(tmp_path, taught):
    made = Consortium.create(tmp_path)
    first = made.run(out="first", settings=EVERYTHING)
    models = first.retrained_models
    zero_the_end(EvidenceStore(first.path).teacher_path("ash"), 8)
    zero_the_end(first.path / "evidence/part-1/models/2.safetensors", 8)
    second = made.run("--from", first.path, settings=EVERYTHING)
    assert taught == [*NAMES, "ash"]
    assert (second.shares, second.retrained_models) == (first.shares, models)
    assert second.report["reuse"]["trainings"] == len(models) - 1


@pytest.mark.slow
def test_a_run_that_stopped_between_its_evidence_and_its_report_can_be_reused(
    consortium, finished, taught
):
    (finished.path / "report.json").unlink()
    run = consortium.run("--from", finished.path, "--report-only", out="new")
    assert (taught, run.report["reuse"]["teachers"]) == ([], NAMES)


def test_a_from_that_names_no_finished_round_one_is_refused(consortium, finished):
    def refusal(source, out="new"):
        result = consortium.attempt("--from", source, out=out)
        assert result.exit_code == 2
        return " ".join(result.output.split())

    assert "it has no evidence" in refusal(consortium.sites)
    assert "this is --out too" in refusal(consortium.root / "new")
    (finished.path / "evidence/minutes.json").write_text("{}")
    assert "leave out --from" in refusal(finished.path)
    assert not (consortium.root / "new").exists()
