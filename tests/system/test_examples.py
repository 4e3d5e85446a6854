"""Each example, run by the commands in its own README."""

import difflib
import json
import os
import re
import shutil
import subprocess
import tempfile
import tomllib
from importlib import import_module
from pathlib import Path

import pytest
from flwr.app import Context, RecordDict
from sklearn.metrics import roc_auc_score

from fedtally import load_model
from fedtally.deploy.processes import process_group
from fedtally.deploy.simulation.engine import CONNECTION, start_superlink
from fedtally.deploy.simulation.inline import InlineGrid
from tests.support.consortium import REPOSITORY, SCRIPTS, Run, fedtally, read_csv

EXAMPLES = REPOSITORY / "examples"
ACCURACY = re.compile(r"MetricRecord: \{'accuracy': ([0-9.]+)")


def words_before_the_appendix(page):
    """Return every word and number there, those of tables and charts too. None may be folded."""
    front, _ = page.read_text("utf-8").partition("<body>")[2].split('<div id="appendix">')
    assert "<details" not in front
    return re.sub(r"<[^>]*>", " ", front).split()


def follow(name, tmp_path, block=0, out="run"):
    written = shutil.ignore_patterns("run*", "sites", "study.toml", "validation*", "test*")
    folder = shutil.copytree(EXAMPLES / name, tmp_path / name, ignore=written)
    commands = re.findall(r"```sh\n(.*?)```", (folder / "README.md").read_text(), re.DOTALL)[block]
    path = {"PATH": f"{SCRIPTS}{os.pathsep}{os.environ['PATH']}"}
    said = subprocess.check_output(
        ["sh", "-ec", commands], cwd=folder, env=os.environ | path, text=True
    )
    return Run(folder / out), said


@pytest.mark.slow
@pytest.mark.patient
def test_the_heart_example(tmp_path):
    run, said = follow("heart", tmp_path)
    examples = {name: member["examples"] for name, member in run.members.items()}
    # Switzerland's total leaves out its 3 healthy patients, who are too few to disclose.
    assert examples == {"Cleveland": 181, "Hungary": 176, "Long Beach": 120, "Switzerland": 70}
    assert "'patient_id' is left out" in said
    found = {name: str(member["findings"]) for name, member in run.members.items()}
    for words in ("'cholesterol' is 0 throughout", "few or no examples of 1 of the 2 classes"):
        assert [name for name in found if words in found[name]] == ["Switzerland"]
    assert min(run.shares["Cleveland"], run.shares["Hungary"]) > run.shares["Switzerland"]
    assert run.history[-1]["accuracy"] > 0.75
    page = run.path / "report.html"
    assert len(words_before_the_appendix(page)) <= 600
    assert fedtally("settle", run.path, "--pool", 100_000, "--cost", 9_000).exit_code == 0
    assert len(words_before_the_appendix(page)) <= 600
    assert re.fullmatch(r"\[('(disease|healthy)'(, )?){5}\]", said.splitlines()[-1])


@pytest.mark.slow
@pytest.mark.patient
def test_the_class_folders_example(tmp_path):
    run, said = follow("class-folders", tmp_path)
    swap = run.members["West"]["findings"][0]
    assert (swap["kind"], swap["classes"]) == ("swapped-classes", ["3", "8"])
    assert run.history[-1]["accuracy"] > 0.9
    assert said.splitlines()[-1] == str(["7"] * 5)


@pytest.mark.slow
@pytest.mark.patient
def test_the_stroke_example(tmp_path):
    run, said = follow("stroke", tmp_path)
    assert "the study's metric is AUROC" in said
    assert run.report["rules"]["data.positive"] == "died"
    assert max(run.shares, key=run.shares.get) == "Italy"  # it has twice the patients of the next
    assert min(run.shares.values()) > 0.02
    test = tmp_path / "stroke/test.csv"
    model = load_model(run.path / "models/all.safetensors")
    died = [row["outcome"] == "died" for row in read_csv(test)]
    auroc = roc_auc_score(died, model.probabilities(test)[:, model.classes.index("died")])
    assert run.history[-1]["score"] == pytest.approx(auroc, abs=1e-4)
    assert auroc > 0.75
    assert said.splitlines()[-1].startswith("Risks run from")


@pytest.mark.slow
@pytest.mark.patient
def test_the_diabetes_example(tmp_path):
    run, said = follow("diabetes", tmp_path)
    assert run.shares["West"] < 0.03 < 0.25 < min(run.shares["North"], run.shares["South"])
    assert run.findings == {"West": ["label-noise"]}
    assert run.history[-1]["score"] > 0.3
    predicted = json.loads(said.splitlines()[-1])
    assert (len(predicted), 25 < min(predicted) < max(predicted) < 346) == (5, True)


def test_the_flower_app_changes_at_most_ten_lines():
    before, after = (
        [
            line
            for path in sorted((EXAMPLES / "flower-app" / side).rglob("*.*"))
            if path.suffix in (".py", ".toml")
            for line in path.read_text().splitlines()
        ]
        for side in ("before", "after")
    )
    edits = difflib.SequenceMatcher(None, before, after, autojunk=False).get_opcodes()
    assert 0 < sum(max(b - a, d - c) for kind, a, b, c, d in edits if kind != "equal") <= 10


@pytest.mark.slow
def test_the_flower_app_before(monkeypatch, caplog):
    folder = EXAMPLES / "flower-app" / "before"
    monkeypatch.syspath_prepend(folder)
    config = tomllib.loads((folder / "pyproject.toml").read_text())["tool"]["flwr"]["app"]["config"]
    client, server = (import_module(f"digits.{side}_app").app for side in ("client", "server"))
    server(InlineGrid(client, 4, config), Context(1, 1, {}, RecordDict(), config))
    accuracies = ACCURACY.findall(caplog.text)
    assert (len(accuracies), float(accuracies[-1]) > 0.7) == (10, True)


@pytest.mark.slow
def test_the_flower_app_after_on_flowers_own_engine(tmp_path):
    # Ray's sockets need a short path.
    home, log = Path(tempfile.mkdtemp(dir="/tmp")), tmp_path / "flower.log"
    nodes = "num-supernodes=4 init-args-num-cpus=1 client-resources-num-cpus=1"
    config = ("--federation-config", nodes, "--run-config", f"out='{tmp_path / 'run'}'")
    with log.open("wb") as output, process_group(home, output) as processes:
        start_superlink(processes, home)
        app = str(EXAMPLES / "flower-app" / "after")
        processes.start("flwr", "run", app, CONNECTION, "--stream", *config).wait()
    accuracies, run = ACCURACY.findall(log.read_text()), Run(tmp_path / "run")
    assert len(accuracies) == 10, log.read_text()
    assert run.history[-1]["accuracy"] == pytest.approx(float(accuracies[-1]))
    assert run.history[-1]["accuracy"] > 0.7
    assert "label-noise" in run.findings["partition 0"]
    assert "Round one is over" in log.read_text()
