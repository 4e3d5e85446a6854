"""Small federations on disk, laid out as a user would hold them."""

import csv
import json
import sysconfig
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file
from typer.testing import CliRunner

from fedtally.cli.main import app

SCRIPTS = Path(sysconfig.get_path("scripts"))
REPOSITORY = Path(__file__).parents[2]
CENTRES = 2.5 * np.random.default_rng(0).normal(size=(3, 6))

TASK = """\
from torch import nn

def net():
    return nn.Sequential(nn.Linear(6, 16), nn.ReLU(inplace=True), nn.Linear(16, 3))
"""

# Members whose first feature is a marker misbehave, whichever runtime they are in.
FAULTY_TASK = """\
import time
from torch import nn

class Net(nn.Sequential):
    def forward(self, x):
        marker = x[0, 0].item()
        if self.training and marker == 1001:
            raise ValueError("secret record in /private/path")
        if self.training and marker == 1002:
            time.sleep(3600)
        if self.training and marker == 1003:
            x = x * float("nan")
        return super().forward(x)

def net():
    return Net(nn.Linear(6, 16), nn.ReLU(), nn.Linear(16, 3))
"""

QUICK = {
    "training.rounds": 3,
    "training.teacher-epochs": 4,
    "amalgamation.epochs": 2,
    "amalgamation.min-steps": 40,
    "amalgamation.learning-rate": 0.02,
}


def blobs(count, seed, classes=(0, 1, 2), wrong=0.0):
    rng = np.random.default_rng(seed)
    labels = np.resize(classes, count)
    features = (CENTRES[labels] + 2 * rng.normal(size=(count, 6))).astype(np.float32)
    return {"features": features, "labels": (labels + (rng.random(count) < wrong)) % 3}


def fedtally(*words):
    return CliRunner().invoke(app, [str(word) for word in words], catch_exceptions=False)


def read_csv(path):
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def assert_same_weights(first, second):
    assert first.keys() == second.keys()
    for key in first:
        np.testing.assert_array_equal(first[key], second[key], strict=True)


@dataclass
class Run:
    path: Path

    @property
    def report(self):
        return json.loads((self.path / "report.json").read_text(encoding="utf-8"))

    @property
    def members(self):
        return {member["name"]: member for member in self.report["members"]}

    @property
    def shares(self):
        return {name: member["share"] for name, member in self.members.items()}

    @property
    def findings(self):
        """The kinds found, for each member that has any."""
        kinds = {name: [f["kind"] for f in m["findings"]] for name, m in self.members.items()}
        return {name: found for name, found in kinds.items() if found}

    @property
    def history(self):
        return self.report["training"]["history"]

    def model(self, label="all"):
        return load_file(self.path / "models" / f"{label}.safetensors")


@dataclass
class Consortium:
    root: Path

    @classmethod
    def create(cls, root, task=TASK):
        sites = {"ash": blobs(60, 3), "beech": blobs(90, 4), "cherry": blobs(45, 5)}
        return cls.of(root, task, blobs(90, 1), blobs(150, 2), sites)

    @classmethod
    def of(cls, root, task, validation, test, sites):
        made = cls(root)
        made.sites.mkdir(parents=True)
        made.study.mkdir()
        made.write_task(task)
        np.savez(root / "validation.npz", **validation)
        np.savez(root / "test.npz", **test)
        for name, arrays in sites.items():
            made.add(name, **arrays)
        data = ("--validation", root / "validation.npz", "--test", root / "test.npz")
        assert fedtally("init", made.study, *data, "--model", "task:net").exit_code == 0
        return made

    @property
    def study(self):
        return self.root / "study"

    @property
    def sites(self):
        return self.root / "sites"

    def write_task(self, source):
        (self.study / "task.py").write_text(source)

    def add(self, name, **arrays):
        np.savez(self.sites / f"{name}.npz", **arrays)

    def add_marked(self, name, marker):
        data = blobs(30, marker)
        data["features"][:, 0] = marker
        self.add(name, **data)

    def words(self, *flags, out="run", settings=(), runtime="inline"):
        sets = [f"--set={key}={value}" for key, value in (QUICK | dict(settings)).items()]
        where = ["--sites", str(self.sites), "--out", str(self.root / out)]
        return ["simulate", str(self.study), *where, "--runtime", runtime, *sets, *flags]

    def attempt(self, *flags, **options):
        return fedtally(*self.words(*flags, **options))

    def run(self, *flags, out="run", **options):
        result = self.attempt(*flags, out=out, **options)
        assert result.exit_code == 0, result.output
        return Run(self.root / out)
