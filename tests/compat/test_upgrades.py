"""Later releases, made by changing a copy of the code, still take what earlier ones stored."""

import json
import shutil
from pathlib import Path

import pytest

import fedtally as package
from tests.compat.frozen import RELEASE, REPORTED, python_with, receipts_of, resume_words
from tests.support.consortium import Consortium, Run
from tests.support.tampering import change, verify

pytestmark = pytest.mark.slow

COMMANDS = """
import json, sys
from typer.testing import CliRunner
from fedtally.cli.main import app

commands = json.loads(sys.argv[1])
results = [CliRunner().invoke(app, words, catch_exceptions=False) for words in commands]
print(json.dumps([[result.exit_code, result.output] for result in results]))
"""
KIT_MATCHES = """
from pathlib import Path
from fedtally.deploy.bundle.records import Kit

folder = Path({kit!r})
assert Kit.read(folder).study(folder).digest == Kit.read(folder).study_hash
"""


def add_a_setting(code):
    field = '    patience: int = 0\n    """Rounds to wait."""\n'
    change(code / "common/study/settings.py", r"(?=    rounds: PositiveInt)", field)
    change(code / "common/data/spec.py", r"(?=    mean: float)", field)


def add_a_field_to_train(code):
    field = "    warm_up: int = 0\n"
    change(code / "common/protocol/requests.py", r"(?=    restart_every: int)", field)


def change_a_word(code):
    change(code / "server/report/templates/report.html", "judged against", "measured against")
    change(code / "server/report/templates/statement.html", "Your money", "Your account")
    change(code / "server/findings/words/inputs.py", "Check units", "Look at units")


def change_a_constant_of_the_intervals(code):
    """As docs/compatibility.md says to: in a new version of the forecast."""
    with (code / "server/valuation/forecast/versions.py").open("a") as file:
        file.write(
            "from dataclasses import replace\n"
            "_last = FORECAST_VERSIONS[max(FORECAST_VERSIONS)]\n"
            "FORECAST_VERSIONS[max(FORECAST_VERSIONS) + 1] = replace(\n"
            "    _last, intervals=replace(_last.intervals, reach=_last.intervals.reach + 0.5)\n"
            ")\n"
        )
    change(code / "common/study/versions.py", r'("forecast": \d+)', r"\1 + 1")


CHANGES = [add_a_setting, add_a_field_to_train, change_a_word, change_a_constant_of_the_intervals]


def later_release(folder, *changes):
    """Copy the package into `folder`, and make these changes to it."""
    shutil.copytree(Path(package.__file__).parent, folder / "fedtally")
    for make in changes:
        make(folder / "fedtally")
    return folder


def run_with(source, *commands, before=""):
    """Run commands with the fedtally in `source`, and return each one's exit code and output."""
    words = json.dumps([[str(word) for word in command] for command in commands])
    return json.loads(python_with(source, before + COMMANDS, words).splitlines()[-1])


def assert_all_succeed(results):
    assert [output for code, output in results if code] == []


@pytest.mark.parametrize("make", CHANGES)
def test_release_0_1_0s_runs_and_kit_survive_the_change(tmp_path, make):
    runs = [RELEASE / "runs" / name for name in REPORTED]
    results = run_with(
        later_release(tmp_path, make),
        *(["verify", run, *receipts_of(run)] for run in runs),
        before=KIT_MATCHES.format(kit=str(RELEASE / "deployment/kits/ash")),
    )
    assert_all_succeed(results)
    assert all("used exactly what ash sent" in output for _, output in results)


def test_a_constant_that_is_changed_without_a_new_version_is_caught(tmp_path):
    source = later_release(tmp_path)
    change(source / "fedtally/server/valuation/forecast/intervals.py", r"= 1\.8", "= 1.9")
    [(code, output)] = run_with(source, ["verify", RELEASE / "runs/forecast-settled"])
    assert (code, "interval" in output) == (1, True)


@pytest.fixture(scope="module")
def upgraded(tmp_path_factory):
    """A run by today's code, an old one, and a new one, all after all four changes."""
    root = tmp_path_factory.mktemp("upgrade")
    made = Consortium.create(root / "today")
    today = made.run().path
    old = shutil.copytree(RELEASE, root / "old")
    resumed = old / "runs/space-avg-training"
    new = Consortium(root / "new")
    shutil.copytree(made.root, new.root, ignore=shutil.ignore_patterns("run", "study.toml"))
    data = ["--validation", new.root / "validation.npz", "--test", new.root / "test.npz"]
    commands = {
        "verify today's": ["verify", today, *receipts_of(today)],
        "resume under a new key": [*made.words("--resume"), "--set=training.patience=3"],
        "resume old": resume_words(old, "space-avg-training"),
        "verify old": ["verify", resumed, *receipts_of(resumed)],
        "init": ["init", new.study, *data, "--model", "task:net"],
        "simulate": new.words("--report-only", settings={"training.patience": 3}),
        "verify new": [
            "verify",
            new.root / "run",
            f"--receipt={new.root}/run/members/ash/receipt.json",
        ],
    }
    results = run_with(later_release(root / "code", *CHANGES), *commands.values())
    return Run(today), Run(new.root / "run"), dict(zip(commands, results, strict=True))


def test_earlier_runs_verify_and_resume_after_all_the_changes(upgraded):
    *_, results = upgraded
    assert_all_succeed(results[name] for name in ("verify today's", "resume old", "verify old"))
    assert "visible text wasn't checked" in results["verify today's"][1]


def test_a_new_study_gets_the_changes_and_its_hash_covers_them(upgraded):
    today, new, results = upgraded
    assert_all_succeed(results[name] for name in ("init", "simulate", "verify new"))
    assert "wasn't checked" not in results["verify new"][1]
    assert "measured against" in (new.path / "report.html").read_text()
    assert new.report["versions"]["forecast"] == today.report["versions"]["forecast"] + 1
    assert new.report["study_hash"] != today.report["study_hash"]
    assert new.shares == today.shares
    assert new.members["ash"]["interval"][1] > today.members["ash"]["interval"][1]


def test_a_set_of_a_new_key_is_reported(upgraded):
    _, new, results = upgraded
    assert "training.patience = 3 (agreed: unset)" in results["verify new"][1]
    receipt = json.loads((new.path / "members/ash/receipt.json").read_text())
    assert all(entry["sent"]["changes"]["training.patience"] == 3 for entry in receipt["entries"])
    code, output = results["resume under a new key"]
    assert (code, "training.patience was unset and is now 3" in output) == (2, True)


def test_todays_code_says_that_the_later_run_needs_a_newer_fedtally(upgraded):
    _, new, _ = upgraded
    assert "newer fedtally" in verify(new.path, code=2)
