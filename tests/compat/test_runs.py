"""Release 0.1.0's runs verify, settle and resume."""

import hashlib

import numpy as np
import pytest
from safetensors.numpy import load_file

import fedtally as api
from tests.compat.frozen import (
    INPUTS,
    RELEASE,
    REPORTED,
    assert_nearly_the_same_weights,
    read_json,
    receipts_of,
    resume_words,
    succeed,
)
from tests.support.consortium import Run, fedtally, read_csv
from tests.support.tampering import change, remake_checksums, verify, zero_the_end


def test_the_fixtures_are_as_they_were_frozen():
    lines = (RELEASE / "frozen.sha256").read_text().splitlines()
    paths = (path for path in RELEASE.rglob("*") if path.is_file())
    hashes = {
        str(p.relative_to(RELEASE)): hashlib.sha256(p.read_bytes()).hexdigest() for p in paths
    }
    del hashes["README.md"], hashes["frozen.sha256"]
    assert hashes == {line[66:]: line[:64] for line in lines}


@pytest.mark.parametrize("name", REPORTED)
def test_a_run_verifies_with_its_receipts_and_its_study(old, name):
    run = old / "runs" / name
    study = ["--study", old / "inputs" / INPUTS[name] / "study"] if name in INPUTS else []
    said = verify(run, *receipts_of(run), *study)
    assert said.count("used exactly what") == len(api.read_report(run).ranked)
    assert "worded by fedtally 0.1.0" in said
    assert "visible text wasn't checked" in said


@pytest.mark.parametrize("name", REPORTED)
def test_a_statement_verifies_against_a_receipt(name):
    run = RELEASE / "runs" / name
    said = verify(run / "statements/ash.html", "--receipt", run / "members/ash/receipt.json")
    assert "used exactly what ash sent" in said


def test_settling_again_gives_the_same_money_and_keeps_every_value(old):
    run, frozen = old / "runs/forecast-settled", RELEASE / "runs/forecast-settled"
    succeed("settle", run, "--pool", 100000, "--cost", 2500)
    assert read_json(run / "settlement.json") == read_json(frozen / "settlement.json")
    assert_holds(Run(run).report, Run(frozen).report)
    verify(run, *receipts_of(run))
    verify(run / "statements/ash.html", "--receipt", run / "members/ash/receipt.json")


def assert_holds(new, old):
    """Every value of `old` is in `new`, which may have more keys."""
    if isinstance(old, dict):
        for key in old:
            assert_holds(new[key], old[key])
    elif isinstance(old, list):
        for new_item, old_item in zip(new, old, strict=True):
            assert_holds(new_item, old_item)
    else:
        assert new == old


def resume_in_python(old):
    def pair(name):
        with np.load(old / "inputs/features" / f"{name}.npz") as arrays:
            return arrays["features"], arrays["labels"]

    settings = {
        "training.rounds": 4,
        "amalgamation.epochs": 2,
        "amalgamation.min-steps": 40,
        "amalgamation.learning-rate": 0.02,
        "valuation.metric": "balanced-accuracy",
    }
    sites = {name: pair(f"sites/{name}") for name in ("ash", "beech")}
    out = old / "runs/python-reported"
    api.simulate(sites, validation=pair("validation"), settings=settings, out=out, resume=True)


@pytest.mark.parametrize(
    "name", ["space-reported", "space-avg-training", "forecast-teachers", "python-reported"]
)
def test_a_stopped_run_resumes_to_the_models_and_money_that_its_release_gave(old, name):
    run, expected = old / "runs" / name, RELEASE / "finished" / name
    if name in INPUTS:
        succeed(*resume_words(old, name))
    else:
        resume_in_python(old)
    models = sorted(path.name for path in expected.glob("models/*"))
    assert sorted(path.name for path in run.glob("models/*")) == models
    for model in models:
        assert_nearly_the_same_weights(*(load_file(f / "models" / model) for f in (run, expected)))
    assert len(read_csv(run / "history.csv")) == len(read_csv(expected / "history.csv"))

    succeed("settle", run, "--pool", 1000, "--cost", 90)
    settled, released = (read_json(folder / "settlement.json") for folder in (run, expected))
    # Money is text, and so exact. A fraction's last digits depend on the processor that trained.
    for account in released["accounts"]:
        account["cost_part"] = pytest.approx(account["cost_part"], abs=1e-6)
    assert settled == released
    verify(run, *receipts_of(run))


def test_the_teachers_of_an_unfinished_round_one_are_not_asked_for_again(old):
    teachers = old / "runs/forecast-teachers/evidence/teachers"
    before = {path: path.read_bytes() for path in teachers.iterdir()}
    succeed(*resume_words(old, "forecast-teachers"), "--report-only")
    assert len(before) == 2
    assert {path: path.read_bytes() for path in before} == before


def test_a_finished_run_takes_more_rounds(old):
    run = old / "runs/forecast-settled"
    succeed(*resume_words(old, "forecast-settled"), "--set=training.rounds=5")
    released = Run(RELEASE / "runs/forecast-settled").history
    expected = [each | {"score": each["accuracy"], "own_scores": {}} for each in released]
    assert Run(run).history[:4] == expected
    assert "training.rounds = 5" in verify(run, *receipts_of(run))


def test_a_damaged_checkpoint_is_refused_although_it_has_no_checksum(old):
    [checkpoint] = old.glob("runs/forecast-settled/checkpoints/*")
    zero_the_end(checkpoint, 128)
    result = fedtally(*resume_words(old, "forecast-settled"), "--set=training.rounds=5")
    assert result.exit_code == 2
    assert f"{checkpoint.name}: its model is damaged" in result.output


@pytest.mark.parametrize(
    ("name", "pattern", "new"),
    [
        ("report.json", r'"share": 0\.', '"share": 0.0'),
        ("report.json", r"about \d+% look wrong", "about 15% look wrong"),
        ("report.json", r'"sent": \{', '"requests": {"teacher": {}}, "sent": {'),
        ("report.html", r"100,000\.00", "100,000.01"),
        ("report.html", r"<bdi>noisy</bdi>", "<bdi>narrow</bdi>"),
        ("statements/ash.html", r"You get ", "You get 1"),
        ("statements/ash.html", r"You get ", 'You get <figure><svg xmlns="">1</svg></figure>'),
        ("statements/ash.html", r"get (\S+) EUR and pay (\S+)", r"get \2 EUR and pay \1"),
        ("statements/ash.html", r"You get \S+", "You get nothing"),
        ("statements/ash.html", r"A?n auditor", "n amount of 5,000.00 is due. An auditor"),
        ("statements/ash.html", r"epochs&#34;:8", "epochs&#34;:9"),
        ("contributions.csv", r",120,", ",121,"),
        ("history.csv", r"\n1,", "\n2,"),
        ("settlement.csv", r"ash,", "ash,1"),
        ("settlement.json", r'"payout": "', '"payout": "1'),
    ],
)
def test_a_changed_figure_fails_although_the_run_is_old(old, name, pattern, new):
    run = old / "runs/forecast-settled"
    change(run / name, pattern, new)
    assert f"  {name}: it was changed" in verify(run, code=1)
    remake_checksums(run)
    assert f"  {name}: " in verify(run, code=1)
